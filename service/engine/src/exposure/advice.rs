//! The score, what each label adds to it, and which labels to hide.

use serde::Serialize;
use utoipa::ToSchema;

use super::ExposurePolicy;
use super::rows::Rows;
use super::space::{Encoding, Measure, Space};
use super::table::LabelTable;
use crate::Invalid;
use crate::ids::Name;

/// With more pairs of distinct hosts than this, shares and the search use a sample.
const PAIRS: usize = 1 << 14;
/// Four standard errors of that sample, near a score of 0.9.
const MARGIN: f64 = 0.01;
/// All pairs' weights add up to this. Whole numbers add faster than fractions.
const WHOLE: f64 = (1u32 << 31) as f64;
/// Up to this many labels, every set of them is tried.
const MOST_EXHAUSTIVE: usize = 12;
/// How many rows may be measured again in all, to check sets that only might do.
const ROWS_RECHECKED: usize = 200_000;

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct LabelShare {
    pub label: Name,
    pub values: u32,
    /// How many hosts have a value for it.
    pub hosts: usize,
    /// Each pair of unlike hosts is divided among the labels by their squared distances. The shares
    /// add up to 1, unless the score is 0.
    pub share: f64,
    /// The chance that the policy hides it from a project.
    pub hidden: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Advice {
    /// None, if the score is under the target as it is.
    pub labels: Vec<Name>,
    pub cost: f64,
    /// The score without them.
    pub heteroscore: f64,
    /// Every cheaper set was ruled out. Otherwise one may exist.
    pub cheapest: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Exposure {
    /// The share of pairs of hosts that tenants can tell apart, from 0 up to 1.
    pub heteroscore: f64,
    /// Every pair was counted. Otherwise the score is from a sample, to about 0.001.
    pub exact: bool,
    /// The score without the labels that the policy always hides.
    pub after_hiding: f64,
    pub hosts: usize,
    pub threshold: f64,
    pub encoding: Encoding,
    pub target: f64,
    /// From the largest share.
    pub labels: Vec<LabelShare>,
    /// What to hide to get under the target.
    pub hide: Advice,
}

impl LabelTable {
    pub fn heteroscore(&self, measure: Measure) -> Result<f64, Invalid> {
        let survey = Survey::new(self, measure)?;
        survey.score(&survey.all())
    }

    pub fn exposure(&self, measure: Measure, policy: &ExposurePolicy) -> Result<Exposure, Invalid> {
        let survey = Survey::new(self, measure)?;
        let space = survey.space(&survey.all())?;
        let (heteroscore, exact) = space.heteroscore(measure.reach());
        let pairs = Pairs::new(&space, self.columns.len(), measure.reach());
        let mut labels: Vec<LabelShare> = (self.columns.iter().zip(pairs.shares()))
            .map(|(column, share)| LabelShare {
                label: column.label.clone(),
                values: column.values,
                hosts: column.labelled(),
                share,
                hidden: policy.chance_of_hiding(&column.label),
            })
            .collect();
        let shown: Vec<usize> = (0..labels.len()).filter(|at| labels[*at].hidden < 1.0).collect();
        let after_hiding =
            if shown.len() == labels.len() { heteroscore } else { survey.score(&shown)? };
        let hide = if heteroscore < measure.target {
            Advice { labels: Vec::new(), cost: 0.0, heteroscore, cheapest: true }
        } else {
            let cost = |label| policy.costs.get(label).copied().unwrap_or(1.0);
            survey.advise(&pairs, &self.labels().map(cost).collect::<Vec<_>>())?
        };
        labels.sort_by(|a, b| b.share.total_cmp(&a.share).then(a.label.cmp(&b.label)));
        let (Measure { threshold, encoding, target }, hosts) = (measure, self.hosts);
        Ok(Exposure {
            heteroscore,
            exact,
            after_hiding,
            hosts,
            threshold,
            encoding,
            target,
            labels,
            hide,
        })
    }
}

struct Survey<'a> {
    table: &'a LabelTable,
    rows: Rows,
    measure: Measure,
}

impl<'a> Survey<'a> {
    fn new(table: &'a LabelTable, measure: Measure) -> Result<Self, Invalid> {
        measure.validate(&table.columns)?;
        Ok(Self { table, rows: table.rows(), measure })
    }

    fn all(&self) -> Vec<usize> {
        (0..self.table.columns.len()).collect()
    }

    fn space(&self, shown: &[usize]) -> Result<Space, Invalid> {
        let values: Vec<u32> = shown.iter().map(|at| self.table.columns[*at].values).collect();
        Space::new(&self.rows.only(shown), &values, self.measure.encoding)
    }

    fn score(&self, shown: &[usize]) -> Result<f64, Invalid> {
        Ok(self.space(shown)?.heteroscore(self.measure.reach()).0)
    }

    /// `pairs` ranks the sets of labels to leave shown, and each is then measured in full.
    fn advise(&self, pairs: &Pairs, costs: &[f64]) -> Result<Advice, Invalid> {
        let (target, rows) = (self.measure.target, self.rows.0.len());
        let exhaustive = costs.len() <= MOST_EXHAUSTIVE;
        // Hiding a label changes how gaps in the others are filled, which `pairs` cannot tell.
        let has_gaps = self.rows.0.iter().any(|(row, _)| row.contains(&0));
        let checks_all = has_gaps && exhaustive && rows << costs.len() <= ROWS_RECHECKED;
        let mut sets = vec![(Vec::new(), 0.0)];
        if exhaustive {
            let limit = if checks_all { 1.0 } else { target + MARGIN };
            pairs.every_set(&[], &vec![0.0; pairs.weights.len()], limit, &mut sets);
        } else {
            pairs.greedy_sets(costs, target, &mut sets);
        }
        let saved = |shown: &[usize]| shown.iter().map(|at| costs[*at]).sum::<f64>();
        sets.sort_by(|(a, one), (b, other)| {
            saved(b).total_cmp(&saved(a)).then(b.len().cmp(&a.len())).then(one.total_cmp(other))
        });
        let (mut rechecked, mut cheapest) = (0, exhaustive && (checks_all || !has_gaps));
        // Each set that fails shows how far the ranking can be out.
        let mut error = MARGIN;
        for (mut shown, estimate) in sets {
            if rechecked > ROWS_RECHECKED && estimate + error >= target && !shown.is_empty() {
                cheapest = false;
                continue;
            }
            rechecked += rows;
            shown.sort_unstable();
            let heteroscore = self.score(&shown)?;
            if heteroscore < target {
                let hidden = || (0..costs.len()).filter(|at| !shown.contains(at));
                let mut labels: Vec<Name> =
                    hidden().map(|at| self.table.columns[at].label.clone()).collect();
                labels.sort();
                let cost = hidden().map(|at| costs[at]).sum();
                return Ok(Advice { labels, cost, heteroscore, cheapest });
            }
            error = error.max(heteroscore - estimate);
        }
        unreachable!("with no label shown the score is 0, which is under any target")
    }
}

/// Pairs of hosts, with their squared distance along each label.
struct Pairs {
    weights: Vec<u32>,
    distances: Vec<Vec<f32>>,
    reach: f32,
}

/// Labels to leave shown, and about what they would score.
type Set = (Vec<usize>, f64);

impl Pairs {
    fn new(space: &Space, labels: usize, reach: f64) -> Self {
        let (points, hosts) = (&space.points.0, space.points.hosts() as f64);
        let (pairs, weights): (Vec<_>, Vec<_>) = if points.len().pow(2) <= 2 * PAIRS {
            let share = |a: usize, b: usize| (points[a].1 * points[b].1) as f64 / (hosts * hosts);
            let pairs = (0..points.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
            pairs.map(|(a, b)| ((a, b), (2.0 * share(a, b) * WHOLE).ceil() as u32)).unzip()
        } else {
            (space.sample(PAIRS), vec![(WHOLE / PAIRS as f64) as u32; PAIRS])
        };
        let along = |label| pairs.iter().map(|pair| space.squared(label, *pair) as f32).collect();
        let reach = reach as f32 * (1.0 + 1e-5);
        Self { weights, distances: (0..labels).map(along).collect(), reach }
    }

    /// The distances once `label` is shown too, and the score that they give.
    fn showing(&self, label: usize, sums: &[f32]) -> (Vec<f32>, f64) {
        let sums: Vec<f32> = sums.iter().zip(&self.distances[label]).map(|(a, b)| a + b).collect();
        let apart = sums.iter().zip(&self.weights).fold(0u32, |apart, (sum, weight)| {
            apart.wrapping_add(if *sum > self.reach { *weight } else { 0 })
        });
        (sums, f64::from(apart) / WHOLE)
    }

    fn shares(&self) -> Vec<f64> {
        let none = vec![0.0; self.weights.len()];
        let sums = (0..self.distances.len()).fold(none, |sums, label| self.showing(label, &sums).0);
        let part = |distances: &Vec<f32>| -> f64 {
            let pairs = distances.iter().zip(&sums).zip(&self.weights);
            let apart = pairs.filter(|((_, sum), _)| **sum > self.reach);
            apart.fold(0.0, |all, ((own, sum), weight)| {
                all + f64::from(own / sum) * f64::from(*weight)
            })
        };
        let parts: Vec<f64> = self.distances.iter().map(part).collect();
        let whole = parts.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        parts.iter().map(|part| part / whole).collect()
    }

    /// Every set that adds later labels to `shown`, and scores no more than `limit`.
    fn every_set(&self, shown: &[usize], sums: &[f32], limit: f64, into: &mut Vec<Set>) {
        for label in shown.last().map_or(0, |last| last + 1)..self.distances.len() {
            let (sums, score) = self.showing(label, sums);
            if score.min(1.0) <= limit {
                let shown = [shown, &[label]].concat();
                self.every_set(&shown, &sums, limit, into);
                into.push((shown, score));
            }
        }
    }

    /// Starts with nothing shown, since hiding one of several traits that go together changes
    /// nothing. Labels that are dear to hide and tell few hosts apart are shown first.
    fn greedy_sets(&self, costs: &[f64], target: f64, into: &mut Vec<Set>) {
        let spread = |label: usize| -> f64 {
            let pairs = self.distances[label].iter().zip(&self.weights);
            pairs.map(|(distance, weight)| f64::from(*distance) * f64::from(*weight)).sum()
        };
        let price = |label: usize| (spread(label) / costs[label].max(1e-9), label);
        let mut order: Vec<(f64, usize)> = (0..costs.len()).map(price).collect();
        order.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut shown, mut sums) = (Vec::new(), vec![0.0; self.weights.len()]);
        for (_, label) in order {
            let (more, score) = self.showing(label, &sums);
            if score < target {
                sums = more;
                shown.push(label);
                into.push((shown.clone(), score));
            }
        }
    }
}
