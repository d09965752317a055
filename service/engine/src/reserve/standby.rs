//! Chooses the hosts that keep a reserve.
//!
//! If their free room adds up to the most hardware that one loss can take, the others can be sold
//! to the full. Losing a host on standby is no worse: it carries only what it does not have free.

use std::collections::{BTreeMap, BinaryHeap};

use super::{Loss, Scope, scopes};
use crate::fleet::brief::Brief;
use crate::fleet::{Fleet, HostState, prefetch};
use crate::isolation::Depth;
use crate::isolation::tenancy::Tenancy;

/// What is added for the gaps that they leave, when one host's VMs must be split among several.
const SPLIT_MARGIN: f64 = 0.05;

/// Hosts, cores, MiB and dynamic vCPUs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Hardware([f64; 4]);

impl Hardware {
    /// What it takes to replace the host. An oversold host's VMs cost more where they are new, and
    /// its free room, which the standby may have counted on, is lost with them.
    pub fn lost_with(host: &HostState) -> Self {
        let (capacity, load) = (&host.capacity, host.expected());
        let (physical, elsewhere) = (capacity.physical, capacity.cores_elsewhere(load));
        let is_oversold = elsewhere > physical.cores + 1e-6;
        let margin = if is_oversold { 1.0 + SPLIT_MARGIN } else { 1.0 };
        let free = if capacity.forecast_binds() { 1.0 - capacity.share_taken(load) } else { 0.0 };
        let [_, free_cores, _, free_vcpus] = Self::free_on(host, free).0;
        let cores = physical.cores.max(elsewhere * margin + free_cores);
        Self([1.0, cores, physical.ram_mib, load.dynamic_vcpus as f64 * margin + free_vcpus])
    }

    fn free_on(host: &HostState, share: f64) -> Self {
        let physical = host.capacity.physical;
        let vcpus = host.capacity.newcomer_vcpus();
        Self([1.0, physical.cores * share, physical.ram_mib * share, vcpus * share])
    }

    fn with(self, other: Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self(std::array::from_fn(|n| combine(self.0[n], other.0[n])))
    }

    fn plus(self, other: Self) -> Self {
        self.with(other, |a, b| a + b)
    }

    fn covers(self, need: Self) -> bool {
        self.0.iter().zip(need.0).all(|(have, need)| have + 1e-6 >= need)
    }
}

/// What keeps one part of a scope's reserve.
#[derive(Default)]
pub(super) struct Standby {
    pub hosts: Vec<usize>,
    pub is_enough: bool,
    /// A project that has a whole domain could only go to another empty one.
    pub needs_empty_domain: bool,
}

/// One fleet, with the racks and zones that a rule keeps for some projects only.
pub(super) struct Survey<'a> {
    pub fleet: &'a Fleet,
    exclusive: Vec<bool>,
}

impl<'a> Survey<'a> {
    pub fn of(fleet: &'a Fleet) -> Self {
        let exclusive = |domain: &Tenancy| domain.is_exclusive(&fleet.tenants);
        Self { fleet, exclusive: fleet.index.domains.iter().map(exclusive).collect() }
    }

