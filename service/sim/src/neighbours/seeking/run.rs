//! One run of the paper's experiment, event by event.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_engine::ids::{ProjectId, Timestamp};
use berth_engine::seeking::Class;
use berth_engine::size::Size;
use rand::{Rng, SeedableRng};
use rand_distr::Exp1;
use rand_pcg::Pcg64Mcg;

use super::centre::{self, BETTER_SLOTS};
use super::tenant::{FREEING_S, HOUR_S, QUOTA, ROUND_S, Strategy};
use super::{Case, Study, Suspicion, policy};
use crate::neighbours::site::{Placed, Site};
use crate::neighbours::{name, share};

const MEAN_GAP_S: f64 = 60.0;
/// The paper takes jobs from a Google trace, and gives only their range and their heavy tail.
const JOB_S: (f64, f64) = (30.0, 700.0 * 3600.0);
const EXHAUSTED: f64 = 0.99;

/// Seekers, or honest tenants. Only the jobs that come once seeking has begun count.
#[derive(Clone, Default)]
pub(super) struct Side {
    pub jobs: usize,
    pub vms: usize,
    pub better: usize,
    pub projects: usize,
    pub marked: usize,
}

/// Sums over seeds.
#[derive(Default)]
pub(super) struct Totals {
    pub seekers: Side,
    pub honest: Side,
    pub jobs: usize,
    pub requests: usize,
    pub extra_vms: usize,
    pub seeking_s: usize,
    pub gave_up: usize,
    pub refused: usize,
    pub seconds: usize,
    pub peak_use: Vec<f64>,
    pub exhausted_s: Vec<usize>,
}

impl Totals {
    pub fn new(clusters: usize) -> Self {
        Self { peak_use: vec![0.0; clusters], exhausted_s: vec![0; clusters], ..Self::default() }
    }

    fn side(&mut self, seeks: bool) -> &mut Side {
        if seeks { &mut self.seekers } else { &mut self.honest }
    }
}

struct Job {
    project: ProjectId,
    /// Whether its project is among those who seek, and whether seeking has begun.
    seeks: bool,
    counts: bool,
    arrives: i64,
    wanted: usize,
    runs_s: i64,
    kept: Vec<Placed>,
    /// Its VMs, the discarded ones too until they are gone.
    live: usize,
}

enum Event {
    Ask(usize),
    Check(usize, Vec<Placed>),
    Free(usize, Vec<Placed>),
}

#[derive(Clone, Copy, Default)]
struct Cluster {
    better_slots: usize,
    used: usize,
    peak: usize,
}

pub(super) struct Run<'a> {
    study: &'a Study,
    case: Case,
    totals: &'a mut Totals,
    site: Site,
    size: Arc<Size>,
    cluster_of: Vec<usize>,
    clusters: Vec<Cluster>,
    jobs: Vec<Job>,
    unsettled: usize,
    /// By time, and then in the order that they were planned.
    events: BTreeMap<(i64, usize), Event>,
    planned: usize,
    now: i64,
}

fn jobs(study: &Study, load: u32, random: &mut impl Rng) -> Vec<Job> {
    let projects = study.jobs.div_ceil(study.jobs_a_project);
    let seek: Vec<bool> = (0..projects).map(|_| random.random_range(0..100) < load).collect();
    let mut clock = 0.0;
    let job = |at: usize| {
        clock += MEAN_GAP_S * random.sample::<f64, _>(Exp1);
        let mut log_uniform =
            |(least, most): (f64, f64)| least * (most / least).powf(random.random());
        Job {
            project: name(format_args!("tenant-{}", at % projects)),
            seeks: seek[at % projects],
            counts: at >= study.jobs / 5,
            arrives: clock as i64,
            wanted: log_uniform((1.0, QUOTA as f64 + 1.0)) as usize,
            runs_s: log_uniform(JOB_S) as i64,
            kept: Vec::new(),
            live: 0,
        }
    };
    (0..study.jobs).map(job).collect()
}

impl<'a> Run<'a> {
    pub fn new(study: &'a Study, case: Case, seed: u64, totals: &'a mut Totals) -> Self {
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let jobs = jobs(study, case.load, &mut random);
        let (cluster_of, hosts): (Vec<_>, Vec<_>) =
            centre::hosts(&study.mixes, study.slots, &mut random).into_iter().unzip();
        let site = Site::new(hosts, &policy(case.allocation, case.defence), seed);
        let mut clusters = vec![Cluster::default(); study.mixes.len()];
        for at in (0..cluster_of.len()).filter(|at| site.fleet.classes().of(*at) == Class::Better) {
            clusters[cluster_of[at]].better_slots += BETTER_SLOTS;
        }
        let events =
            jobs.iter().enumerate().map(|(at, job)| ((job.arrives, at), Event::Ask(at))).collect();
        let (size, unsettled, planned) = (Arc::new(centre::vm()), jobs.len(), jobs.len());
        Self {
            study,
            case,
            totals,
            site,
            size,
            cluster_of,
            clusters,
            jobs,
            unsettled,
            events,
            planned,
            now: 0,
        }
    }

