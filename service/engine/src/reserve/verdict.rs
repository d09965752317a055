//! Whether each reserve is there.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;
use utoipa::ToSchema;

use super::standby::Survey;
use super::{Reserve, Scope, scopes};
use crate::fleet::Fleet;
use crate::ids::HostId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReserveState {
    /// On empty hosts.
    Kept,
    /// The room is there, but some of it is on hosts in use, where a rule or a group may bar it.
    Scattered,
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortfall {
    Hosts,
    Room,
    EmptyHosts,
    EmptyDomain,
    Fragments,
    Enemies,
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hosts => "such a loss would leave no host to go to",
            Self::Room => "too little room is free",
            Self::EmptyHosts => "too few hosts are empty for the projects that share none",
            Self::EmptyDomain => "no such domain is empty for a project that has one to itself",
            Self::Fragments => "the free room is in pieces too small for some VMs",
            Self::Enemies => "the free room is beside the enemies of some VMs",
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    /// One that the policy sets for each zone has its zone here.
    pub reserve: Reserve,
    pub state: ReserveState,
    pub shortfall: Option<Shortfall>,
    /// In service, and in its scope.
    pub hosts: usize,
    pub standby: Vec<HostId>,
    /// The hosts whose loss would displace the most.
    pub worst_loss: Vec<HostId>,
}

pub fn verdicts(fleet: &Fleet) -> Vec<Verdict> {
    let survey = Survey::of(fleet);
    scopes(fleet).iter().map(|scope| survey.judge(scope)).collect()
}

/// Hosts in service that are empty, and that no reserve needs.
pub fn spare_hosts(fleet: &Fleet, verdicts: &[Verdict]) -> usize {
    let standby: BTreeSet<&HostId> = verdicts.iter().flat_map(|each| &each.standby).collect();
    let hosts = fleet.index.briefs.iter().zip(fleet.hosts());
    hosts.filter(|(brief, host)| brief.is_spare() && !standby.contains(&host.uuid)).count()
}

impl Survey<'_> {
    fn judge(&self, scope: &Scope) -> Verdict {
        let hosts = self.fleet.hosts();
        let (mut standby, mut shortfall) = (Vec::new(), None);
        for part in self.parts(scope) {
            let Some(kept) = self.standby(&part, scope.loss, None, |_| false) else {
                shortfall = Some(Shortfall::Hosts);
                continue;
            };
            shortfall = shortfall.or_else(|| self.shortfall(&part, scope.loss, &kept));
            standby.extend(kept.hosts);
        }
        standby.sort_unstable();
        let state = match shortfall {
            Some(_) => ReserveState::Lost,
            None if standby.iter().all(|at| hosts[*at].tenancy.is_empty()) => ReserveState::Kept,
            None => ReserveState::Scattered,
        };
        let uuids = |all: Vec<usize>| all.into_iter().map(|at| hosts[at].uuid).collect();
        let worst = self.worst_loss(&scope.hosts, scope.loss, |at| self.carried(at));
        let (reserve, standby, worst_loss) = (scope.reserve.clone(), uuids(standby), uuids(worst));
        Verdict { reserve, state, shortfall, hosts: scope.hosts.len(), standby, worst_loss }
    }
}
