//! The paper's evaluation (sections VII and VIII) on measured runs: fit beside the benchmarks, then
//! predict the applications beside each other.

use std::collections::BTreeSet;

use berth_engine::interference::slowdown::{Errors, SlowdownModel};
use berth_engine::interference::{IndexModel, Series};
use serde::Serialize;

use super::corun::{self, Pair, Unfit, train};
use super::perf::{self, Machine, Run};
use crate::report::{Table, percent};

/// What `scripts/corun.py` measured on a busy, shared virtual machine with no hardware counters.
pub fn built_in() -> Vec<Run> {
    let runs = perf::parse(include_str!("measured.csv"), "measured", Machine::default());
    runs.expect("a test reads the same file")
}

#[derive(Clone, Debug, Serialize)]
pub struct Score {
    pub model: &'static str,
    #[serde(flatten)]
    pub errors: Errors,
    /// The mean relative error of whole run times.
    pub run_time_error: f64,
    /// From the paper's tables 2 and 5.
    pub published_accuracy: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Prediction {
    pub pair: String,
    pub alone_s: f64,
    pub measured_s: f64,
    pub own_model_s: f64,
    pub single_model_s: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Study {
    /// Without them, only I1 and I2 take part.
    pub has_hardware_counters: bool,
    pub scores: Vec<Score>,
    pub predictions: Vec<Prediction>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StudyError {
    #[error(transparent)]
    Unfit(#[from] Unfit),
    #[error(
        "the study needs two or more applications, each run beside a benchmark and beside another \
         application; a benchmark is a neighbour that has no run beside anything"
    )]
    TooFew,
}

/// The runs beside benchmarks, and those beside applications.
struct Split(Vec<Pair>, Vec<Pair>);

impl Split {
    fn of(runs: &[Run], sample: impl Fn(&Run) -> Series) -> Result<Self, Unfit> {
        let pairs = corun::pairs(runs, sample)?;
        let applications: BTreeSet<String> =
            pairs.iter().map(|it| it.application.clone()).collect();
        let (tests, lessons) =
            pairs.into_iter().partition(|it| applications.contains(&it.neighbour));
        Ok(Self(lessons, tests))
    }

    /// Each test's measured and estimated slowdowns, by a model of the runs that `learns` picks.
    fn judge(
        &self,
        learns: impl Fn(&Pair, &Pair) -> bool,
        fit: impl Fn(Vec<&Pair>) -> Option<SlowdownModel>,
    ) -> Result<Vec<Vec<(f64, f64)>>, StudyError> {
        let one = |test: &Pair| {
            Some(test.judge(&fit(self.0.iter().filter(|it| learns(it, test)).collect())?))
        };
        let all: Option<Vec<_>> = self.1.iter().map(one).collect();
        all.filter(|all| !all.is_empty()).ok_or(StudyError::TooFew)
    }

    fn run_time_s(&self, test: usize, judged: &[Vec<(f64, f64)>]) -> f64 {
        let Pair { alone_s, measured_s, .. } = self.1[test];
        measured_s - Errors::of(&judged[test]).run_time_error_s(alone_s)
    }

    fn score(&self, model: &'static str, judged: &[Vec<(f64, f64)>], paper: Option<f64>) -> Score {
        let times = |n: usize| (self.1[n].measured_s, self.run_time_s(n, judged));
        let whole = Errors::of(&(0..judged.len()).map(times).collect::<Vec<_>>());
        let (errors, run_time_error) = (Errors::of(&judged.concat()), 1.0 - whole.accuracy);
        Score { model, errors, run_time_error, published_accuracy: paper }
    }
}

fn constant(intercept: f64) -> Option<SlowdownModel> {
    Some(SlowdownModel::new(intercept, [0.0; 4]))
}

pub fn run(runs: &[Run]) -> Result<Study, StudyError> {
    let alone = runs.iter().filter(|run| !run.name.contains('+'));
    let readings: Vec<_> = alone.flat_map(|run| &run.readings).map(|(_, it)| *it).collect();
    let indices = IndexModel::learn(&readings, None);
    let split = Split::of(runs, |run| run.series(&indices))?;
    let whole = Split::of(runs, |run| run.resampled(&indices, 1))?;

    let same = |lesson: &Pair, test: &Pair| lesson.application == test.application;
    let usual = |pairs: Vec<&Pair>| {
        let sum: f64 = pairs.iter().map(|pair| pair.measured_s / pair.alone_s).sum();
        constant(sum / pairs.len() as f64)
    };
    let own = split.judge(same, |pairs| train(pairs))?;
    let single = split.judge(|_, _| true, |pairs| train(pairs))?;
    let unseen = split.judge(|lesson, test| !same(lesson, test), |pairs| train(pairs))?;
    let unphased = whole.judge(same, |pairs| train(pairs))?;
    let scores = vec![
        split.score("for each application", &own, Some(0.90)),
        split.score("single", &single, None),
        split.score("single, application unseen", &unseen, Some(0.78)),
        whole.score("for each application, one interval", &unphased, None),
        split.score("baseline: its mean slowdown", &split.judge(same, usual)?, None),
        split.score("baseline: no slowdown", &split.judge(same, |_| constant(1.0))?, None),
    ];
    let predict = |(n, pair): (usize, &Pair)| Prediction {
        pair: format!("{}+{}", pair.application, pair.neighbour),
        alone_s: pair.alone_s,
        measured_s: pair.measured_s,
        own_model_s: split.run_time_s(n, &own),
        single_model_s: split.run_time_s(n, &single),
    };
    Ok(Study {
        has_hardware_counters: readings.iter().any(|reading| reading.complete().is_some()),
        scores,
        predictions: split.1.iter().enumerate().map(predict).collect(),
    })
}

impl Study {
    pub fn tables(&self) -> [Table; 2] {
        let two = |value: f64| format!("{value:.2}");
        let mut times = Table::new(["pair", "alone s", "measured s", "own model s", "single s"]);
        for it in &self.predictions {
            let seconds = [it.alone_s, it.measured_s, it.own_model_s, it.single_model_s].map(two);
            times.row([it.pair.escape_debug().to_string()].into_iter().chain(seconds));
        }
        let mut scores = Table::new(["model", "ME", "MSE", "Acc", "run time error", "paper's Acc"]);
        for Score { model, errors, run_time_error, published_accuracy } in &self.scores {
            let errors = [errors.mean_error, errors.mean_squared_error, errors.accuracy].map(two);
            let rest = [percent(*run_time_error), published_accuracy.map_or("-".into(), two)];
            scores.row([model.to_string()].into_iter().chain(errors).chain(rest));
        }
        [times, scores]
    }
}
