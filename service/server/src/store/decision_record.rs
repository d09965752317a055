//! What is kept of each decision, so that it can be explained without the fleet that it saw.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_engine::decide::{Choice, GroupPolicy, Rejection};
use berth_engine::fleet::Fleet;
use berth_engine::hold::{Hold, Operation};
use berth_engine::ids::{DecisionId, HostId, InstanceId, Name, RequestId, Timestamp};
use berth_engine::instance::Belonging;
use berth_engine::search::Search;
use berth_engine::size::Size;
use berth_engine::steering::Steered;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Term {
    pub value: f64,
    pub weight: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Shortlisted {
    pub uuid: HostId,
    /// The sum of each term's value times its weight.
    pub score: f64,
    /// Nova gets to it only if a claim or a build fails.
    pub spare: bool,
    pub terms: BTreeMap<std::borrow::Cow<'static, str>, Term>,
}

impl From<Choice> for Shortlisted {
    fn from(Choice { host, score, terms, spare }: Choice) -> Self {
        let terms =
            terms.iter().map(|t| (t.name.into(), Term { value: t.value, weight: t.weight }));
        Self { uuid: host, score, spare, terms: terms.collect() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ShimMode {
    #[default]
    Enforce,
    /// The decision is recorded, and Nova chooses by itself.
    Shadow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnOutage {
    #[default]
    Refuse,
    Pass,
    /// Unprotected projects boot in the open pool.
    OpenPool,
}

/// How the calling shim is set up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Shim {
    pub mode: ShimMode,
    pub on_outage: OnOutage,
}

impl Shim {
    /// Whether it can let a VM by without Berth's filter, other than into the open pool.
    pub(super) fn is_unguarded(self) -> bool {
        self.mode != ShimMode::Enforce || self.on_outage == OnOutage::Pass
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub id: DecisionId,
    pub request: RequestId,
    pub instance: InstanceId,
    pub hold: Option<DecisionId>,
    pub belonging: Belonging,
    pub size: Arc<Size>,
    pub flavor: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Name>,
    /// Its server group's policy, and the most members that may share a host.
    pub group_terms: Option<(GroupPolicy, u32)>,
    pub operation: Operation,
    pub count: u32,
    pub unplaced: u32,
    pub shim: Shim,
    pub made_at: Timestamp,
    pub waited_ms: u64,
    pub policy_version: u32,
    pub search: Search,
    pub seed: u64,
    #[serde(default)]
    pub steered: Steered,
    pub shortlist: Vec<Shortlisted>,
    pub outranked: usize,
    pub rejections: Vec<(Rejection, usize)>,
    pub notes: Vec<String>,
}

impl Record {
    /// How many candidates were rejected for each reason.
    pub fn rejected(&self) -> BTreeMap<&'static str, usize> {
        let mut counts = BTreeMap::new();
        for (rejection, count) in &self.rejections {
            *counts.entry(rejection.reason()).or_default() += count;
        }
        counts
    }
}

pub struct NewDecision {
    pub record: Record,
    /// The outranked hosts, then those of each rejection in turn.
    pub hosts: Vec<HostId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HoldEnd {
    pub at: Timestamp,
    /// Missing if it ended on evidence.
    pub released_by: Option<Arc<str>>,
    pub landings: BTreeMap<InstanceId, HostId>,
}

impl HoldEnd {
    /// `fleet` must already know where the hold's instances are.
    pub fn new(fleet: &Fleet, hold: &Hold, released_by: Option<Arc<str>>) -> Self {
        let host_of = |id| Some((id, fleet.instance(id)?.places.first()?.host));
        let landings = hold.instances.iter().filter_map(|held| host_of(held.uuid)).collect();
        Self { at: crate::clock::now(), released_by, landings }
    }
}
