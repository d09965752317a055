//! A host's pools, planned from its guests and from the layout before.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::divide::{Claim, divide};
use super::party::{Parties, Party};
use super::pools::{Want, carve};
use super::{CpuSet, Enclave, Topology};
use crate::isolation::Owner;
use crate::size::{CpuLevel, Size};

/// An overfull host's parties are cut down in this many steps, until they fit.
const SQUEEZES: usize = 8;
/// Past this many owners, those with no guest here lose their seniority.
const LONGEST_MEMORY: usize = 64;

type Enclaves = BTreeMap<Owner, Enclave>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Guest {
    pub size: Size,
    pub enclave: Option<Enclave>,
    /// The CPUs that it may use, if it is not the agent's to move.
    pub fixed: Option<CpuSet>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = LayoutFit)]
pub enum Fit {
    /// Every level and every rule holds.
    #[default]
    Whole,
    /// The rules hold, but some pool has fewer CPUs than it should.
    Squeezed,
    /// Not all can be kept apart. Those whose rules came last are in the commons.
    Unseparated,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = CpuPool)]
pub struct Pool {
    pub enclave: Option<Enclave>,
    /// From the strictest. The dynamic pool has some only on a host that is squeezed.
    #[schema(value_type = Vec<f64>)]
    pub levels: Vec<CpuLevel>,
    pub dynamic: bool,
    pub vcpus: u64,
    pub cpus: CpuSet,
    /// Guests that Nova pinned may run on some of its CPUs too.
    pub crowded: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Layout {
    pub fit: Fit,
    /// No two share a CPU.
    pub pools: Vec<Pool>,
    /// Owners in the order that they first wanted an enclave. It outlasts their guests' reboots.
    #[serde(default)]
    pub seniority: Vec<Owner>,
}

impl Layout {
    /// Guests that Nova placed without asking may not fit. They get CPUs all the same.
    pub fn plan<'a>(
        topology: &Topology,
        guests: impl Iterator<Item = &'a Guest> + Clone,
        before: &Self,
    ) -> Self {
        let mut wanted = Enclaves::new();
        for enclave in guests.clone().filter_map(|guest| guest.enclave.as_ref()) {
            let known = wanted.entry(enclave.owner.clone()).or_insert_with(|| enclave.clone());
            known.units.extend(&enclave.units);
        }
        let mut layout = Self { seniority: before.seniority.clone(), ..Self::default() };
        if layout.seniority.len() > LONGEST_MEMORY {
            layout.seniority.retain(|owner| wanted.contains_key(owner));
        }
        layout.seniority.extend(wanted.keys().filter(|it| !before.seniority.contains(it)).cloned());

        let sum = |granted: &Enclaves| {
            let mut parties = Parties::default();
            for guest in guests.clone() {
                let home = guest.enclave.as_ref().and_then(|it| granted.get(&it.owner));
                parties.add(home, &guest.size, 1, guest.fixed);
            }
            parties.0
        };
        let mut parties = sum(&wanted);
        let regions = before.regions(topology, &parties).unwrap_or_else(|| {
            if !wanted.is_empty() {
                layout.fit = Fit::Unseparated;
            }
            // A new or a wider rule must not cost an older one what it has.
            let mut granted = Enclaves::new();
            let in_turn = || layout.seniority.iter().filter_map(|owner| wanted.get(owner));
            let standing = in_turn().map(|it| before.enclave_of(&it.owner).unwrap_or(it));
            for enclave in standing.chain(in_turn()) {
                let mut more = granted.clone();
                more.insert(enclave.owner.clone(), enclave.clone());
                if before.regions(topology, &sum(&more)).is_some() {
                    granted = more;
                }
            }
            parties = sum(&granted);
            before.regions(topology, &parties).unwrap_or_else(|| vec![topology.machine().shared])
        });
        let crowded = CpuSet::union(parties.iter().map(|party| party.fixed));
        for (party, region) in parties.iter().zip(regions) {
            layout.fill(topology, party, region, crowded, before);
        }
        layout
    }

    /// `None` for a guest that is left alone, or that the plan did not have.
    pub fn cpus_of(&self, guest: &Guest, vcpu: u32) -> Option<CpuSet> {
        let home = guest.enclave.as_ref().and_then(|it| self.enclave_of(&it.owner));
        let level = guest.size.level_of(vcpu);
        let serves = |pool: &&Pool| level.map_or(pool.dynamic, |it| pool.levels.contains(&it));
        let pool = self.pools_of(home).find(serves)?;
        guest.fixed.is_none().then_some(pool.cpus)
    }

