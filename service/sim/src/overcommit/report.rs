//! A whole study of one or more traces, as figures, tables and a page.

use berth_engine::Invalid;
use rayon::prelude::*;
use serde::Serialize;

use super::{
    BestStatic, Detection, Figures, Grid, Outcome, Predictor, Scores, Setup, Trend, best_static,
    detection, pooled, run, scores,
};
use crate::report::{Page, Series, Table, lines};

/// What to find out about each trace. It needs at least one setup and one predictor.
#[derive(Clone, Debug)]
pub struct Study {
    pub setups: Vec<Setup>,
    pub predictors: Vec<Predictor>,
    pub best_static: bool,
    /// The thesis's scores and F-scores, on the first setup.
    pub scores: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Findings {
    pub trace: String,
    pub vms: usize,
    pub days: f64,
    /// For each predictor, each shape and then, if there are several, all of them pooled.
    pub outcomes: Vec<Outcome>,
    /// Over all the shapes.
    pub best_static: Option<BestStatic>,
    pub scores: Vec<Scores>,
    pub detection: Vec<Detection>,
}

/// A predictor over all the traces.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub predictor: Predictor,
    /// On the worst trace and shape.
    pub most_overloaded: f64,
    /// The geometric mean of its CPU ratio over the one that the best static ratio reached.
    pub share_of_best_static: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    pub traces: Vec<Findings>,
    /// Empty without the best static ratios.
    pub summary: Vec<Summary>,
}

impl Study {
    /// How often [`Self::of`] calls `done`.
    pub fn parts(&self) -> usize {
        let scores = if self.scores { 2 * self.predictors.len() + 1 } else { 0 };
        self.predictors.len() * self.setups.len() + usize::from(self.best_static) + scores
    }

    pub fn of(
        &self,
        trace: String,
        grid: &Grid,
        done: &(impl Fn() + Sync),
    ) -> Result<Findings, Invalid> {
        let mut outcomes = Vec::new();
        let each = self.predictors.par_iter().map(|predictor| {
            let shapes = self.setups.par_iter().map(|setup| run(grid, setup, *predictor));
            shapes.inspect(|_| done()).collect::<Result<Vec<_>, _>>()
        });
        for shapes in each.collect::<Result<Vec<_>, _>>()? {
            let all = (shapes.len() > 1).then(|| pooled(&shapes));
            outcomes.extend(shapes.into_iter().chain(all));
        }
        let best = self.best_static.then(|| best_static(grid, &self.setups)).inspect(|_| done());
        let scored = if self.scores { &self.predictors[..] } else { &[] };
        let scored = [Trend::Rising, Trend::Falling].into_par_iter().flat_map(|trend| {
            scored.par_iter().map(move |predictor| scores(grid, &self.setups[0], *predictor, trend))
        });
        let detected = self.scores.then(|| detection(grid, &self.setups[0])).inspect(|_| done());
        Ok(Findings {
            trace,
            vms: grid.vms(),
            days: grid.days(),
            outcomes,
            best_static: best.transpose()?,
            scores: scored.inspect(|_| done()).collect::<Result<_, _>>()?,
            detection: detected.transpose()?.unwrap_or_default(),
        })
    }

    pub fn report(&self, traces: Vec<Findings>) -> Report {
        let summary = self.predictors.iter().filter_map(|&predictor| {
            let (mut logs, mut most_overloaded) = (0.0, 0.0);
            for findings in &traces {
                let own = findings.outcomes.iter().filter(|outcome| outcome.predictor == predictor);
                most_overloaded =
                    own.clone().map(Outcome::cpu_overloaded).fold(most_overloaded, f64::max);
                let best = &findings.best_static.as_ref()?.outcome;
                logs += (own.clone().next_back()?.cpu.ratio / best.cpu.ratio).ln();
            }
            let share_of_best_static = (logs / traces.len() as f64).exp();
            Some(Summary { predictor, most_overloaded, share_of_best_static })
        });
        Report { summary: summary.collect(), traces }
    }
}

fn percent(share: Option<f64>, decimals: usize) -> String {
    share.map_or("-".into(), |share| format!("{:.decimals$}%", share * 100.0))
}

