//! Finds projects whose VMs die young on ordinary hosts and live on on better ones.
//!
//! Honest tenants delete young VMs too, but alike on both classes. So the two are compared, by a
//! log-rank test. VMs that are booted together land together and end together, and would pass for
//! many witnesses. The test therefore counts launches, each as long-lived as its last VM.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Class, SeekingPolicy, class_of};
use crate::fleet::{Change, Fleet};
use crate::ids::{ProjectId, Timestamp};

/// A project's VMs that reach one class within one such period are one launch.
const LAUNCH_S: i64 = 60;
/// Kept for each project, so that a deletion writes little.
const MOST_LAUNCHES: usize = 128;
/// A busy project's slight bias is significant too. A seeker's is not slight.
const LEAST_HAZARD_RATIO: f64 = 4.0;

/// A launch that has lost a VM: its minute, its class, and the longest life in seconds that has
/// ended in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch(i64, Class, u32);

fn earliest(policy: &SeekingPolicy, now: Timestamp) -> i64 {
    (now.0 - i64::from(policy.window_days) * 86_400).div_euclid(LAUNCH_S)
}

fn age(since: Timestamp, now: Timestamp) -> u32 {
    now.seconds_since(since).clamp(0, u32::MAX.into()) as u32
}

/// What to remember of the VMs that `changes` are about to delete.
pub fn observe(fleet: &Fleet, changes: &[Change], now: Timestamp) -> Vec<Change> {
    let policy = &fleet.policy().seeking;
    if policy.label.is_none() {
        return Vec::new();
    }
    let mut changed: BTreeMap<&ProjectId, Vec<Launch>> = BTreeMap::new();
    for change in changes {
        let Change::Instance(id, None) = change else { continue };
        let Some((vm, place)) = fleet.instance(*id).and_then(|vm| Some((vm, vm.places.first()?)))
        else {
            continue;
        };
        let minute = place.since.0.div_euclid(LAUNCH_S);
        let Some(class) = class_of(fleet, place.host).filter(|_| minute >= earliest(policy, now))
        else {
            continue;
        };
        let (project, life_s) = (&vm.belonging.project, age(place.since, now));
        let known = || fleet.launches.get(project).map_or_else(Vec::new, |known| known.to_vec());
        let launches = changed.entry(project).or_insert_with(known);
        match launches.binary_search_by_key(&(minute, class), |launch| (launch.0, launch.1)) {
            Ok(at) => launches[at].2 = launches[at].2.max(life_s),
            Err(at) => launches.insert(at, Launch(minute, class, life_s)),
        }
    }
    let record = |(project, launches): (&ProjectId, Vec<Launch>)| {
        let expired = launches.partition_point(|launch| launch.0 < earliest(policy, now));
        let kept = &launches[expired.max(launches.len().saturating_sub(MOST_LAUNCHES))..];
        Change::Launches(project.clone(), Some(Arc::from(kept)))
    };
    // Records grow in number only here, so this is often enough to drop those that have lapsed.
    let grows = changed.keys().any(|project| !fleet.launches.contains_key(*project));
    let lapsed = grows.then_some(&fleet.launches).into_iter().flatten().filter(|(project, all)| {
        all.last().is_none_or(|last| last.0 < earliest(policy, now))
            && !changed.contains_key(project)
    });
    let mut records: Vec<_> = lapsed.map(|(id, _)| Change::Launches(id.clone(), None)).collect();
    records.extend(changed.into_iter().map(record));
    records
}

/// How a project's launches on one class have fared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct Fate {
    pub launches: u32,
    /// Those whose every VM had a short life.
    pub discarded: u32,
    /// Its VMs there now, of any age.
    pub vms: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = SeekingRecord)]
pub struct Record {
    pub project: ProjectId,
    pub seeking: bool,
    /// By how many standard deviations its launches end sooner on ordinary hosts. It is 0 unless
    /// they end at four times the rate there, or more.
    pub evidence: f64,
    pub ordinary: Fate,
    pub better: Fate,
}

