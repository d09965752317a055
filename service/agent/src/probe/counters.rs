//! Hardware counters on guests' vCPUs.
//!
//! Each event on each thread takes a file descriptor, and a little of every context switch. So
//! the guests take turns, an interval each.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::ids::InstanceId;
use berth_engine::pinning::wire::Counters;
use perf_event::events::{Cache, CacheOp, CacheResult, Event, Hardware, WhichCache};
use perf_event::{Builder, Counter};

use crate::libvirt::Domain;

const THREADS_AT_ONCE: usize = 64;

type Field = fn(&mut Counters) -> &mut Option<f64>;

fn hardware_events() -> Vec<(Event, Field)> {
    let llc = |operation, result| Cache { which: WhichCache::LL, operation, result }.into();
    vec![
        (Hardware::CPU_CYCLES.into(), |it| &mut it.cycles),
        (Hardware::INSTRUCTIONS.into(), |it| &mut it.instructions),
        (Hardware::CACHE_REFERENCES.into(), |it| &mut it.cache_references),
        (Hardware::CACHE_MISSES.into(), |it| &mut it.cache_misses),
        (Hardware::BRANCH_INSTRUCTIONS.into(), |it| &mut it.branches),
        (Hardware::BRANCH_MISSES.into(), |it| &mut it.branch_misses),
        (llc(CacheOp::READ, CacheResult::ACCESS), |it| &mut it.llc_loads),
        (llc(CacheOp::READ, CacheResult::MISS), |it| &mut it.llc_load_misses),
        (llc(CacheOp::WRITE, CacheResult::ACCESS), |it| &mut it.llc_stores),
        (llc(CacheOp::WRITE, CacheResult::MISS), |it| &mut it.llc_store_misses),
    ]
}

#[derive(Default)]
pub(super) struct Turns {
    /// One event of one guest, on each of its threads.
    open: Vec<(InstanceId, Field, Vec<Counter>)>,
    /// The guest whose turn came last.
    last: Option<InstanceId>,
}

impl Turns {
    /// Ends the current turn with its counts, and starts the next.
    pub fn next(&mut self, running: &[Domain]) -> BTreeMap<InstanceId, Counters> {
        let mut counted = BTreeMap::<InstanceId, Counters>::new();
        for (instance, field, mut counters) in self.open.drain(..) {
            if let Some(total) = counters.iter_mut().map(estimate).sum() {
                *field(counted.entry(instance).or_default()) = Some(total);
            }
        }
        let events = hardware_events();
        for (instance, threads) in self.choose(running) {
            for (event, field) in &events {
                // An event that the CPU lacks, or that one thread cannot count, is left out.
                let counters: Option<_> = threads.iter().map(|it| open(event, *it)).collect();
                self.open.extend(counters.map(|counters| (instance, *field, counters)));
            }
        }
        counted
    }

    fn choose(&mut self, running: &[Domain]) -> Vec<(InstanceId, BTreeSet<i32>)> {
        let mut queue: Vec<&Domain> = running.iter().filter(|it| !it.threads.is_empty()).collect();
        queue.sort_by_key(|domain| (Some(domain.uuid) <= self.last, domain.uuid));
        let (mut chosen, mut threads) = (Vec::new(), 0);
        for domain in queue {
            threads += domain.threads.len();
            if threads > THREADS_AT_ONCE && !chosen.is_empty() {
                break;
            }
            chosen.push((domain.uuid, domain.threads.iter().map(|(_, thread)| *thread).collect()));
            self.last = Some(domain.uuid);
        }
        chosen
    }
}

fn open(event: &Event, thread: i32) -> Option<Counter> {
    let mut builder = Builder::new().observe_pid(thread).kind(event.clone());
    // Otherwise the guest's own kernel would go uncounted.
    builder.include_kernel().include_hv().enabled(true);
    builder.build().ok()
}

/// A CPU has fewer counters than there are events, so each is scaled up to the whole time.
fn estimate(counter: &mut Counter) -> Option<f64> {
    let read = counter.read_count_and_time().ok()?;
    match (read.time_enabled, read.time_running) {
        (0, _) => Some(0.0),
        (_, 0) => None,
        (enabled, running) => Some(read.count as f64 * enabled as f64 / running as f64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_guest_gets_its_turn_however_large() {
        let domain = |(n, vcpus): (u64, u32)| {
            let xml =
                format!("<domain><uuid>{}</uuid><vcpu>1</vcpu></domain>", InstanceId::numbered(n));
            let mut domain = Domain::parse(&xml).unwrap();
            domain.threads = (0..vcpus).map(|vcpu| (vcpu, 0)).collect();
            domain
        };
        let (mut turns, running) =
            (Turns::default(), [(1, 30), (2, 30), (3, 100), (4, 8)].map(domain));
        let mut turn =
            || -> Vec<_> { turns.choose(&running).iter().map(|it| it.0.0.as_u128()).collect() };
        assert_eq!([turn(), turn(), turn(), turn()], [vec![1, 2], vec![3], vec![4, 1], vec![2]]);
    }
}
