//! What is remembered of one resource of one host, and how a sample is shared among its VMs.

use serde::{Deserialize, Serialize};

use super::estimate::Estimate;
use super::experience::{Lessons, Prior};
use super::quiescence::{Quiescence, WINDOW_S, lstm_test};
use super::track::{PEAK_MEMORY_S, Swings, Track, VmTrack, find_near};
use super::{DAY, Experience, HOUR, HostSample, Resource};
use crate::fleet::{HostState, Resident};
use crate::ids::Timestamp;

/// Use above this share of the cores hides how much more was wanted.
const SATURATED: f64 = 0.98;
/// The margin that a saturated host needed, over the one that its use shows.
const HIDDEN_DEMAND: f64 = 1.2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Series {
    pub latest: Option<Timestamp>,
    pub quiescence: Quiescence,
    /// The whole dynamic pool. Its peak is remembered for about an hour.
    pub pool: Track,
    /// The host's own processes, and guests that Nova does not know.
    pub rest: Track,
    /// In the order of the host's residents at the latest sample.
    pub vms: Vec<VmTrack>,
    /// Whether most of the pool has samples of its own.
    pub per_vm: bool,
    /// The CPU margin, which follows the fleet's down only while the host is quiet.
    pub margin: f64,
    /// The host's swings in the open window.
    swings: Swings,
    promise: Option<Promise>,
}

/// The CPU estimate on which the host's latest VM was let in. Later estimates have seen the very
/// bursts that they would be judged on, so errors are measured against this one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Promise {
    at: Timestamp,
    sold: f64,
    /// The mean, and the room too small for another VM that a full host is left with.
    base: f64,
    spread: f64,
    /// How full the host was. An empty one teaches nothing about full ones.
    fill: f64,
}

/// One sample, taken apart.
struct Shares {
    /// Each resident's use, where it is known and in the dynamic pool.
    vms: Vec<Option<f32>>,
    pool: f32,
    /// The sum of `vms`, and of their sizes.
    named: (f32, f32),
    /// The size of the VMs that were there and have no sample of their own.
    unnamed_size: f32,
    /// Whether it is the first sample of some VM.
    arrivals: bool,
}

impl Series {
    /// `used` is the whole host's.
    pub fn add(
        &mut self,
        host: &HostState,
        resource: Resource,
        (sample, used): (&HostSample, f64),
        risk: f64,
        experience: &mut Experience,
    ) {
        let (at, physical) = (sample.at, resource.physical(&host.host));
        // A gap is no evidence: a sample speaks for one window at most.
        let seconds = self.latest.map_or(1, |latest| at.seconds_since(latest)).min(WINDOW_S) as f32;
        self.latest = Some(at);
        self.follow(host.residents(), resource);
        let shares = self.share_out(host.residents(), resource, sample, used);
        if shares.named.1 + shares.unnamed_size > 0.0 {
            self.per_vm = shares.named.1 > shares.unnamed_size;
        }
        let pool = f64::from(shares.pool);
        let closed = self.quiescence.push(at, pool / physical, lstm_test);

        if resource == Resource::Cpu {
            let lessons = experience.lessons_mut(self.per_vm);
            let weight = lessons.weight_at(at);
            if closed {
                let swings = std::mem::take(&mut self.swings);
                lessons.learn(&self.vms, swings, self.pool.seconds.into(), weight);
                let held = if self.quiescence.is_quiet() { 0.0 } else { self.margin };
                self.margin = lessons.margin(risk).max(held);
            }
            let sold = f64::from(shares.named.1 + shares.unnamed_size);
            let lapsed = |old: Promise| at.seconds_since(old.at) > DAY || sold < 0.7 * old.sold;
            if shares.arrivals || self.promise.is_none_or(lapsed) {
                let cores = physical - host.settled().pool_cores as f64;
                self.promise = self.promise(host.residents(), at, cores, lessons, risk);
            }
            if let Some(Promise { base, spread, fill, .. }) = self.promise {
                let hidden = if pool >= SATURATED * physical { HIDDEN_DEMAND } else { 1.0 };
                let seconds = f64::from(seconds) * weight * fill;
                lessons.count_error(hidden * (pool - base) / spread, seconds);
            }
        }
        self.record(host.residents(), at, shares, seconds);
    }

    /// Lines the tracks up with the residents.
    fn follow(&mut self, residents: &[Resident], resource: Resource) {
        for (n, resident) in residents.iter().enumerate() {
            let (instance, size) = (resident.instance, resource.dynamic(&resident.size) as f32);
            let known =
                self.vms[n..].iter().position(|vm| (vm.instance, vm.size) == (instance, size));
            let at = known.map_or(self.vms.len(), |offset| n + offset);
            if known.is_none() {
                self.vms.push(VmTrack { instance, size, track: Track::default() });
            }
            if at != n {
                self.vms.swap(n, at);
            }
        }
        self.vms.truncate(residents.len());
    }