    fn host(&self, at: usize) -> &'a HostState {
        &self.fleet.hosts()[at]
    }

    fn brief(&self, at: usize) -> &'a Brief {
        &self.fleet.index.briefs[at]
    }

    /// From the widest.
    fn domains(&self, at: usize) -> impl Iterator<Item = (usize, &'a Tenancy)> + use<'a> {
        let all = &self.fleet.index.domains;
        self.brief(at).domains.iter().map(move |domain| (*domain as usize, &all[*domain as usize]))
    }

    pub fn domain_at(&self, at: usize, depth: Depth) -> Option<(usize, &'a Tenancy)> {
        self.domains(at).find(|(_, domain)| domain.depth == depth)
    }

    /// A host that names no rack is lost by itself. Its number follows those of the racks.
    pub fn lost_together(&self, at: usize, depth: Depth) -> usize {
        self.domain_at(at, depth).map_or(self.exclusive.len() + at, |(domain, _)| domain)
    }

    fn depth_of(&self, loss: Loss) -> Depth {
        match loss {
            Loss::Hosts(_) => self.fleet.policy().hierarchy.host(),
            Loss::Domain(depth) => depth,
        }
    }

    /// The widest exclusive domain that the host is in, among those whose depth is `wanted`.
    fn exclusive_domain(&self, at: usize, wanted: impl Fn(Depth) -> bool) -> Option<usize> {
        let mut domains = self.domains(at);
        domains.find(|(ix, domain)| self.exclusive[*ix] && wanted(domain.depth)).map(|(ix, _)| ix)
    }

    /// Whether a rule keeps the host from the other projects of its part.
    pub fn is_taken(&self, at: usize, loss: Loss) -> bool {
        let lost = self.depth_of(loss);
        self.host(at).tenancy.is_exclusive(&self.fleet.tenants)
            || self.exclusive_domain(at, |depth| depth >= lost).is_some()
    }

    /// No project with a rule may use the open pool, and an outage lets boots into it unasked.
    pub fn can_stand_by(&self, at: usize, loss: Loss) -> bool {
        !self.host(at).is_open() && !self.is_taken(at, loss)
    }

    /// A project with a rack of its own cannot use the others' standby, nor they its. So each such
    /// domain that is wider than the loss is a part that keeps its own, and the rest is one more.
    pub fn parts(&self, scope: &Scope) -> Vec<Vec<usize>> {
        if !self.exclusive.contains(&true) {
            return vec![scope.hosts.clone()];
        }
        let lost = self.depth_of(scope.loss);
        let mut parts: BTreeMap<Option<usize>, Vec<usize>> = BTreeMap::new();
        for &at in &scope.hosts {
            parts.entry(self.exclusive_domain(at, |depth| depth < lost)).or_default().push(at);
        }
        parts.into_values().collect()
    }

    /// `None` if one loss could take the whole part.
    fn need(&self, part: &[usize], loss: Loss) -> Option<Hardware> {
        let lost = |at: &usize| self.brief(*at).stake;
        let need = match loss {
            Loss::Hosts(count) if count >= part.len() => return None,
            Loss::Hosts(count) => {
                let mut each: Vec<Hardware> = part.iter().map(lost).collect();
                Hardware(std::array::from_fn(|n| {
                    let largest =
                        each.select_nth_unstable_by(count, |a, b| b.0[n].total_cmp(&a.0[n]));
                    largest.0.iter().map(|host| host.0[n]).sum()
                }))
            }
            Loss::Domain(depth) => {
                let mut domains = vec![Hardware::default(); self.exclusive.len()];
                let mut most = Hardware::default();
                for at in part {
                    most = most.with(lost(at), f64::max);
                    for (ix, _) in self.domains(*at).filter(|(_, domain)| domain.depth == depth) {
                        domains[ix] = domains[ix].plus(lost(at));
                    }
                }
                domains.into_iter().fold(most, |most, domain| most.with(domain, f64::max))
            }
        };
        (need.0[0] < part.len() as f64).then_some(need)
    }

    /// `None` if the part is too small for any standby to help. Of hosts that would serve equally
    /// well, those that are not `wanted` are taken. `newcomer` is the depth of an arriving
    /// project's widest exclusive rule.
    pub fn standby(
        &self,
        part: &[usize],
        loss: Loss,
        newcomer: Option<Depth>,
        wanted: impl Fn(usize) -> bool,
    ) -> Option<Standby> {
        let (need, lost) = (self.need(part, loss)?, self.depth_of(loss));
        let host_depth = self.fleet.policy().hierarchy.host();
        let needs_empty_domain = newcomer.is_some_and(|depth| (lost..host_depth).contains(&depth))
            || self.exclusive.contains(&true)
                && part.iter().any(|at| self.exclusive_domain(*at, |d| d >= lost).is_some());
        let spoils_a_domain = |at: usize| {
            let is_prized = |depth| self.fleet.tenants.any_rule_at(depth);
            self.domains(at).any(|(_, domain)| domain.is_empty() && is_prized(domain.depth))
        };
        let rank = |at: usize, share: f64| {
            let (place, together) = match self.domain_at(at, lost).filter(|_| needs_empty_domain) {
                Some((ix, domain)) if domain.is_empty() => (true, ix),
                _ => (!needs_empty_domain && !spoils_a_domain(at), 0),
            };
            let [_, cores, ram_mib, _] = Hardware::free_on(self.host(at), share).0;
            (place, together, ram_mib as u32, cores as u32, !wanted(at), at)
        };

        let (mut standby, mut have) =
            (Standby { needs_empty_domain, ..Standby::default() }, Hardware::default());
        for empty in [true, false] {
            let free = |at: usize| {
                let host = self.host(at);
                if empty { 1.0 } else { 1.0 - host.capacity.share_taken(host.worst()) }
            };
            let alike = part.iter().copied().filter(|at| self.brief(*at).is_empty == empty);
            let alike: Vec<usize> = alike.collect();
            let usable = prefetch::in_turn(self.fleet.hosts(), &alike)
                .filter(|at| self.can_stand_by(*at, loss));
            let mut best: BinaryHeap<_> = usable.map(|at| rank(at, free(at))).collect();
            while let Some((.., at)) = best.pop() {
                standby.hosts.push(at);
                have = have.plus(Hardware::free_on(self.host(at), free(at)));
                if have.covers(need) {
                    return Some(Standby { is_enough: true, ..standby });
                }
            }
        }
        Some(standby)
    }

    /// Whether a project that has lost a whole domain would find no other.
    pub fn lacks_empty_domain(&self, standby: &Standby, loss: Loss) -> bool {
        let domain = |at: &usize| self.domain_at(*at, self.depth_of(loss));
        standby.needs_empty_domain
            && !standby.hosts.iter().filter_map(domain).any(|(_, domain)| domain.is_empty())
    }

    /// The hosts that are closed to a project that takes their whole domain at `depth` for itself.
    /// It would take the others' standby with it, and would need its own.
    fn spent_by_taking(
        &self,
        part: &[usize],
        loss: Loss,
        depth: Depth,
        standby: &Standby,
    ) -> Vec<usize> {
        let mut domains: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for &at in part {
            if let Some((ix, _)) = self.domain_at(at, depth).filter(|(ix, _)| !self.exclusive[*ix])
            {
                domains.entry(ix).or_default().push(at);
            }
        }
        let has_nowhere_to_go = self.lacks_empty_domain(standby, loss);
        let mut spent = Vec::new();
        for hosts in domains.into_values().filter(|hosts| hosts.len() < part.len()) {
            let is_wider = depth < self.depth_of(loss);
            let own = is_wider.then(|| self.standby(&hosts, loss, None, |_| false)).flatten();
            let is_empty = |at: &usize| self.host(*at).tenancy.is_empty();
            let is_spent = has_nowhere_to_go
                || standby.hosts.iter().any(|at| hosts.binary_search(at).is_ok())
                || own.as_ref().is_some_and(|it| !it.is_enough || !it.hosts.iter().all(is_empty));
            spent.extend(if is_spent { hosts } else { own.unwrap_or_default().hosts });
        }
        spent
    }
}

/// For each host of the fleet, whether a newcomer there would spend a reserve.
pub(crate) fn closed_hosts(
    fleet: &Fleet,
    newcomer: Option<Depth>,
    wanted: impl Fn(usize) -> bool,
) -> Vec<bool> {
    let survey = Survey::of(fleet);
    let mut closed = vec![false; fleet.hosts().len()];
    for scope in scopes(fleet).iter().filter(|scope| scope.hosts.iter().any(|at| wanted(*at))) {
        for part in survey.parts(scope) {
            let Some(standby) = survey.standby(&part, scope.loss, newcomer, &wanted) else {
                continue;
            };
            standby.hosts.iter().for_each(|at| closed[*at] = true);
            if let Some(depth) = newcomer {
                let spent = survey.spent_by_taking(&part, scope.loss, depth, &standby);
                spent.into_iter().for_each(|at| closed[at] = true);
            }
        }
    }
    closed
}
