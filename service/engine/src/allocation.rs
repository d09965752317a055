//! The six allocation strategies of Zhuang et al. (IEEE CLOUD 2013, III-A-2): one rule picks a
//! cluster and another a host in it. A cluster is a domain at the hierarchy's widest level.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::decide::round::Round;
use crate::fleet::tree::{NodeIx, Tree};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClusterRule {
    Random,
    /// The request's seed is the cursor.
    RoundRobin,
    LeastFull,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HostRule {
    Random,
    MostCores,
}

/// The hosts with room, in the strategy's order. Clusters take turns, so that the VMs of a
/// multi-create do too, except that the least full gives all its hosts first.
pub(crate) fn order(
    round: &Round,
    (rule, hosts): (ClusterRule, HostRule),
) -> impl Iterator<Item = usize> {
    let tree = &round.fleet.index.tree;
    let named = round.fleet.policy().hierarchy.host().0 > 0;
    let mut clusters = if named { tree[Tree::ROOT].children.clone() } else { vec![Tree::ROOT] };
    let mut random = Pcg64Mcg::seed_from_u64(round.request.seed);
    match rule {
        ClusterRule::Random => clusters.shuffle(&mut random),
        ClusterRule::RoundRobin => {
            let turn = round.request.seed.checked_rem(clusters.len() as u64).unwrap_or(0);
            clusters.rotate_left(turn as usize);
        }
        ClusterRule::LeastFull => clusters.sort_by(|a, b| tree[*a].fill.total_cmp(&tree[*b].fill)),
    }
    let mut queue = |cluster: NodeIx| -> BinaryHeap<_> {
        let is_offered = |at: &usize| {
            tree.rooms(false)[*at].covers(round.need)
                && round.offered.as_ref().is_none_or(|offered| offered.binary_search(at).is_ok())
        };
        let mut appeal = |at: usize| match hosts {
            HostRule::Random => random.random::<i64>(),
            HostRule::MostCores => {
                let capacity = &round.host(at).capacity;
                let used = capacity.usage(round.expected_load(at)).cores;
                ((capacity.physical.cores - used) * 1000.0) as i64
            }
        };
        let offered = tree[cluster].hosts.clone().filter(is_offered);
        offered.map(|at| (appeal(at), Reverse(at))).collect()
    };
    let mut queues: VecDeque<_> = clusters.into_iter().map(&mut queue).collect();
    std::iter::from_fn(move || {
        loop {
            let Some((_, Reverse(at))) = queues.front_mut()?.pop() else {
                queues.pop_front();
                continue;
            };
            queues.rotate_left(usize::from(rule != ClusterRule::LeastFull));
            return Some(at);
        }
    })
}