fn cells(figures: Figures) -> [String; 4] {
    [
        format!("{:.2}", figures.ratio),
        percent(figures.utilisation, 0),
        percent(figures.overloaded, 2),
        format!("{:.1}", figures.ratio_changes_per_host_day),
    ]
}

impl Findings {
    fn tables(&self) -> Vec<(String, Table)> {
        let columns = ["used", "overloaded", "changes/day"];
        let header = [
            &["predictor", "host", "skipped", "CPU ratio"][..],
            &columns,
            &["RAM ratio"],
            &columns,
        ];
        let mut outcomes = Table::new(header.concat());
        let named = self.outcomes.iter().map(|outcome| (outcome.predictor.to_string(), outcome));
        let best =
            self.best_static.iter().map(|b| (format!("best {}", b.outcome.predictor), &b.outcome));
        for (name, Outcome { host, skipped, cpu, ram, .. }) in named.chain(best) {
            let start = [name, host.clone(), skipped.to_string()];
            outcomes.row(start.into_iter().chain(cells(*cpu)).chain(cells(*ram)));
        }
        let mut scores =
            Table::new(["predictor", "load", "mispredictions", "violations", "reductions"]);
        for row in &self.scores {
            let names = [row.predictor.to_string(), format!("{:?}", row.trend).to_lowercase()];
            let figures = [row.mispredictions, row.violations, row.reductions];
            scores.row(names.into_iter().chain(figures.map(|figure| format!("{figure:.2}"))));
        }
        let mut tests =
            Table::new(["test", "samples a window", "accuracy", "precision", "recall", "F-score"]);
        for row in &self.detection {
            let names = [row.test.to_owned(), row.window_samples.to_string()];
            let figures = [row.accuracy, row.precision, row.recall, row.f_score];
            tests.row(names.into_iter().chain(figures.map(|figure| format!("{figure:.2}"))));
        }
        let tables = [
            (format!("{}: {} VMs over {:.1} days", self.trace, self.vms, self.days), outcomes),
            ("Forecast errors, in hosts summed over a day's windows".into(), scores),
            ("Quiescence tests on injected changes".into(), tests),
        ];
        tables.into_iter().filter(|(_, table)| !table.rows.is_empty()).collect()
    }

    /// Each predictor over all the shapes, and the static ratios that were tried.
    fn chart(&self) -> Vec<Series> {
        let point = |outcome: &Outcome| (outcome.cpu.ratio, 100.0 * outcome.cpu_overloaded());
        let predictors = self.outcomes.chunk_by(|a, b| a.predictor == b.predictor).map(|shapes| {
            let all = &shapes[shapes.len() - 1];
            Series { name: all.predictor.to_string(), points: vec![point(all)] }
        });
        let statics = self.best_static.iter().map(|best| Series {
            name: "static ratios".into(),
            points: best.tried.iter().map(point).collect(),
        });
        predictors.chain(statics).collect()
    }
}

impl Report {
    fn summary_table(&self) -> Option<(String, Table)> {
        let mut table = Table::new(["predictor", "most overloaded", "of the best static ratio"]);
        for Summary { predictor, most_overloaded, share_of_best_static } in &self.summary {
            let figures =
                [percent(Some(*most_overloaded), 2), percent(Some(*share_of_best_static), 1)];
            table.row([predictor.to_string()].into_iter().chain(figures));
        }
        (!self.summary.is_empty()).then(|| ("CPU over all the traces".into(), table))
    }

    /// With their headings.
    pub fn tables(&self) -> Vec<(String, Table)> {
        self.traces.iter().flat_map(Findings::tables).chain(self.summary_table()).collect()
    }

    pub fn html(&self) -> String {
        let mut page = Page::new("Overselling");
        if let Some((heading, table)) = self.summary_table() {
            page.heading(&heading).table(&table);
        }
        for findings in &self.traces {
            for (n, (heading, table)) in findings.tables().iter().enumerate() {
                page.heading(heading);
                if n == 0 {
                    page.chart(&lines(
                        "CPU ratio reached",
                        "% of time overloaded",
                        &findings.chart(),
                    ));
                }
                page.table(table);
            }
        }
        page.finish()
    }
}
