//! Replays the history of who was where, to say what one customer had to itself.
//!
//! Each moment is judged by the rules, groups, racks and exemptions of that moment. What comes out
//! has no field that could name another project.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use utoipa::ToSchema;

use crate::fleet::{Change, Fleet};
use crate::ids::{HostId, InstanceId, Name, ProjectId};
use crate::isolation::tenancy::Stay;
use crate::isolation::tenants::{Tenant, TenantIx};
use crate::isolation::{Kind, Owner};

/// Microseconds since the Unix epoch. History is finer than a [`Timestamp`](crate::ids::Timestamp),
/// because a VM that left in the second that another came did not share with it.
pub type Moment = i64;

/// What was so for one of the customer's hosts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fact {
    /// The customer had a VM there.
    Used,
    /// Each of those VMs had an `alone` or `friends` rule, and no rule of theirs was broken.
    Dedicated,
    Vm(InstanceId),
    Shared(Sharing, Kind, Name),
}

/// Who was in a host, rack or zone that a rule covered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sharing {
    /// A project that the rule keeps out.
    Violation,
    /// A service project that the rule would keep out, were it not exempt.
    ExemptVm,
    /// A project that the rule keeps off a part of the host. History has no layout of CPUs.
    SharedHost,
}

/// When each thing was so, in order.
pub struct Spans<K> {
    since: BTreeMap<K, Moment>,
    pub ended: Vec<(Moment, Moment, K)>,
}

impl<K: Ord + Clone> Spans<K> {
    fn new() -> Self {
        Self { since: BTreeMap::new(), ended: Vec::new() }
    }

    /// From now on, these are so and no others.
    fn set(&mut self, now: Moment, facts: BTreeSet<K>) {
        let over = self.since.extract_if(.., |key, _| !facts.contains(key));
        self.ended.extend(over.map(|(key, since)| (since, now, key)));
        facts.into_iter().for_each(|key| _ = self.since.entry(key).or_insert(now));
    }

    fn finish(mut self, now: Moment) -> Self {
        self.set(now, BTreeSet::new());
        self.ended.sort();
        self
    }
}

pub struct Proof {
    pub hosts: Spans<(HostId, Fact)>,
    /// The rules that bound any of the customer's projects.
    pub rules: Spans<(Owner, Kind, Name)>,
}

/// `history` has every change that bears on the customer, in order, with those that led up to
/// `from`. `real_id` gives the VM that an instance of the history stands for.
pub fn replay(
    customer: &Owner,
    (from, to): (Moment, Moment),
    history: Vec<(Moment, Change)>,
    real_id: impl Fn(InstanceId) -> InstanceId,
) -> Proof {
    let (mut fleet, mut hosts, mut rules) = (Fleet::default(), Spans::new(), Spans::new());
    let (stays, mut members) = (stays(&history, to), Spans::new());
    let mut history = history.into_iter().peekable();
    let mut now = from;
    while now < to {
        fleet.apply(std::iter::from_fn(|| Some(history.next_if(|(at, _)| *at <= now)?.1)));
        let party: BTreeMap<TenantIx, &Tenant> =
            fleet.tenants.party(customer).map(|tenant| (tenant.ix, tenant)).collect();
        hosts.set(now, facts(&fleet, &party));
        members.set(now, party.values().map(|tenant| tenant.id.clone()).collect());
        let bindings = party.values().flat_map(|tenant| &tenant.bindings);
        let bindings = bindings.map(|it| (it.owner.clone(), it.rule.kind, it.rule.level.clone()));
        rules.set(now, bindings.collect());
        now = history.peek().map_or(to, |(at, _)| *at);
    }
    // A VM is the customer's only while its project is.
    for (joined, left, project) in members.finish(to).ended {
        for (id, host, since, until) in stays.get(&project).into_iter().flatten() {
            let (since, until) = (joined.max(*since), left.min(*until));
            hosts
                .ended
                .extend((since < until).then(|| (since, until, (*host, Fact::Vm(real_id(*id))))));
        }
    }
    Proof { hosts: hosts.finish(to), rules: rules.finish(to) }
}

type Stays = BTreeMap<ProjectId, Vec<(InstanceId, HostId, Moment, Moment)>>;

/// Each instance of a history is set once, on one host, and may then be removed.
fn stays(history: &[(Moment, Change)], end: Moment) -> Stays {
    let (mut stays, mut left) = (Stays::new(), BTreeMap::new());
    for (at, change) in history.iter().rev() {
        match change {
            Change::Instance(id, None) => _ = left.insert(*id, *at),
            Change::Instance(id, Some(vm)) => {
                let until = left.remove(id).unwrap_or(end);
                let places = vm.places.iter().map(|place| (*id, place.host, *at, until));
                stays.entry(vm.belonging.project.clone()).or_default().extend(places);
            }
            _ => {}
        }
    }
    stays
}

fn facts(fleet: &Fleet, party: &BTreeMap<TenantIx, &Tenant>) -> BTreeSet<(HostId, Fact)> {
    let mut facts = BTreeSet::new();
    let members: Vec<TenantIx> = party.keys().copied().collect();
    for host in fleet.hosts().iter().filter(|host| host.tenancy.has_any(&members, Stay::Resident)) {
        let mut found = BTreeSet::from([Fact::Used, Fact::Dedicated]);
        for own in party.values().filter(|tenant| host.tenancy.has(tenant.ix)) {
            if !own.bindings.iter().any(|binding| binding.rule.locks_hosts()) {
                found.remove(&Fact::Dedicated);
            }
            for binding in &own.bindings {
                let wider = host.domains.iter().map(|at| &fleet.index.domains[*at as usize]);
                let covered = wider.filter(|it| it.depth == binding.depth).chain([&host.tenancy]);
                let others = covered.flat_map(|it| it.tenants(Stay::Resident));
                for other in others.filter(|ix| *ix != own.ix).map(|ix| &fleet.tenants[ix]) {
                    let sharing = match binding.forbids(other) {
                        true if binding.rule.is_below_host() => Sharing::SharedHost,
                        true => Sharing::Violation,
                        false if binding.would_forbid(other) => Sharing::ExemptVm,
                        false => continue,
                    };
                    if sharing != Sharing::ExemptVm {
                        found.remove(&Fact::Dedicated);
                    }
                    found.insert(Fact::Shared(
                        sharing,
                        binding.rule.kind,
                        binding.rule.level.clone(),
                    ));
                }
            }
        }
        facts.extend(found.into_iter().map(|fact| (host.uuid, fact)));
    }
    facts
}