    /// Emulator threads stay with the guest's weakest vCPU, where they take least from a promise.
    pub fn emulator_cpus_of(&self, guest: &Guest) -> Option<CpuSet> {
        self.cpus_of(guest, (0..guest.size.vcpus.0).max_by_key(|n| guest.size.level_of(*n))?)
    }

    fn enclave_of(&self, owner: &Owner) -> Option<&Enclave> {
        self.pools.iter().filter_map(|pool| pool.enclave.as_ref()).find(|it| it.owner == *owner)
    }

    fn pools_of<'a>(&'a self, home: Option<&'a Enclave>) -> impl Iterator<Item = &'a Pool> {
        let owner = home.map(|enclave| &enclave.owner);
        self.pools.iter().filter(move |pool| pool.enclave.as_ref().map(|it| &it.owner) == owner)
    }

    /// Each party's CPUs, as near as can be to those that it has in this layout.
    fn regions(&self, topology: &Topology, parties: &[Party]) -> Option<Vec<CpuSet>> {
        let claimed = self.pools.iter().filter(|pool| !pool.dynamic || pool.enclave.is_some());
        let mut busy = CpuSet::union(claimed.map(|pool| pool.cpus)) & topology.machine().shared;
        let mut choices = vec![Vec::new()];
        let enclaves = parties.iter().filter_map(|party| party.enclave.as_ref());
        choices.extend(enclaves.map(|enclave| self.choices(topology, enclave, &mut busy)));
        (0..=SQUEEZES).rev().find_map(|share| {
            let claims = parties.iter().zip(&choices).map(|(party, choices)| {
                let need = (party.need() * share / SQUEEZES).max(party.need().min(1));
                Claim { party, need, choices }
            });
            divide(topology.machine(), &claims.collect::<Vec<_>>())
        })
    }

    /// An enclave keeps its units and grows to the nearest. A new one starts far from what is busy.
    fn choices(&self, topology: &Topology, enclave: &Enclave, busy: &mut CpuSet) -> Vec<CpuSet> {
        let machine = topology.machine();
        let had = CpuSet::union(self.pools_of(Some(enclave)).map(|it| it.cpus)) & machine.shared;
        let others = *busy - had;
        let farthest = || machine.shared.iter().max_by_key(|cpu| topology.reach(*cpu, others));
        let anchor = if had.is_empty() { farthest().into_iter().collect() } else { had };
        *busy |= anchor;
        let mut units = machine.units(enclave.unit(machine)).to_vec();
        units.sort_by_cached_key(|unit| {
            let distance = unit.iter().next().map(|cpu| topology.reach(cpu, anchor));
            (Reverse(unit.meets(had)), (*unit & others).len(), distance)
        });
        units
    }

    /// Cuts one party's region into its pools.
    fn fill(&mut self, on: &Topology, party: &Party, region: CpuSet, crowded: CpuSet, old: &Self) {
        let (load, home) = (&party.load, party.enclave.as_ref());
        let mut vnodes = load.vnodes();
        let mut demoted = Vec::new();
        if party.need() > region.len() {
            if self.fit == Fit::Whole {
                self.fit = Fit::Squeezed;
            }
            // The loosest pools join the dynamic one, until that can carry the largest VM.
            while vnodes.iter().map(|it| it.cores as usize).sum::<usize>() + party.largest_vm
                > region.len()
                && let Some(vnode) = vnodes.pop()
            {
                demoted = [vnode.pools, &demoted[..]].concat();
            }
        }
        let wants = vnodes.iter().map(|vnode| {
            let is_heir = |old: &&Pool| vnode.pools.iter().any(|it| old.levels.contains(&it.level));
            let had = CpuSet::union(old.pools_of(home).filter(is_heir).map(|pool| pool.cpus));
            Want { cpus: vnode.cores as usize, had }
        });
        let carved = carve(on, region, crowded, wants.collect());
        let left = region - CpuSet::union(carved.iter().copied());
        let levelled = vnodes.iter().zip(carved).map(|(vnode, cpus)| (vnode.pools, cpus, false));
        for (pools, cpus, dynamic) in levelled.chain([(&demoted[..], left, true)]) {
            let level_less = if dynamic { load.dynamic_vcpus } else { 0 };
            self.pools.extend((!cpus.is_empty()).then(|| Pool {
                enclave: party.enclave.clone(),
                levels: pools.iter().map(|pool| pool.level).collect(),
                dynamic,
                vcpus: level_less + pools.iter().map(|pool| pool.vcpus).sum::<u64>(),
                cpus,
                crowded: cpus.meets(crowded),
            }));
        }
    }
}