/// Every project that has lately deleted a VM, from the most suspect.
pub fn survey(fleet: &Fleet, now: Timestamp) -> Vec<Record> {
    if fleet.policy().seeking.label.is_none() {
        return Vec::new();
    }
    let tallies = fleet.launches.keys().map(|project| (project, Tally::new(fleet, project, now)));
    let mut tallies: HashMap<_, _> = tallies.filter(|(_, tally)| !tally.lives.is_empty()).collect();
    for vm in fleet.instances() {
        if let (Some(tally), Some(place)) =
            (tallies.get_mut(&vm.belonging.project), vm.places.first())
            && let Some(class) = class_of(fleet, place.host)
        {
            tally.add_running(place.since, class);
        }
    }
    let mut records: Vec<Record> = tallies.into_values().map(Tally::judge).collect();
    records.sort_by(|a, b| b.evidence.total_cmp(&a.evidence).then(a.project.cmp(&b.project)));
    records
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Life {
    seconds: u32,
    /// It is over, and was short.
    discarded: bool,
}

/// One project's launches, ended and running.
pub(super) struct Tally<'a> {
    policy: &'a SeekingPolicy,
    project: &'a ProjectId,
    now: Timestamp,
    earliest: i64,
    lives: HashMap<(i64, usize), Life>,
    vms: [u32; 2],
}

impl<'a> Tally<'a> {
    pub fn new(fleet: &'a Fleet, project: &'a ProjectId, now: Timestamp) -> Self {
        let policy = &fleet.policy().seeking;
        let ended = fleet.launches.get(project).map_or(&[][..], |ended| ended);
        // Where ended launches have been forgotten, so must those of their time that still run.
        let remembered = ended.first().filter(|_| ended.len() == MOST_LAUNCHES);
        let earliest = earliest(policy, now).max(remembered.map_or(i64::MIN, |first| first.0));
        let life = |&Launch(minute, class, seconds): &Launch| {
            ((minute, class as usize), Life { seconds, discarded: seconds <= policy.short_life_s })
        };
        let lives = ended.iter().filter(|launch| launch.0 >= earliest).map(life).collect();
        Self { policy, project, now, earliest, lives, vms: [0; 2] }
    }

    pub fn add_running(&mut self, since: Timestamp, class: Class) {
        self.vms[class as usize] += 1;
        let minute = since.0.div_euclid(LAUNCH_S);
        if minute >= self.earliest {
            let seconds = age(since, self.now);
            let life = Life { seconds, discarded: false };
            let known = self.lives.entry((minute, class as usize)).or_insert(life);
            *known = Life { seconds: seconds.max(known.seconds), ..life };
        }
    }

    pub fn judge(self) -> Record {
        let mut fates = self.vms.map(|vms| Fate { vms, ..Fate::default() });
        let mut lives: Vec<(Life, usize)> = Vec::new();
        for (&(_, class), &life) in &self.lives {
            fates[class].launches += 1;
            fates[class].discarded += u32::from(life.discarded);
            lives.push((life, class));
        }
        lives.sort_unstable();
        // The discards on ordinary hosts that chance would give, and their variance.
        let (mut expected, mut variance) = (0.0, 0.0);
        let mut alive = fates.map(|fate| f64::from(fate.launches));
        for tied in lives.chunk_by(|a, b| a.0.seconds == b.0.seconds) {
            let ends = tied.iter().filter(|(life, _)| life.discarded).count() as f64;
            let (all, share) = (alive[0] + alive[1], alive[0] / (alive[0] + alive[1]));
            expected += ends * share;
            variance += ends * share * (1.0 - share) * (all - ends) / (all - 1.0).max(1.0);
            tied.iter().for_each(|(_, class)| alive[*class] -= 1.0);
        }
        let [ordinary, better] = fates;
        let (seen, others) = (f64::from(ordinary.discarded), f64::from(better.discarded));
        let is_marked = seen * (seen + others - expected) >= LEAST_HAZARD_RATIO * others * expected;
        let evidence = match is_marked && variance > 0.0 {
            true => ((seen - expected) / variance.sqrt()).max(0.0),
            false => 0.0,
        };
        let seeking = evidence >= self.policy.evidence;
        Record { project: self.project.clone(), seeking, evidence, ordinary, better }
    }
}
