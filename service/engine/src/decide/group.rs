//! Server groups. Nova checks them against what it last read, which misses concurrent boots.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{Cause, GroupPolicy, Rejection, Request};
use crate::fleet::Fleet;
use crate::ids::DecisionId;

/// The group's other members on one host.
#[derive(Clone, Copy, Debug, Default)]
struct Members {
    resident: u32,
    /// With the holds that have it as a first choice.
    expected: u32,
    /// With every hold.
    most: u32,
}

#[derive(Debug)]
pub(crate) struct Group {
    pub policy: GroupPolicy,
    max_per_host: u32,
    on_host: HashMap<usize, Members>,
    has_residents: bool,
}

impl Group {
    pub fn of(fleet: &Fleet, request: &Request, own_holds: &[DecisionId]) -> Option<Self> {
        let (id, terms) = request.belonging.group.zip(request.group.as_ref())?;
        let positions = &fleet.index.positions;
        let mut on_host: HashMap<usize, Members> = HashMap::default();
        let members: BTreeSet<_> = terms.members.iter().chain(fleet.members_of_group(id)).collect();
        let others = members.into_iter().filter(|member| **member != request.instance);
        for member in others.filter_map(|member| fleet.instance(*member)) {
            let hosts: BTreeSet<_> = member.places.iter().map(|place| place.host).collect();
            for at in hosts.iter().filter_map(|host| positions.get(host)) {
                let here = on_host.entry(*at).or_default();
                (here.resident, here.expected, here.most) =
                    (here.resident + 1, here.expected + 1, here.most + 1);
            }
        }
        let has_residents = !on_host.is_empty();
        for hold in fleet.holds_of_group(id).filter(|hold| !own_holds.contains(&hold.id)) {
            for (slot, at) in hold.slots.iter().filter_map(|s| Some((s, positions.get(&s.host)?))) {
                let host = &fleet.hosts()[*at];
                // The VM is no member to itself, and on a spare a sibling may take its place.
                let gives_way = slot.expected == 0
                    && hold.covers(request.instance)
                    && host.residents.iter().any(|vm| vm.instance == request.instance);
                let arrived = host.arrivals_of(hold).saturating_sub(gives_way.into());
                let here = on_host.entry(*at).or_default();
                here.expected += slot.expected.saturating_sub(arrived);
                here.most += slot.most.saturating_sub(arrived);
            }
        }
        let max_per_host = terms.max_per_host;
        Some(Self { policy: terms.policy, max_per_host, on_host, has_residents })
    }

    pub fn is_empty(&self) -> bool {
        self.on_host.is_empty()
    }

    pub fn expected_on(&self, at: usize) -> u32 {
        self.on_host.get(&at).map_or(0, |members| members.expected)
    }

    /// The most of this request's VMs that the policy allows on one host.
    pub fn limit(&self) -> u32 {
        if self.policy == GroupPolicy::AntiAffinity { self.max_per_host } else { u32::MAX }
    }

    pub fn rejects(&self, at: usize, count: u32) -> Option<Rejection> {
        let here = self.on_host.get(&at).copied().unwrap_or_default();
        let (broken, held) = match self.policy {
            GroupPolicy::AntiAffinity => {
                (here.resident + count > self.max_per_host, here.most + count > self.max_per_host)
            }
            GroupPolicy::Affinity if self.has_residents => (here.resident == 0, false),
            // A member on its way to one of several hosts must arrive before another can follow.
            GroupPolicy::Affinity => (
                false,
                !self.is_empty() && (self.on_host.len() > 1 || !self.on_host.contains_key(&at)),
            ),
            GroupPolicy::SoftAffinity | GroupPolicy::SoftAntiAffinity => (false, false),
        };
        (broken || held).then_some(Rejection { cause: Cause::ServerGroup, held: !broken })
    }
}
