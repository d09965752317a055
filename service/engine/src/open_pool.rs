//! The hosts where schedulers may boot unprotected projects while Berth is down.
//!
//! A scheduler acts on a **grant** that it cannot check, however old. So before it gets one, its
//! [`Ticket`] records the terms, and they bind Berth until the scheduler says that it has a later
//! one. A project is **protected** if any rule binds it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::fleet::{Fleet, HostState};
use crate::hold::{HeldInstance, Hold, Operation, Slot};
use crate::ids::{DecisionId, HostId, InstanceId, Name, ProjectId, RequestId, Timestamp};
use crate::isolation::Owner;
use crate::isolation::tenants::{Binding, Tenant};

/// What a grant allows: any project that is not `excluded`, on any of the `hosts`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub hosts: BTreeSet<HostId>,
    pub excluded: BTreeSet<ProjectId>,
}

impl Terms {
    /// The pool's hosts on which no newcomer can break a resident's or a held VM's rule.
    pub fn of(fleet: &Fleet) -> Self {
        let ruled: BTreeSet<u32> = (domains_of(fleet, members(fleet)).into_iter())
            .filter(|at| fleet.index.domains[*at as usize].rules(&fleet.tenants).next().is_some())
            .collect();
        let is_free = |host: &&HostState| {
            !host.domains.iter().any(|at| ruled.contains(at))
                && host.tenancy.rules(&fleet.tenants).next().is_none()
        };
        let hosts = members(fleet).filter(is_free).map(|state| state.uuid).collect();
        Self { hosts, excluded: protected(fleet).map(|tenant| tenant.id.clone()).collect() }
    }

    /// All that either allows.
    fn or(&self, other: &Self) -> Self {
        Self { hosts: &self.hosts | &other.hosts, excluded: &self.excluded & &other.excluded }
    }
}

/// The hosts of the policy's aggregate.
pub fn members(fleet: &Fleet) -> impl Iterator<Item = &HostState> {
    let pool = fleet.policy().open_pool.iter();
    pool.flat_map(|pool| fleet.hosts().iter().filter(|state| state.host.aggregates.contains(pool)))
}

/// A grant lists these, and not the protected ones: a project that is new may be in a domain that
/// has a rule.
pub fn unprotected(fleet: &Fleet) -> BTreeSet<&ProjectId> {
    let is_living = |tenant: &Tenant| tenant.project.as_ref().is_some_and(|known| !known.deleted);
    let free =
        fleet.tenants.iter().filter(|tenant| tenant.bindings.is_empty() && is_living(tenant));
    free.map(|tenant| &tenant.id).collect()
}

fn protected(fleet: &Fleet) -> impl Iterator<Item = &Tenant> {
    fleet.tenants.iter().filter(|tenant| !tenant.bindings.is_empty())
}

/// These hosts' racks and zones, each once, at the levels where anybody has a rule.
fn domains_of<'a>(fleet: &Fleet, hosts: impl Iterator<Item = &'a HostState>) -> BTreeSet<u32> {
    let named = hosts.flat_map(|host| &host.domains).copied();
    named.filter(|at| fleet.tenants.any_rule_at(fleet.index.domains[*at as usize].depth)).collect()
}

/// The grants that one scheduler may have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub scheduler: Name,
    /// Names the latest grant. It is never used again, so a late reply cannot pass for a new one.
    pub serial: Uuid,
    /// Of all that the latest grant says, its list of projects included.
    pub digest: u64,
    pub latest: Terms,
    /// The scheduler has said that it has the latest.
    pub confirmed: bool,
    /// Those before it, until the scheduler says that it has the latest.
    pub earlier: Option<Terms>,
}

/// The grant that a scheduler should have now.
pub struct Offer {
    pub terms: Terms,
    pub digest: u64,
    /// Used only if the grant is new.
    pub serial: Uuid,
}

impl Ticket {
    /// The ticket of a scheduler that says it `has` one grant, and is about to be offered another.
    pub fn renewed(old: Option<&Self>, scheduler: Name, has: Option<Uuid>, offer: Offer) -> Self {
        let Offer { terms, digest, serial } = offer;
        let Some(old) = old else {
            // Nothing says whom a grant from before this ticket lets in.
            let earlier = has.map(|_| Terms { hosts: terms.hosts.clone(), ..Terms::default() });
            return Self { scheduler, serial, digest, latest: terms, confirmed: false, earlier };
        };
        let confirmed = old.confirmed || has == Some(old.serial);
        let earlier = old.earlier.clone().filter(|_| !confirmed);
        if (digest, &terms) == (old.digest, &old.latest) {
            return Self { scheduler, confirmed, earlier, ..old.clone() };
        }
        let earlier = earlier.map_or_else(|| old.latest.clone(), |it| it.or(&old.latest));
        Self { scheduler, serial, digest, latest: terms, confirmed: false, earlier: Some(earlier) }
    }

