//! Turns runs alone and runs beside a neighbour into slowdown models.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::interference::slowdown::{Errors, Neighbour, Observation, SlowdownModel};
use berth_engine::interference::{IndexModel, Series};
use serde::Serialize;

use super::perf::Run;
use crate::input::quoted;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unfit {
    #[error("no run is beside a neighbour; name those APP+NEIGHBOUR")]
    NoPairs,
    #[error("the run {} needs a run of {} alone", quoted(.0), quoted(.1))]
    NotAlone(String, String),
    #[error("there are two runs of {} alone", quoted(.0))]
    Twice(String),
    #[error("the run {} and its run alone must count `instructions`, or `progress`", quoted(.0))]
    NoProgress(String),
}

/// One application beside one neighbour, which starts with it and repeats until it ends.
#[derive(Clone, Debug, Serialize)]
pub struct Pair {
    pub application: String,
    pub neighbour: String,
    pub alone_s: f64,
    pub measured_s: f64,
    pub observations: Vec<Observation>,
}

/// `sample` cuts a run alone into intervals.
pub fn pairs(runs: &[Run], sample: impl Fn(&Run) -> Series) -> Result<Vec<Pair>, Unfit> {
    let mut alone = BTreeMap::new();
    for run in runs.iter().filter(|run| !run.name.contains('+')) {
        if alone.insert(run.name.as_str(), (run, sample(run))).is_some() {
            return Err(Unfit::Twice(run.name.clone()));
        }
    }
    let pair = |(run, (application, neighbour)): (&Run, (&str, &str))| {
        let missing = |name: &str| Unfit::NotAlone(run.name.clone(), name.into());
        let find = |name: &str| alone.get(name).ok_or_else(|| missing(name));
        let ((solo, own), (_, series)) = (find(application)?, find(neighbour)?);
        let slowdowns = run.progress.slowdowns(&solo.progress, own.samples.len());
        let slowdowns = slowdowns.ok_or_else(|| Unfit::NoProgress(run.name.clone()))?;
        let beside = Neighbour { series, head_start_s: 0.0, repeats: true };
        let observe = |(n, slowdown): (usize, f64)| Observation {
            own: own.samples[n].values(),
            neighbour: beside.at((n + 1) as f64 * own.period_s).unwrap_or_default(),
            slowdown,
        };
        Ok(Pair {
            application: application.into(),
            neighbour: neighbour.into(),
            alone_s: solo.duration_s(),
            measured_s: run.duration_s(),
            observations: slowdowns.into_iter().enumerate().map(observe).collect(),
        })
    };
    let together = runs.iter().filter_map(|run| Some((run, run.name.split_once('+')?)));
    let pairs: Vec<Pair> = together.map(pair).collect::<Result<_, _>>()?;
    if pairs.is_empty() { Err(Unfit::NoPairs) } else { Ok(pairs) }
}

pub fn train<'a>(pairs: impl IntoIterator<Item = &'a Pair>) -> Option<SlowdownModel> {
    let rows: Vec<_> = pairs.into_iter().flat_map(|pair| &pair.observations).copied().collect();
    (!rows.is_empty()).then(|| SlowdownModel::fit(&rows))
}

impl Pair {
    /// Each interval's measured slowdown, and the model's.
    pub fn judge(&self, model: &SlowdownModel) -> Vec<(f64, f64)> {
        let both = |it: &Observation| (it.slowdown, model.slowdown(&it.own, &it.neighbour));
        self.observations.iter().map(both).collect()
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Fitted {
    pub model: SlowdownModel,
    pub intervals: usize,
    /// On the runs that it was fitted to.
    pub errors: Errors,
    /// On each neighbour in turn, fitted without it. It needs two neighbours.
    pub held_out: Option<Errors>,
}

impl Fitted {
    fn to(pairs: &[&Pair]) -> Option<Self> {
        let model = train(pairs.iter().copied())?;
        let seen: Vec<_> = pairs.iter().flat_map(|pair| pair.judge(&model)).collect();
        let neighbours: BTreeSet<&String> = pairs.iter().map(|pair| &pair.neighbour).collect();
        let without = |neighbour: &String| {
            let (tests, rest): (Vec<&Pair>, Vec<&Pair>) =
                pairs.iter().partition(|pair| pair.neighbour == *neighbour);
            let model = train(rest)?;
            Some(tests.iter().flat_map(|pair| pair.judge(&model)).collect::<Vec<_>>())
        };
        let unseen: Option<Vec<_>> = neighbours.into_iter().map(without).collect();
        let held_out = unseen.map(|unseen| Errors::of(&unseen.concat()));
        Some(Self { model, intervals: seen.len(), errors: Errors::of(&seen), held_out })
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Models {
    pub single: Fitted,
    pub applications: BTreeMap<String, Fitted>,
    pub pairs: Vec<Pair>,
}

pub fn fit(runs: &[Run], indices: &IndexModel) -> Result<Models, Unfit> {
    let pairs = pairs(runs, |run| run.series(indices))?;
    let mut of: BTreeMap<String, Vec<&Pair>> = BTreeMap::new();
    pairs.iter().for_each(|pair| of.entry(pair.application.clone()).or_default().push(pair));
    let applications = of.into_iter().filter_map(|(name, own)| Some((name, Fitted::to(&own)?)));
    let applications = applications.collect();
    let single = Fitted::to(&pairs.iter().collect::<Vec<_>>()).ok_or(Unfit::NoPairs)?;
    Ok(Models { single, applications, pairs })
}
