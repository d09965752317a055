//! One pass over a trace on a fixed fleet. The engine hears of each event as it happens, in the
//! same changes that the service logs, and so knows nothing of the future.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::capacity::{Fill, Usage};
use berth_engine::decide::{self, Request};
use berth_engine::fleet::{Change, Fleet, HostState};
use berth_engine::ids::{InstanceId, Timestamp};
use berth_engine::instance::{Instance, Place};
use berth_engine::isolation::Owner;
use berth_engine::reserve;
use berth_engine::search::Search;

use super::demand::Event;
use super::nova::Weighers;
use super::{Cloud, Demand, Ranking, Strategy, Watch};

/// How many slices of a trace's time a chart has.
pub const MOMENTS: usize = 240;
const VMS_A_STEP: usize = 4096;

#[derive(Clone, Debug)]
pub struct Replay {
    pub hosts: usize,
    pub refused: usize,
    /// The number of each VM's host, in the order of the trace.
    pub placements: Vec<Option<u32>>,
    /// The most non-empty hosts in each of the [`MOMENTS`].
    pub non_empty: Vec<usize>,
    /// Spent choosing hosts.
    pub deciding: Duration,
    /// One more than the highest number of a host that was used.
    pub(super) touched: usize,
    /// The first VM on that host fitted none before it.
    pub(super) last_was_needed: bool,
    /// Sums over each second.
    total: Busy,
    seconds: f64,
}

/// The non-empty hosts.
#[derive(Clone, Copy, Debug, Default)]
struct Busy {
    hosts: f64,
    physical: Usage,
    used: Usage,
}

impl Busy {
    fn of(host: &HostState) -> Self {
        let busy = Self { hosts: 1.0, physical: host.capacity.physical, used: host.usage() };
        if host.residents().is_empty() { Self::default() } else { busy }
    }

    fn add(&mut self, other: Self, times: f64) {
        let scaled = |of: Usage| Usage { cores: of.cores * times, ram_mib: of.ram_mib * times };
        self.hosts += other.hosts * times;
        self.physical += scaled(other.physical);
        self.used += scaled(other.used);
    }
}

impl Replay {
    pub(super) fn new(demand: &Demand) -> Self {
        Self {
            hosts: 0,
            refused: 0,
            placements: vec![None; demand.guests.len()],
            non_empty: vec![0; MOMENTS],
            deciding: Duration::ZERO,
            touched: 0,
            last_was_needed: true,
            total: Busy::default(),
            seconds: demand.seconds().max(1) as f64,
        }
    }

    /// Adds another cluster, whose hosts are numbered after these.
    pub(super) fn append(&mut self, other: Self) {
        for (mine, theirs) in self.placements.iter_mut().zip(other.placements) {
            *mine = mine.or(theirs.map(|host| host + self.hosts as u32));
        }
        self.non_empty.iter_mut().zip(other.non_empty).for_each(|(mine, theirs)| *mine += theirs);
        self.hosts += other.hosts;
        self.refused += other.refused;
        self.deciding += other.deciding;
        self.total.add(other.total, 1.0);
    }

    pub(super) fn mean_non_empty(&self) -> f64 {
        self.total.hosts / self.seconds
    }

    pub(super) fn stranded(&self) -> Fill {
        let Busy { physical, used, .. } = self.total;
        Usage { cores: physical.cores - used.cores, ram_mib: physical.ram_mib - used.ram_mib }
            .share_of(physical)
    }
}

/// The highest value of a count in each of the [`MOMENTS`].
pub(super) struct Peaks {
    span: (Timestamp, Timestamp),
    peaks: Vec<usize>,
    latest: usize,
}

impl Peaks {
    pub fn new(span: (Timestamp, Timestamp)) -> Self {
        Self { span, peaks: Vec::new(), latest: 0 }
    }

    pub fn record(&mut self, at: Timestamp, count: usize) {
        let (first, last) = self.span;
        let moment = at.seconds_since(first) * MOMENTS as i64 / (last.seconds_since(first) + 1);
        self.peaks.resize(moment as usize + 1, self.latest);
        self.peaks[moment as usize] = self.peaks[moment as usize].max(count);
        self.latest = count;
    }