    pub(crate) fn terms(&self) -> impl Iterator<Item = &Terms> {
        self.earlier.iter().chain([&self.latest])
    }
}

/// The owners whose rules a scheduler could break in an outage, each with those schedulers.
pub fn pending(fleet: &Fleet) -> BTreeMap<Owner, BTreeSet<Name>> {
    let mut pending: BTreeMap<Owner, BTreeSet<Name>> = BTreeMap::new();
    for ticket in fleet.tickets().values() {
        for terms in ticket.terms().filter(|terms| !terms.hosts.is_empty()) {
            let let_in = protected(fleet).filter(|tenant| !terms.excluded.contains(&tenant.id));
            let hosts = terms.hosts.iter().filter_map(|id| fleet.host(*id));
            let wider = domains_of(fleet, hosts.clone()).into_iter();
            let wider = wider.map(|at| &fleet.index.domains[at as usize]);
            let covered = hosts.map(|host| &host.tenancy).chain(wider);
            let exposed = covered.flat_map(|tenancy| tenancy.rules(&fleet.tenants));
            for binding in let_in.flat_map(|tenant| &tenant.bindings).chain(exposed) {
                pending.entry(binding.owner.clone()).or_default().insert(ticket.scheduler.clone());
            }
        }
    }
    pending
}

/// One scheduling round that a scheduler answered by itself.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OutageBoot {
    pub id: DecisionId,
    pub request: RequestId,
    pub instance: InstanceId,
    pub project: ProjectId,
    pub operation: Operation,
    /// Those that Nova was left to choose from.
    pub hosts: BTreeSet<HostId>,
}

impl OutageBoot {
    /// The VM may still be on its way, so its project counts on all those hosts until Nova shows
    /// where it is. It has no size: it cannot be known which host's room to keep.
    pub fn hold(&self, now: Timestamp) -> Option<Hold> {
        let first_choice = *self.hosts.first()?;
        Some(Hold {
            id: self.id,
            request: self.request.clone(),
            operation: self.operation,
            belonging: self.project.clone().into(),
            size: Arc::default(),
            instances: vec![HeldInstance { uuid: self.instance, first_choice }],
            slots: self.hosts.iter().map(|&host| Slot { host, most: 1, expected: 0 }).collect(),
            opened_at: now,
        })
    }
}

impl Fleet {
    /// Marks the hosts that are in the pool or in any grant, and the racks and zones around them.
    pub(crate) fn mark_open_hosts(&mut self) {
        let granted = self.tickets().values().flat_map(|it| it.terms()).flat_map(|it| &it.hosts);
        let open: BTreeSet<HostId> =
            members(self).map(|state| state.uuid).chain(granted.copied()).collect();
        let index = &mut self.index;
        if open.is_empty() && !index.any_open {
            return;
        }
        index.any_open = !open.is_empty();
        index.domains.iter_mut().for_each(|domain| domain.is_open = false);
        for at in 0..index.hosts.len() {
            let (id, was_open) = (index.hosts[at].uuid, index.hosts[at].is_open());
            let is_open = open.contains(&id);
            for domain in &index.hosts[at].domains {
                index.domains[*domain as usize].is_open |= is_open;
            }
            if is_open != was_open {
                index.edit(id).into_iter().for_each(|(_, host)| host.tenancy.is_open = is_open);
            }
        }
    }

    /// Whether an outage could put a stranger where one of this project's rules would reach.
    pub(crate) fn is_exposed(&self, tenant: &Tenant, host: &HostState) -> bool {
        let reaches_pool = |binding: &Arc<Binding>| {
            let mut wider = host.domains.iter().map(|domain| &self.index.domains[*domain as usize]);
            host.is_open() || wider.any(|domain| domain.is_open && domain.depth == binding.depth)
        };
        self.index.any_open && tenant.bindings.iter().any(reaches_pool)
    }
}

impl HostState {
    /// Whether a scheduler may put VMs here without asking.
    pub fn is_open(&self) -> bool {
        self.tenancy.is_open
    }
}
