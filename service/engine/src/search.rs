//! The order in which lawful hosts are found: the seven heuristics of the isolation placement
//! paper (section 3.2), as settings of one walk of the hierarchy, and the six strategies of
//! `allocation`.

use std::cmp::Ordering;
use std::ops::{ControlFlow, Range};

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::allocation::{self, ClusterRule, HostRule};
use crate::decide::round::{Round, Verdicts};
use crate::fleet::index::Spot;
use crate::fleet::prefetch;
use crate::fleet::tree::{NodeIx, Tree};
use crate::score::Candidate;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Search {
    /// First fit, in the order of the hierarchy and then of names.
    Ff,
    /// First fit, in an order drawn from the decision's seed.
    Ffs,
    /// The best score of all hosts, with no pruning.
    Bf,
    /// The fullest branch at each level, then its best host.
    Habf,
    /// As `HABF`, from the level of the project's widest rule down. Above it, every branch.
    Habfp,
    /// The best score of all hosts, skipping the branches that have no room.
    #[default]
    Habfl,
    /// Every branch with room, listed branch by branch from the fullest.
    Habfls,
    /// A random cluster, then a random host. A cluster is a domain at the widest level.
    #[serde(rename = "RAND-RAND")]
    RandRand,
    /// The next cluster in turn, then a random host.
    #[serde(rename = "RR-RAND")]
    RrRand,
    /// The least full cluster, then a random host.
    #[serde(rename = "LFF-RAND")]
    LffRand,
    /// A random cluster, then the host with the most free cores.
    #[serde(rename = "RAND-MCF")]
    RandMcf,
    /// The next cluster in turn, then the host with the most free cores.
    #[serde(rename = "RR-MCF")]
    RrMcf,
    /// The least full cluster, then the host with the most free cores.
    #[serde(rename = "LFF-MCF")]
    LffMcf,
}

impl Search {
    pub const ALLOCATIONS: [Self; 6] =
        [Self::RandRand, Self::RrRand, Self::LffRand, Self::RandMcf, Self::RrMcf, Self::LffMcf];

    fn allocation(self) -> Option<(ClusterRule, HostRule)> {
        Some(match self {
            Self::RandRand => (ClusterRule::Random, HostRule::Random),
            Self::RrRand => (ClusterRule::RoundRobin, HostRule::Random),
            Self::LffRand => (ClusterRule::LeastFull, HostRule::Random),
            Self::RandMcf => (ClusterRule::Random, HostRule::MostCores),
            Self::RrMcf => (ClusterRule::RoundRobin, HostRule::MostCores),
            Self::LffMcf => (ClusterRule::LeastFull, HostRule::MostCores),
            _ => return None,
        })
    }

