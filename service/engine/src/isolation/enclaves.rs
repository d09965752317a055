//! Which projects on one host get units of their own (isolation placement paper, 3.2.8).
//!
//! A host is divided once a rule below the host keeps two of its projects apart. Every project
//! with such a rule then has an enclave, even if its own rule is not the cause. Letting it stay in
//! the commons would make the pools regroup, and perhaps outgrow the host, when a VM leaves.

use std::sync::Arc;

use super::tenancy::{Stay, Tenancy};
use super::tenants::{Binding, Tenant};
use super::{Kind, Owner};
use crate::fleet::Fleet;
use crate::ids::ProjectId;
use crate::pinning::Enclave;

pub(crate) struct Division<'a> {
    /// A rule that divides the host: the newcomer's, if it has one that does.
    pub cause: &'a Arc<Binding>,
    enclaves: Vec<(&'a ProjectId, Enclave)>,
}

fn rules_below_host(tenant: &Tenant) -> impl Iterator<Item = &Arc<Binding>> + Clone {
    tenant.bindings.iter().filter(|binding| binding.unit.is_some())
}

/// The projects of a domain or a group share an enclave, if nothing else binds them.
fn party_of(tenant: &Tenant) -> Owner {
    let mut rules = rules_below_host(tenant);
    let first = rules.clone().next().map(|binding| &binding.owner);
    let shared = rules.all(|it| Some(&it.owner) == first && it.rule.kind != Kind::Enemies);
    first.filter(|_| shared).cloned().unwrap_or_else(|| Owner::Project(tenant.id.clone()))
}

impl<'a> Division<'a> {
    /// `None` if all may share. Projects that are only held count if `counting` is `Held`.
    pub fn of(
        tenancy: &Tenancy,
        newcomer: Option<&'a Tenant>,
        counting: Stay,
        fleet: &'a Fleet,
    ) -> Option<Self> {
        if !fleet.tenants.any_rule_below_host() {
            return None;
        }
        let others = tenancy.tenants(counting).map(|ix| &fleet.tenants[ix]);
        let mut all: Vec<&Tenant> =
            others.filter(|it| newcomer.is_none_or(|new| new.ix != it.ix)).collect();
        all.extend(newcomer);
        let mut guards: Vec<&Tenant> =
            all.iter().copied().filter(|it| rules_below_host(it).next().is_some()).collect();
        guards.sort_by_key(|it| (newcomer.is_none_or(|new| new.ix != it.ix), &it.id));

        let (mut cause, mut enclaves) = (None, Vec::<(&ProjectId, Enclave)>::new());
        for guard in guards {
            let in_force = rules_below_host(guard)
                .filter(|rule| all.iter().any(|other| other.ix != guard.ix && rule.forbids(other)));
            cause = cause.or(in_force.clone().next());
            let units = in_force.filter_map(|rule| rule.unit).collect();
            enclaves.push((&guard.id, Enclave { owner: party_of(guard), units }));
        }
        Some(Self { cause: cause?, enclaves })
    }

    pub fn enclave_of(&self, project: &ProjectId) -> Option<&Enclave> {
        self.enclaves.iter().find(|(id, _)| *id == project).map(|(_, enclave)| enclave)
    }
}