    fn share_out(
        &self,
        residents: &[Resident],
        resource: Resource,
        sample: &HostSample,
        used: f64,
    ) -> Shares {
        let (mut pool, mut named, mut unnamed_size, mut arrivals) = (used, (0.0, 0.0), 0.0, false);
        let vms = residents.iter().zip(&self.vms).enumerate().map(|(n, (resident, vm))| {
            let own = find_near(&sample.vms, n, |own| own.instance == vm.instance);
            let own = own.and_then(|own| own.used(resource));
            let here = resident.since <= sample.at;
            if vm.size == 0.0 {
                // The account charges level pools, pinned CPUs and huge pages apart.
                let huge_pages = if here { resident.size.ram_mib.into() } else { 0.0 };
                pool -= resource.pick(own.unwrap_or(0.0), huge_pages);
                return None;
            }
            arrivals |= vm.track.seconds == 0.0 && (here || own.is_some());
            match own {
                Some(own) => named = (named.0 + own as f32, named.1 + vm.size),
                None if here => unnamed_size += vm.size,
                None => {}
            }
            own.map(|own| own as f32)
        });
        let vms = vms.collect();
        Shares { vms, pool: named.0.max(pool as f32), named, unnamed_size, arrivals }
    }

    /// VMs with no sample of their own share, by size, what the others and the host leave.
    fn record(&mut self, residents: &[Resident], at: Timestamp, mut shares: Shares, seconds: f32) {
        let left = shares.pool - shares.named.0;
        let rest = if shares.unnamed_size > 0.0 { left.min(self.rest.mean) } else { left };
        self.pool.add(shares.pool, seconds, HOUR as f32);
        self.rest.add(rest, seconds, DAY as f32);
        let each = (left - rest) / shares.unnamed_size.max(1.0);
        let (mut host, mut gross) = (0.0, 0.0);
        for ((vm, resident), slot) in self.vms.iter_mut().zip(residents).zip(&mut shares.vms) {
            let used = slot.or((vm.size > 0.0 && resident.since <= at).then_some(each * vm.size));
            *slot = used.map(|used| vm.track.add(used, seconds, PEAK_MEMORY_S));
            let swing = slot.unwrap_or(0.0);
            (host, gross) = (host + swing, gross + swing.abs());
        }
        let (hours, fade) = (seconds / HOUR as f32, 1.0 - seconds / PEAK_MEMORY_S);
        for (vm, swing) in self.vms.iter_mut().zip(shares.vms) {
            vm.track.swings.fade(fade);
            vm.track.swings.add(swing.unwrap_or(0.0), host, gross, hours);
        }
        self.swings.add_host(host, gross, hours);
    }

    pub fn estimate_cpu<'a>(
        &self,
        vms: impl Iterator<Item = (f32, &'a Track)>,
        prior: &Prior,
    ) -> Estimate {
        let sums = |(cores, vcpus), vm: &VmTrack| (cores + vm.track.mean, vcpus + vm.size);
        let (cores, vcpus): (f32, f32) = self.vms.iter().fold((0.0, 0.0), sums);
        Estimate::cpu(vms, &self.rest, (cores / vcpus.max(1.0)).into(), prior, self.quiescence.n())
    }

    fn promise(
        &self,
        residents: &[Resident],
        at: Timestamp,
        cores: f64,
        lessons: &Lessons,
        risk: f64,
    ) -> Option<Promise> {
        // In a backfill, some of today's residents have yet to come.
        let vms = self.vms.iter().zip(residents);
        let vms = vms.filter(|(vm, resident)| resident.since <= at || vm.track.seconds > 0.0);
        let vms = vms.map(|(vm, _)| (vm.size, &vm.track));
        let margin = lessons.margin(risk).max(self.margin);
        let estimate = self.estimate_cpu(vms, &lessons.prior()).doubted(lessons.doubt(), margin);
        let peak = estimate.peak(margin);
        let room = (cores - peak).max(0.0);
        let usual_vm = estimate.newcomer_share(margin) * estimate.sold / f64::from(estimate.vms);
        (estimate.vms > 0).then(|| Promise {
            at,
            sold: estimate.sold,
            base: estimate.mean + if room < usual_vm { room } else { 0.0 },
            spread: estimate.spread.max(1e-3),
            fill: (peak / cores.max(1.0)).min(1.0),
        })
    }
}
