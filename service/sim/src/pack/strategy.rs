//! The default policy, and the baselines that it is measured against.

use std::fmt;
use std::str::FromStr;

use berth_engine::policy::Policy;
use berth_engine::score::Weights;
use berth_engine::search::Search;
use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ranking {
    /// The cloud's policy, which is the service's default unless a file gives another.
    Policy,
    /// The policy's weights under another search.
    Search(Search),
    FirstFit,
    /// The fullest host in use.
    BestFit,
    /// SlackVM's score and nothing else.
    Progress,
    /// Nova's default weighers, which spread.
    Nova,
    /// Nova's RAM and CPU weighers with multipliers of -1.
    NovaPack,
}

const NAMES: [(&str, Ranking); 19] = [
    ("default", Ranking::Policy),
    ("best-fit", Ranking::BestFit),
    ("first-fit", Ranking::FirstFit),
    ("progress", Ranking::Progress),
    ("nova-pack", Ranking::NovaPack),
    ("nova", Ranking::Nova),
    ("FF", Ranking::Search(Search::Ff)),
    ("FFS", Ranking::Search(Search::Ffs)),
    ("BF", Ranking::Search(Search::Bf)),
    ("HABF", Ranking::Search(Search::Habf)),
    ("HABFP", Ranking::Search(Search::Habfp)),
    ("HABFL", Ranking::Search(Search::Habfl)),
    ("HABFLS", Ranking::Search(Search::Habfls)),
    ("RAND-RAND", Ranking::Search(Search::RandRand)),
    ("RR-RAND", Ranking::Search(Search::RrRand)),
    ("LFF-RAND", Ranking::Search(Search::LffRand)),
    ("RAND-MCF", Ranking::Search(Search::RandMcf)),
    ("RR-MCF", Ranking::Search(Search::RrMcf)),
    ("LFF-MCF", Ranking::Search(Search::LffMcf)),
];
const PER_LEVEL: &str = ":per-level";

impl Ranking {
    const BASELINES: [Self; 5] =
        [Self::BestFit, Self::FirstFit, Self::Progress, Self::NovaPack, Self::Nova];

    pub fn shared(self) -> Strategy {
        Strategy { ranking: self, per_level: false }
    }

    pub fn per_level(self) -> Strategy {
        Strategy { ranking: self, per_level: true }
    }

    /// `policy`, changed to rank this way. Nova's weighers take only the filter from it.
    pub(super) fn policy(self, policy: &Policy) -> Policy {
        let only = Weights::packing_only;
        let (search, weights) = match self {
            Self::Policy => return policy.clone(),
            Self::Search(search) => (search, policy.weights.clone()),
            Self::FirstFit | Self::Nova | Self::NovaPack => (Search::Ff, only(&[])),
            Self::BestFit => (Search::Habfl, only(&[("best_fit", 1.0), ("empty_host", 2.0)])),
            Self::Progress => (Search::Habfl, only(&[("progress", 1.0)])),
        };
        Policy { search, weights, ..policy.clone() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strategy {
    pub ranking: Ranking,
    /// Each CPU level has a cluster of its own, as host aggregates would give it.
    pub per_level: bool,
}

impl Strategy {
    /// The default and every baseline. With one level, a cluster for each changes nothing.
    pub fn all(several_levels: bool) -> Vec<Self> {
        let mut all = vec![Ranking::Policy.shared()];
        all.extend(Ranking::BASELINES.map(Ranking::shared));
        all.extend(
            Ranking::BASELINES.map(Ranking::per_level).into_iter().filter(|_| several_levels),
        );
        all
    }
}

impl FromStr for Strategy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().replace('_', "-");
        let (name, per_level) = text.strip_suffix(PER_LEVEL).map_or((&*text, false), |n| (n, true));
        match NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            Some(&(_, ranking)) => Ok(Self { ranking, per_level }),
            None => {
                let names = NAMES.map(|(name, _)| name).join(", ");
                Err(format!("the strategies are {names}; each may end in `{PER_LEVEL}`"))
            }
        }
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = NAMES.iter().find(|(_, ranking)| *ranking == self.ranking);
        let (name, _) = named.expect("every ranking has a name");
        write!(f, "{name}{}", if self.per_level { PER_LEVEL } else { "" })
    }
}

impl Serialize for Strategy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