    /// Runs until every job has its VMs.
    pub fn finish(mut self) {
        let mut suspicion = Suspicion::default();
        while self.unsettled > 0
            && let Some(((at, _), event)) = self.events.pop_first()
        {
            self.pass_time(at);
            suspicion.look(&self.site.fleet, Timestamp(at));
            match event {
                Event::Ask(job) => self.ask(job),
                Event::Check(job, vms) => self.check(job, vms),
                Event::Free(job, vms) => self.free(job, vms),
            }
        }
        let evidence = self.site.fleet.policy().seeking.evidence;
        let marked: BTreeSet<&ProjectId> = suspicion.reached(evidence).collect();
        let counted = self.jobs.iter().filter(|job| job.counts);
        for (project, seeks) in
            counted.map(|job| (&job.project, job.seeks)).collect::<BTreeSet<_>>()
        {
            let side = self.totals.side(seeks);
            side.projects += 1;
            side.marked += usize::from(marked.contains(project));
        }
        for (sum, cluster) in self.totals.peak_use.iter_mut().zip(&self.clusters) {
            *sum += share(cluster.peak, cluster.better_slots);
        }
        self.totals.jobs += self.jobs.len();
    }

    fn pass_time(&mut self, until: i64) {
        let seconds = (until - std::mem::replace(&mut self.now, until)) as usize;
        self.totals.seconds += seconds;
        for (sum, cluster) in self.totals.exhausted_s.iter_mut().zip(&self.clusters) {
            *sum += seconds * usize::from(share(cluster.used, cluster.better_slots) >= EXHAUSTED);
        }
    }

    fn plan(&mut self, after_s: i64, event: Event) {
        self.planned += 1;
        self.events.insert((self.now + after_s, self.planned), event);
    }

    fn strategy(&self, job: usize) -> Strategy {
        if self.jobs[job].seeks && self.jobs[job].counts {
            self.case.strategy
        } else {
            Strategy::Normal
        }
    }

    fn is_better(&self, vm: &Placed) -> bool {
        self.site.fleet.classes().of(vm.at) == Class::Better
    }

    fn count(&mut self, job: usize, vm: Placed, step: isize) {
        self.jobs[job].live = self.jobs[job].live.strict_add_signed(step);
        if self.is_better(&vm) {
            let cluster = &mut self.clusters[self.cluster_of[vm.at]];
            cluster.used = cluster.used.strict_add_signed(step);
            cluster.peak = cluster.peak.max(cluster.used);
        }
    }

    fn ask(&mut self, job: usize) {
        let Job { wanted, live, kept, .. } = &self.jobs[job];
        let (needed, allowed) = (wanted - kept.len(), QUOTA - live);
        if allowed < needed {
            // Its discarded VMs fill its quota.
            return self.plan(FREEING_S, Event::Ask(job));
        }
        self.totals.requests += 1;
        let mut vms = Vec::new();
        for _ in 0..self.strategy(job).asks_for(needed).min(allowed) {
            let request =
                self.site.request(&self.jobs[job].project, &self.size, Timestamp(self.now));
            match self.site.boot(request) {
                Some(vm) => vms.push(vm),
                None => self.totals.refused += 1,
            }
        }
        vms.iter().for_each(|vm| self.count(job, *vm, 1));
        self.plan(ROUND_S, Event::Check(job, vms));
    }

    fn check(&mut self, at: usize, mut vms: Vec<Placed>) {
        let (strategy, job) = (self.strategy(at), &self.jobs[at]);
        let (needed, took_s) = (job.wanted - job.kept.len(), self.now - job.arrives);
        let better = vms.iter().filter(|vm| self.is_better(vm)).count();
        let settles =
            strategy == Strategy::Normal || better >= needed || took_s >= self.study.patience_s;
        vms.sort_by_key(|vm| !self.is_better(vm));
        let extra = vms.split_off(if settles { needed.min(vms.len()) } else { better });
        self.jobs[at].kept.extend(vms);
        self.totals.extra_vms += extra.len();
        let (spare, worse): (Vec<_>, Vec<_>) = extra.into_iter().partition(|vm| self.is_better(vm));
        self.plan(FREEING_S, Event::Free(at, spare));
        self.plan(
            if strategy.collaborates() { HOUR_S - ROUND_S } else { FREEING_S },
            Event::Free(at, worse),
        );
        if !settles {
            return self.plan(0, Event::Ask(at));
        }

        self.unsettled -= 1;
        let kept = std::mem::take(&mut self.jobs[at].kept);
        let (job, better_kept) =
            (&self.jobs[at], kept.iter().filter(|vm| self.is_better(vm)).count());
        if job.counts {
            let side = self.totals.side(job.seeks);
            (side.jobs, side.vms, side.better) =
                (side.jobs + 1, side.vms + kept.len(), side.better + better_kept);
        }
        if strategy != Strategy::Normal {
            self.totals.seeking_s += took_s as usize;
            self.totals.gave_up += usize::from(better < needed);
        }
        self.plan(job.runs_s + FREEING_S, Event::Free(at, kept));
    }

    fn free(&mut self, job: usize, vms: Vec<Placed>) {
        for vm in vms {
            self.site.delete(vm, Timestamp(self.now));
            self.count(job, vm, -1);
        }
    }
}
