//! Shares a machine's sockets, NUMA nodes and cores out among parties.
//!
//! The search is complete, so its verdict does not depend on the order of the choices, and what
//! fits still fits when any VM has left. That lets the service and the agent agree without
//! sharing a layout. Sockets and nodes are few and mostly alike, and are tried with backtracking.
//! Cores are dealt greedily, which is exact if they have up to two threads or all the same number.

use super::party::Party;
use super::{CpuSet, Machine, Unit};

/// Reached only on machines with many NUMA nodes that all differ.
const MOST_STEPS: u32 = 10_000;

pub(super) struct Claim<'a> {
    pub party: &'a Party,
    /// Shared CPUs.
    pub need: usize,
    /// Every unit of its kind, the most wanted first.
    pub choices: &'a [CpuSet],
}

impl Claim<'_> {
    fn unit(&self, machine: &Machine) -> Unit {
        self.party.enclave.as_ref().map_or(Unit::Core, |enclave| enclave.unit(machine))
    }
}

/// The shared CPUs of each claim. The first claim is the commons, which gets all that is left.
pub(super) fn divide(machine: &Machine, claims: &[Claim]) -> Option<Vec<CpuSet>> {
    let mut owned = Vec::new();
    for claim in claims {
        let units = machine.widen(claim.party.fixed, claim.unit(machine));
        if owned.iter().any(|other| units.meets(*other)) {
            return None;
        }
        owned.push(units);
    }
    let (mut wide, by_core): (Vec<usize>, _) =
        (1..claims.len()).partition(|at| claims[*at].unit(machine) != Unit::Core);
    wide.sort_by_key(|at| claims[*at].choices.len());
    let mut search = Search { machine, claims, wide, by_core, owned, steps: 0 };
    let mut regions = search.deal_wide(0, 0)?;
    regions[0] = machine.shared - CpuSet::union(regions[1..].iter().copied());
    Some(regions.into_iter().map(|region| region & machine.shared).collect())
}

struct Search<'a> {
    machine: &'a Machine,
    claims: &'a [Claim<'a>],
    /// The claims for sockets and nodes, from the widest unit.
    wide: Vec<usize>,
    by_core: Vec<usize>,
    owned: Vec<CpuSet>,
    steps: u32,
}

impl Search<'_> {
    fn short(&self, at: usize, owned: &[CpuSet]) -> usize {
        self.claims[at].need.saturating_sub((owned[at] & self.machine.shared).len())
    }

    fn leaves_enough(&self, owned: &[CpuSet]) -> bool {
        let free = self.machine.shared - CpuSet::union(owned.iter().copied());
        (0..owned.len()).map(|at| self.short(at, owned)).sum::<usize>() <= free.len()
    }

    /// Gives the `nth` wide claim units from its choice `from` on, then goes on to the others.
    fn deal_wide(&mut self, nth: usize, from: usize) -> Option<Vec<CpuSet>> {
        self.steps += 1;
        if self.steps > MOST_STEPS || !self.leaves_enough(&self.owned) {
            return None;
        }
        let Some(&at) = self.wide.get(nth) else { return self.deal_cores() };
        if self.short(at, &self.owned) == 0 {
            return if self.has_a_spare(at) { None } else { self.deal_wide(nth + 1, 0) };
        }
        let (before, taken) = (self.owned[at], CpuSet::union(self.owned.iter().copied()));
        let mut failed = Vec::new();
        for (choice, &unit) in self.claims[at].choices.iter().enumerate().skip(from) {
            let open = unit.meets(self.machine.shared) && !unit.meets(taken);
            if !open || (!failed.is_empty() && failed.contains(&self.shape(unit))) {
                continue;
            }
            self.owned[at] = before | unit;
            if let Some(regions) = self.deal_wide(nth, choice + 1) {
                return Some(regions);
            }
            self.owned[at] = before;
            failed.push(self.shape(unit));
        }
        None
    }

    /// A small unit that was taken first may not be needed once a large one is.
    fn has_a_spare(&self, at: usize) -> bool {
        let (claim, owned) = (&self.claims[at], self.owned[at]);
        let is_spare = |unit: &CpuSet| {
            owned.meets(*unit)
                && !claim.party.fixed.meets(*unit)
                && ((owned - *unit) & self.machine.shared).len() >= claim.need
        };
        claim.choices.iter().any(is_spare)
    }

    /// Two free units of one shape can stand in for each other.
    fn shape(&self, unit: CpuSet) -> Vec<(usize, usize)> {
        let Machine { shared, sockets, nodes, cores } = self.machine;
        let finer = if nodes.len() > sockets.len() { nodes } else { sockets };
        let parts = finer.iter().map(|part| *part & unit & *shared).filter(|it| !it.is_empty());
        let mut shape: Vec<_> = parts
            .map(|part| (part.len(), cores.iter().filter(|core| core.meets(part)).count()))
            .collect();
        shape.sort_unstable();
        shape
    }

    fn deal_cores(&self) -> Option<Vec<CpuSet>> {
        let mut owned = self.owned.clone();
        for &at in &self.by_core {
            let taken = CpuSet::union(owned.iter().copied());
            let free = self.claims[at].choices.iter().filter(|core| !core.meets(taken));
            let sized = free.map(|core| ((*core & self.machine.shared).len(), core));
            let mut free: Vec<_> = sized.filter(|(threads, _)| *threads > 0).collect();
            // Large cores first, so that the small ones are left to make up odd numbers.
            free.sort_by_key(|(threads, _)| std::cmp::Reverse(*threads));
            let (mut short, mut too_large) = (self.short(at, &owned), None);
            for (threads, core) in free {
                if threads <= short {
                    owned[at] |= *core;
                    short -= threads;
                } else if too_large.is_none_or(|(least, _)| threads < least) {
                    too_large = Some((threads, core));
                }
            }
            if short > 0 {
                owned[at] |= *too_large?.1;
            }
        }
        self.leaves_enough(&owned).then_some(owned)
    }
}
