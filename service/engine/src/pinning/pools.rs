//! Chooses the CPUs of level pools (thesis, 6.3.1).

use std::cmp::Reverse;

use super::{CpuSet, Topology};

pub(super) struct Want {
    pub cpus: usize,
    /// What it had in the last layout. Keeping those spares its guests a cold cache.
    pub had: CpuSet,
}

/// Disjoint sets from `region`, which must be large enough. They avoid `crowded` if they can.
pub(super) fn carve(
    topology: &Topology,
    region: CpuSet,
    crowded: CpuSet,
    mut wants: Vec<Want>,
) -> Vec<CpuSet> {
    // One pool's move can free the other half of another's core. That is settled now, since the
    // next plan would otherwise move guests again.
    for _ in 0..=wants.len() {
        let pools = resize(topology, region, crowded, &wants);
        if wants.iter().map(|want| &want.had).eq(&pools) {
            break;
        }
        wants.iter_mut().zip(pools).for_each(|(want, pool)| want.had = pool);
    }
    wants.iter().map(|want| want.had).collect()
}

fn resize(topology: &Topology, region: CpuSet, crowded: CpuSet, wants: &[Want]) -> Vec<CpuSet> {
    let mut free = region;
    let mut pools = Vec::new();
    for want in wants {
        let kept = keep(topology, (want.had & free) - crowded, want.cpus);
        free = free - kept;
        pools.push(kept);
    }
    for (pool, want) in pools.iter_mut().zip(wants) {
        while pool.len() < want.cpus {
            let others = region - free - *pool;
            // From the most pressing: whole cores, no guest of Nova's, and no needless move.
            let penalty = |cpu: usize| {
                let core = topology.siblings(cpu);
                (!core.meets(*pool), crowded.contains(cpu), core.meets(others))
            };
            let least = free.iter().map(penalty).min();
            let best = free.iter().filter(|cpu| Some(penalty(*cpu)) == least);
            let is_new = |cpu| !want.had.contains(cpu);
            let next = if pool.is_empty() {
                best.min_by_key(|cpu| (is_new(*cpu), Reverse(topology.reach(*cpu, others))))
            } else {
                best.min_by_key(|cpu| (is_new(*cpu), topology.reach(*cpu, *pool)))
            };
            let Some(cpu) = next else { break };
            pool.insert(cpu);
            free.remove(cpu);
        }
    }
    pools
}

/// At most `most` of `had`, with at most one part of a core. The outliers go first.
fn keep(topology: &Topology, had: CpuSet, most: usize) -> CpuSet {
    let is_split = |cpu: &usize, set: CpuSet| !set.covers(topology.siblings(*cpu));
    let spared = had.iter().find(|cpu| is_split(cpu, had)).map(|cpu| topology.siblings(cpu));
    let stays = |cpu: &usize| !is_split(cpu, had) || spared.is_some_and(|it| it.contains(*cpu));
    let mut kept: CpuSet = had.iter().filter(stays).collect();
    while kept.len() > most {
        let split = kept.iter().find(|cpu| is_split(cpu, kept));
        let outlier = || kept.iter().max_by_key(|cpu| topology.reach(*cpu, kept).1);
        let Some(cpu) = split.or_else(outlier) else { break };
        kept.remove(cpu);
    }
    kept
}