    /// Whether a request's seed must count the VMs that came before it.
    pub fn takes_turns(self) -> bool {
        matches!(self.allocation(), Some((ClusterRule::RoundRobin, _)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    Fixed,
    Shuffled,
    Scored,
    Allocated((ClusterRule, HostRule)),
}

/// How a [`Search`] walks.
struct Walk {
    /// Skips branches whose largest free block is too small (betterFit).
    prunes: bool,
    /// The level from which branches are taken fullest first. `None` compares all hosts at once.
    sorts_from: Option<usize>,
    hosts: Order,
    stops_early: bool,
}

impl Walk {
    fn of(round: &Round) -> Self {
        let flat = |prunes, hosts| Self {
            prunes,
            sorts_from: None,
            hosts,
            stops_early: hosts != Order::Scored,
        };
        let sorted = |from, stops_early| Self {
            prunes: true,
            sorts_from: Some(from),
            hosts: Order::Scored,
            stops_early,
        };
        let policy = round.fleet.policy();
        match policy.search {
            Search::Ff => flat(false, Order::Fixed),
            Search::Ffs => flat(false, Order::Shuffled),
            Search::Bf => flat(false, Order::Scored),
            Search::Habfl => flat(true, Order::Scored),
            Search::Habf => sorted(1, true),
            Search::Habfls => sorted(1, false),
            Search::Habfp => match round.widest_rule() {
                Some(depth) if depth < policy.hierarchy.host() => sorted(depth.0 + 1, true),
                _ => flat(true, Order::Scored),
            },
            other => flat(false, other.allocation().map_or(Order::Fixed, Order::Allocated)),
        }
    }
}

/// A lawful host's standing. Greater is better.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rank {
    pub at: usize,
    /// The preference terms, which every search honours, and the packing terms too where all
    /// hosts are compared at once.
    merit: f64,
    counts_packing: bool,
    /// How many hosts the walk found before it.
    found: usize,
}

impl Rank {
    /// Its standing once `count` of the request's VMs are on it.
    pub fn after(self, round: &Round, count: u32) -> Self {
        let (scorer, candidate) = (round.scorer(self.at), Candidate::new(round, self.at, count));
        let packing = if self.counts_packing { scorer.packing(&candidate) } else { 0.0 };
        // The allocation strategies spread, so a host that has had its turn goes to the back.
        let spreads = round.fleet.policy().search.allocation().is_some();
        let found = self.found + if spreads { round.fleet.hosts().len() } else { 0 };
        Self { merit: scorer.preference(&candidate) + packing, found, ..self }
    }
}

impl Ord for Rank {
    fn cmp(&self, other: &Self) -> Ordering {
        let merit = self.merit.partial_cmp(&other.merit).unwrap_or(Ordering::Equal);
        merit.then(other.found.cmp(&self.found))
    }
}

impl PartialOrd for Rank {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Rank {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Rank {}

/// Every lawful host, best first.
pub(crate) fn all(round: &Round, lawful: impl Fn(usize) -> bool) -> Vec<Rank> {
    let mut walker = Walker::new(round, lawful, None);
    let _ = walker.branch(Tree::ROOT);
    // As whole numbers they sort several times faster. `found` is also the place in `kept`.
    let key = |rank: &Rank| u128::from(!in_order(rank.merit)) << 64 | rank.found as u128;
    let mut keys: Vec<u128> = walker.kept.iter().map(key).collect();
    keys.sort_unstable();
    keys.into_iter().map(|key| walker.kept[key as u64 as usize]).collect()
}

/// Bits that compare as the number does.
fn in_order(number: f64) -> u64 {
    // Adding zero turns -0 into 0.
    let bits = (number + 0.0).to_bits();
    if bits >> 63 == 0 { bits | 1 << 63 } else { !bits }
}

/// The first of [`all`], for a request with no earlier rounds.
pub(crate) fn best(round: &Round) -> Option<Rank> {
    let verdicts = round.verdicts();
    let mut walker = Walker::new(round, |at| round.admits(at, &verdicts), Some(&verdicts));
    let _ = walker.branch(Tree::ROOT);
    walker.kept.pop()
}

struct Walker<'a, L> {
    round: &'a Round<'a>,
    tree: &'a Tree,
    walk: Walk,
    lawful: L,
    /// Set when only the best host is wanted. `kept` then has each that was the best so far.
    verdicts: Option<&'a Verdicts<'a>>,
    skips_twins: bool,
    /// With no rules, a host with room is nearly always lawful, so only a new best is checked.
    judges_last: bool,
    /// Steering rules most hosts out before they are scored.
    bounds_first: bool,
    kept: Vec<Rank>,
}

impl<'a, L: Fn(usize) -> bool> Walker<'a, L> {
    fn new(round: &'a Round<'a>, lawful: L, verdicts: Option<&'a Verdicts<'a>>) -> Self {
        let (tree, walk) = (&round.fleet.index.tree, Walk::of(round));
        let is_steered = round.steering.reads_labels() || round.fleet.scorers.base.is_keyed;
        // Steering, Nova's list, its facts and the policy's overrides can tell twins apart.
        let skips_twins = walk.prunes
            && !is_steered
            && verdicts.is_some()
            && round.offered.is_none()
            && round.request.facts.is_none()
            && round.fleet.policy().overrides.is_empty();
        let judges_last =
            skips_twins && walk.sorts_from.is_none() && round.fleet.tenants.rules.is_empty();
        let bounds_first = (is_steered || round.steering.has_lane())
            && verdicts.is_some()
            && walk.hosts == Order::Scored
            && walk.sorts_from.is_none();
        let kept = Vec::new();
        Self { round, tree, walk, lawful, verdicts, skips_twins, judges_last, bounds_first, kept }
    }

    /// A branch with no lawful host yields nothing, and the walk backs up to the next best.
    fn branch(&mut self, ix: NodeIx) -> ControlFlow<()> {
        let levels = self.tree[ix].levels.unwrap_or(usize::MAX);
        let lowest = self.round.fleet.policy().hierarchy.host().0;
        let Some(from) = self.walk.sorts_from.filter(|_| levels < lowest) else {
            return self.hosts_of(ix);
        };
        let mut branches = Vec::new();
        self.gather(ix, from.max(levels + 1), &mut branches);
        branches.sort_by(|a, b| self.appeal(*b).total_cmp(&self.appeal(*a)));
        branches.into_iter().try_for_each(|branch| self.branch(branch))
    }

    fn may_fit(&self, ix: NodeIx) -> bool {
        let has_room = || self.tree[ix].room(self.skips_twins).covers(self.round.need);
        !self.walk.prunes || (has_room() && !self.is_closed(ix))
    }

    /// Whether a rule closes the rack or zone that every host of the branch names.
    fn is_closed(&self, ix: NodeIx) -> bool {
        let (node, index) = (&self.tree[ix], &self.round.fleet.index);
        let (Some(verdicts), Some(levels @ 1..)) = (self.verdicts, node.levels) else {
            return false;
        };
        let mut named = index.hosts[node.hosts.start].domains.iter().map(|domain| *domain as usize);
        let domain = named.find(|domain| index.domains[*domain].depth.0 + 1 == levels);
        domain.is_some_and(|domain| self.round.is_closed(domain, verdicts))
    }

    fn gather(&self, ix: NodeIx, levels: usize, into: &mut Vec<NodeIx>) {
        for child in self.tree[ix].children.iter().filter(|child| self.may_fit(**child)) {
            if self.tree[*child].levels == Some(levels) {
                into.push(*child);
            } else {
                self.gather(*child, levels, into);
            }
        }
    }

    /// The paper's sortBestFitAppsAffinity: branches that have the application, then the fullest.
    fn appeal(&self, ix: NodeIx) -> f64 {
        let footprint =
            self.round.footprint.filter(|_| self.round.fleet.scorers.base.wants_affinity());
        let at_home = footprint.is_some_and(|spots| spots.contains_key(&Spot::Node(ix)));
        self.tree[ix].fill + if at_home { 2.0 } else { 0.0 }
    }

    fn hosts_of(&mut self, ix: NodeIx) -> ControlFlow<()> {
        let round = self.round;
        if let Order::Allocated(rules) = self.walk.hosts {
            return allocation::order(round, rules).try_for_each(|at| self.try_host(at));
        }
        let in_walk_order = self.walk.hosts == Order::Fixed || self.walk.sorts_from.is_none();
        if in_walk_order && self.walk.hosts != Order::Shuffled {
            return self.each_offered(ix, &mut |walker, at| walker.try_host(at));
        }
        let mut hosts = Vec::new();
        let _ = self.each_offered(ix, &mut |_, at| {
            hosts.push(at);
            ControlFlow::Continue(())
        });
        if self.walk.hosts == Order::Shuffled {
            hosts.shuffle(&mut Pcg64Mcg::seed_from_u64(round.request.seed));
            return hosts.into_iter().try_for_each(|at| self.try_host(at));
        }
        let packing =
            |at| round.scorer(at).packing(&Candidate::new(round, at, round.placed_on(at)));
        let lawful = hosts.into_iter().filter(|at| (self.lawful)(*at));
        let mut scored: Vec<(f64, usize)> = lawful.map(|at| (packing(at), at)).collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        scored.into_iter().try_for_each(|(_, at)| self.yield_host(at))
    }

    fn each_offered(
        &mut self,
        ix: NodeIx,
        each: &mut impl FnMut(&mut Self, usize) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let (node, round) = (&self.tree[ix], self.round);
        if !self.may_fit(ix) {
            return ControlFlow::Continue(());
        }
        let (rooms, need) = (self.tree.rooms(self.skips_twins), round.need);
        if let Some(offered) = &round.offered {
            return prefetch::in_turn(round.fleet.hosts(), within(offered, &node.hosts))
                .try_for_each(|at| each(self, at));
        }
        if node.children.is_empty() || !self.walk.prunes {
            let hosts = node.hosts.clone().zip(&rooms[node.hosts.clone()]);
            let mut roomy = hosts.filter(|(_, room)| room.covers(need));
            return roomy.try_for_each(|(at, _)| each(self, at));
        }
        node.children.iter().try_for_each(|child| self.each_offered(*child, each))
    }

    fn try_host(&mut self, at: usize) -> ControlFlow<()> {
        if let Some(best) = self.kept.last().filter(|_| self.bounds_first)
            && self.round.scorer(at).falls_short(self.round, at, best.merit)
        {
            return ControlFlow::Continue(());
        }
        let worth_scoring = self.judges_last || (self.lawful)(at);
        if worth_scoring { self.yield_host(at) } else { ControlFlow::Continue(()) }
    }

    fn yield_host(&mut self, at: usize) -> ControlFlow<()> {
        let counts_packing = self.walk.hosts == Order::Scored && self.walk.sorts_from.is_none();
        let scorer = self.round.scorer(at);
        let candidate = Candidate::new(self.round, at, self.round.placed_on(at));
        let best = self.verdicts.and(self.kept.last()).map_or(f64::NEG_INFINITY, |best| best.merit);
        // Preferences only subtract, so a host that packs no better cannot win.
        let packing = if counts_packing { scorer.packing(&candidate) } else { 0.0 };
        if packing > best && (!self.judges_last || (self.lawful)(at)) {
            let merit = scorer.preference(&candidate) + packing;
            if merit > best {
                self.kept.push(Rank { at, merit, counts_packing, found: self.kept.len() });
            }
            if self.verdicts.is_some() && self.walk.stops_early && merit >= 0.0 {
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    }
}

fn within<'a>(sorted: &'a [usize], range: &Range<usize>) -> &'a [usize] {
    let from = |bound: usize| sorted.partition_point(|at| *at < bound);
    &sorted[from(range.start)..from(range.end)]
}
