//! Which hosts to consider when the shim asks before Nova has any candidates.

use std::collections::BTreeSet;

use berth_engine::decide::Request;
use berth_engine::fleet::{Fleet, HostState};
use berth_engine::host::Host;
use berth_engine::ids::{CellId, Name};
use serde::Deserialize;
use utoipa::ToSchema;

/// What Nova would ask of Placement. Hosts that are disabled or down are always left out.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Scope {
    traits: BTreeSet<Name>,
    forbidden_traits: BTreeSet<Name>,
    /// A host must be in one aggregate of each list. Nova asks for a zone in this way.
    aggregates: Vec<BTreeSet<Name>>,
    forbidden_aggregates: BTreeSet<Name>,
    /// By the name of their compute service.
    ignored_hosts: Vec<Name>,
    /// Only hosts in this cell, going by the round's `cell` and `facts`.
    cell: Option<CellId>,
}

impl Scope {
    fn admits(&self, host: &Host) -> bool {
        let is_it = |name: &Name| name.as_str().eq_ignore_ascii_case(host.service.as_str());
        host.is_in_service()
            && self.traits.is_subset(&host.traits)
            && self.forbidden_traits.is_disjoint(&host.traits)
            && self.aggregates.iter().all(|any| !any.is_disjoint(&host.aggregates))
            && self.forbidden_aggregates.is_disjoint(&host.aggregates)
            && !self.ignored_hosts.iter().any(is_it)
    }

    /// Gives the request its candidates, and the failed builds that Nova last told of.
    pub fn fill_in(&self, request: &mut Request, fleet: &Fleet) {
        let (usual_cell, facts) = (request.cell, request.facts.get_or_insert_default());
        let mut candidates = Vec::new();
        for HostState { host, failures, .. } in fleet.hosts() {
            let cell = || facts.get(&host.uuid).and_then(|facts| facts.cell).or(usual_cell);
            if self.admits(host) && self.cell.is_none_or(|only| cell() == Some(only)) {
                candidates.push(host.uuid);
                if let Some(failures) = failures {
                    facts.entry(host.uuid).or_default().failed_builds = failures.count;
                }
            }
        }
        request.candidates = Some(candidates);
    }
}
