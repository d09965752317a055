//! Tenants discard VMs until they have the newest hardware (Zhuang et al., "Impact of Instance
//! Seeking Strategies on Resource Allocation in Cloud Data Centers", IEEE CLOUD 2013).

mod centre;
pub mod honest;
mod run;
mod tenant;

use std::collections::BTreeMap;

use berth_engine::fleet::Fleet;
use berth_engine::ids::{ProjectId, Timestamp};
use berth_engine::policy::Policy;
use berth_engine::search::Search;
use berth_engine::seeking::{self, Defence, SeekingPolicy};
use rayon::prelude::*;
use serde::Serialize;

pub use self::centre::Mix;
use self::run::{Run, Totals};
pub use self::tenant::Strategy;
use super::{name, share};
use crate::report::{Table, percent};

pub const DEFENCES: [Defence; 4] =
    [Defence::Off, Defence::Seekers, Defence::Share, Defence::Project];
/// The trait of the newest hosts.
const BETTER: &str = "CUSTOM_NEWEST";

fn policy(search: Search, defence: Defence) -> Policy {
    let seeking = SeekingPolicy { label: Some(name(BETTER)), defence, ..SeekingPolicy::default() };
    Policy { search, seeking, ..Policy::default() }
}

/// A value as the API spells it.
fn spelt(value: impl Serialize) -> String {
    serde_json::to_value(value)
        .ok()
        .and_then(|value| value.as_str().map(Into::into))
        .unwrap_or_default()
}

/// The most evidence that there has been against each project, as an operator would have seen it.
#[derive(Default)]
struct Suspicion {
    most: BTreeMap<ProjectId, f64>,
    next_look: Timestamp,
}

impl Suspicion {
    const EVERY_S: i64 = 1800;

    fn look(&mut self, fleet: &Fleet, now: Timestamp) {
        if now >= self.next_look {
            self.next_look = Timestamp(now.0 + Self::EVERY_S);
            for record in seeking::survey(fleet, now) {
                let most = self.most.entry(record.project).or_default();
                *most = most.max(record.evidence);
            }
        }
    }

    fn reached(&self, evidence: f64) -> impl Iterator<Item = &ProjectId> {
        self.most.iter().filter(move |(_, most)| **most >= evidence).map(|(project, _)| project)
    }
}

#[derive(Clone, Debug)]
pub struct Study {
    /// One cluster for each.
    pub mixes: Vec<Mix>,
    /// The VMs that each cluster holds.
    pub slots: usize,
    /// How many jobs come, about one a minute. Nobody seeks in the first fifth.
    pub jobs: usize,
    /// The paper's tenants each have one.
    pub jobs_a_project: usize,
    /// After this a seeker keeps what it has.
    pub patience_s: i64,
    pub seeds: std::ops::Range<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Case {
    pub strategy: Strategy,
    pub allocation: Search,
    pub defence: Defence,
    /// The percentage of tenants who seek.
    pub load: u32,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub case: Case,
    /// For each job of a seeker: dollars for the extra VMs, and the time until it has its own.
    pub mean_cost: f64,
    pub mean_latency_s: f64,
    /// The share of those jobs that ran out of patience.
    pub gave_up: f64,
    /// Requests, against one for each job.
    pub request_growth: f64,
    /// For each cluster, the most of its better hosts' room that was in use, and the share of the
    /// time that 99% was.
    pub peak_better_use: Vec<f64>,
    pub exhausted: Vec<f64>,
    /// The share of the VMs that they ended up with that are on better hosts.
    pub seekers_better: f64,
    pub honest_better: f64,
    /// The first less the second, in points.
    pub gain: f64,
    /// The shares of seeking and of honest projects that were ever marked as seekers.
    pub caught: f64,
    pub false_alarms: f64,
    pub refused: usize,
}

impl Study {
    /// The paper's strategies under its default allocation, then its allocations under the best
    /// strategy, then every strategy under Berth with each defence.
    pub fn usual_cases(load: u32) -> Vec<Case> {
        let case = |strategy, allocation, defence| Case { strategy, allocation, defence, load };
        let mut cases =
            Strategy::ALL.map(|each| case(each, Search::RandRand, Defence::Off)).to_vec();
        let others = Search::ALLOCATIONS.into_iter().skip(1);
        cases.extend(others.map(|each| case(Strategy::CollaborativeGreedy, each, Defence::Off)));
        for defence in DEFENCES {
            cases.extend(Strategy::ALL.map(|each| case(each, Search::default(), defence)));
        }
        cases
    }

    /// Each row pools the seeds.
    pub fn run(&self, cases: &[Case], done: &(dyn Fn() + Sync)) -> Vec<Row> {
        let row = |case: &Case| {
            let mut totals = Totals::new(self.mixes.len());
            self.seeds.clone().for_each(|seed| Run::new(self, *case, seed, &mut totals).finish());
            done();
            totals.row(*case, self.seeds.clone().count())
        };
        cases.par_iter().map(row).collect()
    }
}

impl Totals {
    fn row(&self, case: Case, seeds: usize) -> Row {
        let (seekers, honest) = (&self.seekers, &self.honest);
        let (seekers_better, honest_better) =
            (share(seekers.better, seekers.vms), share(honest.better, honest.vms));
        Row {
            case,
            mean_cost: share(self.extra_vms, seekers.jobs) * tenant::DOLLARS_AN_HOUR,
            mean_latency_s: share(self.seeking_s, seekers.jobs),
            gave_up: share(self.gave_up, seekers.jobs),
            request_growth: share(self.requests, self.jobs),
            peak_better_use: self.peak_use.iter().map(|sum| sum / seeds as f64).collect(),
            exhausted: self
                .exhausted_s
                .iter()
                .map(|seconds| share(*seconds, self.seconds))
                .collect(),
            seekers_better,
            honest_better,
            gain: if seekers.vms * honest.vms > 0 {
                100.0 * (seekers_better - honest_better)
            } else {
                0.0
            },
            caught: share(seekers.marked, seekers.projects),
            false_alarms: share(honest.marked, honest.projects),
            refused: self.refused,
        }
    }
}

pub fn table(rows: &[Row]) -> Table {
    let mut table = Table::new([
        "Strategy",
        "Allocation",
        "Defence",
        "Load",
        "Cost",
        "Latency",
        "Gave up",
        "Requests",
        "Peak better use",
        "Exhausted",
        "Seekers",
        "Honest",
        "Gain",
        "Caught",
        "False alarms",
        "Refused",
    ]);
    let each = |shares: &[f64]| {
        let percents: Vec<String> =
            shares.iter().map(|share| format!("{:.0}", share * 100.0)).collect();
        percents.join("/") + "%"
    };
    for row in rows {
        table.row([
            spelt(row.case.strategy),
            spelt(row.case.allocation),
            spelt(row.case.defence),
            format!("{}%", row.case.load),
            format!("${:.2}", row.mean_cost),
            format!("{:.1} min", row.mean_latency_s / 60.0),
            percent(row.gave_up),
            format!("{:.1}x", row.request_growth),
            each(&row.peak_better_use),
            each(&row.exhausted),
            percent(row.seekers_better),
            percent(row.honest_better),
            format!("{:+.1}", row.gain),
            percent(row.caught),
            percent(row.false_alarms),
            row.refused.to_string(),
        ]);
    }
    table
}
