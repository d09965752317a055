//! Instance seeking: tenants boot and discard VMs until they land on the better hardware (Zhuang
//! et al., IEEE CLOUD 2013). The paper leaves detection and defence open, so those are Berth's own.

mod defence;
mod detect;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::defence::Due;
pub(crate) use self::defence::due;
pub use self::detect::{Fate, Launch, Record, observe, survey};
use crate::Invalid;
use crate::fleet::Fleet;
use crate::ids::{HostId, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Ordinary,
    Better,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Defence {
    /// Seekers are only reported.
    #[default]
    Off,
    /// A project that is caught seeking gets ordinary hosts.
    Seekers,
    /// A VM gets a better host only while its project has less than its share of them.
    Share,
    /// A secret draw gives each project one class for all its VMs, so there is nothing to seek.
    Project,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SeekingPolicy {
    /// The trait or the key of aggregate metadata that marks better hosts. Without it, nothing is
    /// watched.
    pub label: Option<Name>,
    /// Its values on better hosts. A trait's value is `true`.
    pub better: BTreeSet<Name>,
    pub defence: Defence,
    /// A VM that is deleted within this time may have been discarded.
    pub short_life_s: u32,
    /// How far back launches count.
    pub window_days: u32,
    /// The evidence that marks a seeker, in standard deviations.
    pub evidence: f64,
}

impl Default for SeekingPolicy {
    fn default() -> Self {
        Self {
            label: None,
            better: crate::exposure::labels::PRESENT.parse().into_iter().collect(),
            defence: Defence::Off,
            // Where hours are billed whole, a seeker loses nothing by keeping a VM for one.
            short_life_s: 3900,
            window_days: 7,
            evidence: 3.0,
        }
    }
}

impl SeekingPolicy {
    pub fn validate(&self) -> Result<(), Invalid> {
        let needed = "a defence needs the label that marks better hosts";
        Invalid::unless(self.label.is_some() || self.defence == Defence::Off, "label", needed)?;
        Invalid::unless(
            (1..=100).contains(&self.better.len()),
            "better",
            "must list 1 to 100 values",
        )?;
        let sane = (1..=86_400).contains(&self.short_life_s);
        Invalid::unless(sane, "short_life_s", "must be from 1 to 86400")?;
        Invalid::unless(
            (1..=90).contains(&self.window_days),
            "window_days",
            "must be from 1 to 90",
        )?;
        Invalid::unless((1.0..=100.0).contains(&self.evidence), "evidence", "must be from 1 to 100")
    }

    /// A preference for this label would get the better hosts with no seeking to be seen.
    pub(crate) fn guards(&self, label: &Name) -> bool {
        self.label.as_ref() == Some(label)
    }
}

/// Which hosts are the better ones.
#[derive(Clone, Debug)]
pub struct Classes {
    marks: Vec<u16>,
    pub better_hosts: usize,
    /// The better hosts' share of all cores. Disabled hosts count, so that maintenance moves no
    /// project to another class.
    pub better_share: f64,
}

impl Classes {
    pub(crate) fn new(fleet: &Fleet) -> Self {
        let (policy, hosts) = (&fleet.policy().seeking, fleet.hosts());
        let mut marks = vec![0; hosts.len()];
        if let Some(label) = &policy.label {
            fleet.labels().mark(label, &policy.better, 1, &mut marks);
        }
        let cores = |at: usize| u64::from(hosts[at].host.cores.0);
        let better = || (0..hosts.len()).filter(|at| marks[*at] != 0);
        let all = (0..hosts.len()).map(cores).sum::<u64>().max(1);
        let better_share = better().map(cores).sum::<u64>() as f64 / all as f64;
        Self { better_hosts: better().count(), better_share, marks }
    }

    /// Of the host at this position of [`Fleet::hosts`].
    pub fn of(&self, at: usize) -> Class {
        if self.marks[at] == 0 { Class::Ordinary } else { Class::Better }
    }
}

fn class_of(fleet: &Fleet, host: HostId) -> Option<Class> {
    Some(fleet.classes().of(*fleet.index.positions.get(&host)?))
}