    pub fn finish(mut self) -> Vec<usize> {
        self.peaks.resize(MOMENTS, self.latest);
        self.peaks
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnRefusal {
    Continue,
    Stop,
}

pub(super) struct Job<'a> {
    pub cloud: &'a Cloud,
    pub demand: &'a Demand,
    pub strategy: Strategy,
    pub watch: &'a dyn Watch,
}

impl Job<'_> {
    /// Whether a replay goes just the same without the hosts that it never used. Nova's weighers
    /// scale by the emptiest host, and a shuffle draws from all of them.
    pub fn ignores_unused_hosts(&self) -> bool {
        let ranking = self.strategy.ranking;
        let policy = ranking.policy(&self.cloud.policy);
        self.cloud.layout.is_uniform()
            && self.cloud.policy.reserves.is_empty()
            && !matches!(ranking, Ranking::Nova | Ranking::NovaPack)
            && policy.search != Search::Ffs
            && !Search::ALLOCATIONS.contains(&policy.search)
            && !policy.weights.are_keyed()
    }

    /// A fleet that one loss could take whole keeps no reserve, and would look cheap.
    pub fn can_keep_reserves(&self, hosts: usize) -> bool {
        self.cloud.policy.reserves.is_empty()
            || reserve::verdicts(&self.empty_fleet(hosts)).iter().any(|it| it.shortfall.is_none())
    }

    pub fn empty_fleet(&self, hosts: usize) -> Fleet {
        let Cloud { layout, policy, rules, .. } = self.cloud;
        let mut fleet = Fleet::default();
        fleet.set_key(berth_engine::exposure::Key::new(self.cloud.seed.into()));
        fleet.apply([Change::Policy(1, Arc::new(self.strategy.ranking.policy(policy)))]);
        fleet.apply((0..hosts).map(|number| layout.host(number).into()));
        fleet.apply(rules.iter().map(|(project, rules)| {
            Change::Rules(Owner::Project(project.clone()), Some(rules.clone()))
        }));
        fleet
    }

    pub fn request(&self, Event { at, vm, .. }: Event) -> Request {
        let (guest, id) = (&self.demand.guests[vm], InstanceId::numbered(vm as u64));
        let request = Request::new(id, guest.project.clone().into(), guest.size.clone(), at);
        Request { seed: self.cloud.seed.rotate_left(32) ^ vm as u64, ..request }
    }

    pub fn run(&self, hosts: usize, on_refusal: OnRefusal) -> Replay {
        let demand = self.demand;
        self.watch.begin(self.strategy, hosts, demand.len());
        let mut fleet = self.empty_fleet(hosts);
        let mut nova = match self.strategy.ranking {
            Ranking::Nova => Some(Weighers::new(&fleet, 1.0)),
            Ranking::NovaPack => Some(Weighers::new(&fleet, -1.0)),
            _ => None,
        };
        let mut replay = Replay { hosts, ..Replay::new(demand) };
        let (mut busy, mut peaks) = (Busy::default(), Peaks::new(demand.span));
        let (mut now, mut offered) = (demand.span.0, 0);
        for event in demand.events.iter() {
            replay.total.add(busy, event.at.seconds_since(now) as f64);
            now = event.at;
            let (at, change) = if event.arrives {
                offered += 1;
                if offered % VMS_A_STEP == 0 {
                    self.watch.advance(VMS_A_STEP);
                }
                let (request, started) = (self.request(*event), Instant::now());
                let chosen = match &nova {
                    Some(weighers) => weighers.choose(&fleet, &request),
                    None => decide::place(&fleet, &request).map(|host| host.0.as_u128() as usize),
                };
                replay.deciding += started.elapsed();
                let Some(at) = chosen else {
                    replay.refused += 1;
                    if on_refusal == OnRefusal::Stop { break } else { continue }
                };
                replay.placements[event.vm] = Some(at as u32);
                if at >= replay.touched {
                    replay.touched = at + 1;
                    replay.last_was_needed = decide::with_filter(&fleet, &request, |filter| {
                        !(0..at).any(|earlier| filter.admits(earlier))
                    });
                }
                let Request { instance, belonging, size, .. } = request;
                let place = Place { host: fleet.hosts()[at].host.uuid, size, since: now };
                (at, Instance::new(instance, belonging, place).into())
            } else {
                let Some(at) = replay.placements[event.vm] else { continue };
                (at as usize, Change::Instance(InstanceId::numbered(event.vm as u64), None))
            };
            busy.add(Busy::of(&fleet.hosts()[at]), -1.0);
            fleet.apply([change]);
            busy.add(Busy::of(&fleet.hosts()[at]), 1.0);
            peaks.record(now, busy.hosts as usize);
            nova.iter_mut().for_each(|weighers| weighers.update(at, &fleet.hosts()[at]));
        }
        // A trace that is all in one second counts as lasting that second.
        replay.total.add(busy, replay.seconds - now.seconds_since(demand.span.0) as f64);
        replay.non_empty = peaks.finish();
        self.watch.advance(demand.len() - offered + offered % VMS_A_STEP);
        replay
    }
}
