//! The VMs of one host, summed by who may share CPUs with whom.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{CpuSet, Machine, Unit};
use crate::capacity::Load;
use crate::isolation::Owner;
use crate::oversell::Outlook;
use crate::size::Size;

/// Whole units that one owner's VMs have to themselves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Enclave {
    pub owner: Owner,
    /// The levels of its rules that are in force here. It has whole cores in any case.
    pub units: BTreeSet<Unit>,
}

impl Enclave {
    /// The widest. A socket may have several NUMA nodes, and an interleaved node several sockets.
    pub fn unit(&self, machine: &Machine) -> Unit {
        let count = |unit: &Unit| machine.units(*unit).len();
        self.units.iter().copied().min_by_key(count).unwrap_or(Unit::Core)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Party {
    /// `None` is the commons.
    pub enclave: Option<Enclave>,
    pub load: Load,
    /// The vCPUs of its largest VM.
    pub largest_vm: usize,
    /// Every CPU that its guests which Nova pinned may use.
    pub fixed: CpuSet,
}

impl Party {
    /// The fewest CPUs that keep its promises. A host's forecast says nothing of one enclave, so
    /// level-less VMs cost their full size there.
    pub fn need(&self) -> usize {
        match self.enclave {
            Some(_) => (self.load.pool_cores + self.load.dynamic_vcpus) as usize,
            None => Self::need_of_commons(&self.load),
        }
    }

    pub fn need_of_commons(load: &Load) -> usize {
        (load.pool_cores + load.largest_dynamic_vm) as usize
    }
}

/// The commons, then the enclaves by owner.
pub(super) struct Parties(pub Vec<Party>);

impl Default for Parties {
    fn default() -> Self {
        Self(vec![Party::default()])
    }
}

impl Parties {
    pub fn add(&mut self, home: Option<&Enclave>, size: &Size, count: u32, fixed: Option<CpuSet>) {
        if count == 0 {
            return;
        }
        let owner = home.map(|enclave| &enclave.owner);
        let found = self.0.binary_search_by(|it| it.enclave.as_ref().map(|e| &e.owner).cmp(&owner));
        let at = found.unwrap_or_else(|at| {
            self.0.insert(at, Party { enclave: home.cloned(), ..Party::default() });
            at
        });
        let party = &mut self.0[at];
        if let Some(cpus) = fixed {
            party.fixed |= cpus;
        } else {
            party.load.add(size, count, None, &Outlook::default());
            party.largest_vm = party.largest_vm.max(size.vcpus.0 as usize);
        }
    }
}
