//! Hosts as points (the paper's Algorithm 2), and the share of pairs that lie apart (Algorithm 3).

use std::ops::Range;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::rows::{Node, Rows};
use super::table::Column;
use crate::Invalid;

/// Filled-in coordinates are means, and a distance of exactly the threshold must still count.
const ROUNDING: f64 = 1e-9;
const MOST_ONE_HOT_VALUES: u32 = 256;
/// In steps of a few nanoseconds.
const MOST_FILLING: usize = 300_000_000;
const MOST_COUNTING: usize = 20_000_000;
/// Where counting takes too long. The standard error is then 0.001 at most.
const PAIRS_SAMPLED: usize = 250_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Encoding {
    /// A label is one dimension, on which its values lie 1 apart.
    #[default]
    Ordinal,
    /// Each value is a dimension, so that any two lie the square root of 2 apart.
    OneHot,
}

/// How hosts are compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measure {
    /// Hosts no further apart than this are alike: the paper's `t_h`.
    pub threshold: f64,
    pub encoding: Encoding,
    /// The score to get under.
    pub target: f64,
}

impl Default for Measure {
    fn default() -> Self {
        Self { threshold: 1.0, encoding: Encoding::Ordinal, target: 0.9 }
    }
}

impl Measure {
    pub(super) fn validate(&self, columns: &[Column]) -> Result<(), Invalid> {
        let sane = (0.0..=1e6).contains(&self.threshold);
        Invalid::unless(sane, "threshold", "must be from 0 to 1000000")?;
        let sane = self.target > 0.0 && self.target <= 1.0;
        Invalid::unless(sane, "target", "must be above 0, and at most 1")?;
        let wide = columns.iter().find(|column| column.values > MOST_ONE_HOT_VALUES);
        match wide.filter(|_| self.encoding == Encoding::OneHot) {
            Some(Column { label, values, .. }) => Err(Invalid::new(
                "encoding",
                format!(
                    "one-hot takes {MOST_ONE_HOT_VALUES} values a label, and `{label}` has {values}"
                ),
            )),
            None => Ok(()),
        }
    }

    /// The largest squared distance between hosts that are alike.
    pub(super) fn reach(&self) -> f64 {
        self.threshold * self.threshold + ROUNDING
    }
}

/// The places that hosts take along one label's dimensions.
struct Axis {
    width: usize,
    coordinates: Vec<f64>,
}

impl Axis {
    /// Place 0 is the mean of the hosts that have the label, and place `v` is the value `v`.
    fn new(rows: &Rows, column: usize, values: u32, encoding: Encoding) -> Self {
        let (values, one_hot) = (values as usize, encoding == Encoding::OneHot);
        let width = if one_hot { values } else { 1 };
        let mut axis = Self { width, coordinates: vec![0.0; (values + 1) * width] };
        for value in 1..=values {
            let (dimension, size) = if one_hot { (value - 1, 1.0) } else { (0, value as f64) };
            axis.coordinates[value * width + dimension] = size;
        }
        let labelled = rows.0.iter().map(|(row, hosts)| (row[column], *hosts));
        axis.add_mean(labelled.filter(|(cell, _)| *cell > 0));
        let mean = axis.coordinates.split_off((values + 1) * width);
        axis.coordinates[..width].copy_from_slice(&mean);
        axis
    }

    fn place(&self, place: u32) -> &[f64] {
        &self.coordinates[place as usize * self.width..][..self.width]
    }

    /// Adds the mean of these places, weighted by their hosts.
    fn add_mean(&mut self, places: impl Iterator<Item = (u32, u64)>) -> u32 {
        let (start, mut total) = (self.coordinates.len(), 0.0);
        self.coordinates.resize(start + self.width, 0.0);
        let (known, sum) = self.coordinates.split_at_mut(start);
        for (place, hosts) in places {
            let place = &known[place as usize * self.width..];
            sum.iter_mut().zip(place).for_each(|(sum, x)| *sum += x * hosts as f64);
            total += hosts as f64;
        }
        sum.iter_mut().for_each(|sum| *sum /= total);
        (start / self.width) as u32
    }

    /// Sorts the places and merges equal ones. Returns the new number of each.
    fn sort(&mut self) -> Vec<u32> {
        let mut order: Vec<u32> = (0..(self.coordinates.len() / self.width) as u32).collect();
        order.sort_by(|a, b| self.place(*a).partial_cmp(self.place(*b)).expect("means are finite"));
        let (mut numbers, mut sorted) = (vec![0; order.len()], Vec::new());
        for (number, same) in order.chunk_by(|a, b| self.place(*a) == self.place(*b)).enumerate() {
            sorted.extend(self.place(same[0]));
            same.iter().for_each(|old| numbers[*old as usize] = number as u32);
        }
        self.coordinates = sorted;
        numbers
    }

    fn squared(&self, a: u32, b: u32) -> f64 {
        if self.width == 1 {
            return (self.coordinates[a as usize] - self.coordinates[b as usize]).powi(2);
        }
        self.place(a).iter().zip(self.place(b)).map(|(a, b)| (a - b).powi(2)).sum()
    }

    /// No two places are further apart than this, squared.
    fn span(&self) -> f64 {
        if self.width == 1 { self.squared(0, self.coordinates.len() as u32 - 1) } else { 2.0 }
    }
}

pub(super) struct Space {
    axes: Vec<Axis>,
    /// Each point's place on every axis.
    pub points: Rows,
}

impl Space {
    /// `values` has the number of values in each column of `rows`.
    pub fn new(rows: &Rows, values: &[u32], encoding: Encoding) -> Result<Self, Invalid> {
        let axis = |(column, values): (usize, &u32)| Axis::new(rows, column, *values, encoding);
        let mut axes: Vec<Axis> = values.iter().enumerate().map(axis).collect();
        let mut points = rows.0.clone();
        let missing = |at: &usize| rows.0[*at].0.iter().filter(|cell| **cell == 0).count();
        let mut is_leaf: Vec<bool> = (0..points.len()).map(|at| missing(&at) == 0).collect();
        let mut partial: Vec<usize> = (0..points.len()).filter(|at| !is_leaf[*at]).collect();
        // A row's descendants lack fewer values than it does, and so are judged before it.
        partial.sort_by_cached_key(missing);
        let trie = if partial.is_empty() { Vec::new() } else { rows.trie() };
        let (mut leaves, mut work) = (Vec::new(), 0);
        for at in partial {
            let row = &rows.0[at].0;
            leaves.clear();
            work += agreeing(&trie, 0..trie[0].len(), row, &mut leaves);
            leaves.retain(|other| is_leaf[*other]);
            // Policy 1: a leaf keeps the cloud's means, and any other row takes its leaves' means.
            is_leaf[at] = leaves.is_empty();
            for column in (0..row.len()).filter(|column| row[*column] == 0 && !is_leaf[at]) {
                let places = leaves.iter().map(|leaf| (rows.0[*leaf].0[column], rows.0[*leaf].1));
                points[at].0[column] = axes[column].add_mean(places);
                work += leaves.len() * axes[column].width;
            }
            let sparse = "too many hosts lack too many different labels to fill the gaps in";
            Invalid::unless(work <= MOST_FILLING, "labels", sparse)?;
        }
        for (column, axis) in axes.iter_mut().enumerate() {
            let numbers = axis.sort();
            points.iter_mut().for_each(|(row, _)| row[column] = numbers[row[column] as usize]);
        }
        Ok(Self { axes, points: Rows::new(points) })
    }

    /// The squared distance between two points along one label.
    pub fn squared(&self, column: usize, (a, b): (usize, usize)) -> f64 {
        self.axes[column].squared(self.points.0[a].0[column], self.points.0[b].0[column])
    }

    /// The points of pairs of hosts, always drawn alike.
    pub fn sample(&self, pairs: usize) -> Vec<(usize, usize)> {
        let of_point =
            |(at, (_, hosts)): (usize, &(_, u64))| std::iter::repeat_n(at, *hosts as usize);
        let hosts: Vec<usize> = self.points.0.iter().enumerate().flat_map(of_point).collect();
        let mut random = Pcg64Mcg::seed_from_u64(0);
        let mut draw = || hosts[random.random_range(0..hosts.len())];
        (0..pairs).map(|_| (draw(), draw())).collect()
    }

    /// Equation 3, and whether every pair was counted.
    pub fn heteroscore(&self, reach: f64) -> (f64, bool) {
        let trie = self.points.trie();
        let Some(top) = trie.first() else { return (0.0, true) };
        let mut rest = vec![0.0; self.axes.len()];
        for level in (1..rest.len()).rev() {
            rest[level - 1] = rest[level] + self.axes[level].span();
        }
        let mut counter = Counter { axes: &self.axes, trie: &trie, rest, work: 0 };
        let alike = counter.alike(0, 0..top.len(), 0..top.len(), reach);
        if counter.work <= MOST_COUNTING {
            return (1.0 - alike as f64 / (self.points.hosts() as f64).powi(2), true);
        }
        let is_apart = |pair: &(usize, usize)| {
            let mut sum = 0.0;
            (0..self.axes.len()).any(|column| {
                sum += self.squared(column, *pair);
                sum > reach
            })
        };
        let apart = self.sample(PAIRS_SAMPLED).into_iter().filter(is_apart).count();
        (apart as f64 / PAIRS_SAMPLED as f64, false)
    }
}

/// Finds the rows that have every value that `row` has (Definition 2). Returns the steps taken.
fn agreeing(
    trie: &[Vec<Node>],
    mut nodes: Range<usize>,
    row: &[u32],
    into: &mut Vec<usize>,
) -> usize {
    let level = &trie[0];
    if row[0] != 0 {
        let Ok(at) = level[nodes.clone()].binary_search_by_key(&row[0], |node| node.cell) else {
            return 1;
        };
        nodes = nodes.start + at..nodes.start + at + 1;
    }
    if row.len() == 1 {
        into.extend(nodes.clone());
        return nodes.len();
    }
    nodes.map(|at| 1 + agreeing(&trie[1..], level[at].children(), &row[1..], into)).sum()
}

/// Walks the trie against itself.
struct Counter<'a> {
    axes: &'a [Axis],
    trie: &'a [Vec<Node>],
    /// The most that the levels below each can add to a squared distance.
    rest: Vec<f64>,
    work: usize,
}

impl Counter<'_> {
    /// The pairs of hosts, one under each range of nodes, that the remaining levels keep in reach.
    fn alike(&mut self, level: usize, ours: Range<usize>, theirs: Range<usize>, reach: f64) -> u64 {
        let (axis, nodes) = (&self.axes[level], &self.trie[level]);
        let first = |node: &Node| axis.coordinates[node.cell as usize * axis.width];
        let (mirrored, mut from, mut pairs) = (ours == theirs, theirs.start, 0);
        for a in ours {
            if self.work > MOST_COUNTING {
                break;
            }
            // Nodes are in order of their first coordinate, so those in reach are one run.
            let start = if mirrored { a } else { from };
            for b in start..theirs.end {
                self.work += 1 + axis.width / 8;
                let gap = first(&nodes[b]) - first(&nodes[a]);
                if gap * gap > reach {
                    if gap > 0.0 {
                        break;
                    }
                    from = b + 1;
                    continue;
                }
                let left = reach - axis.squared(nodes[a].cell, nodes[b].cell);
                let found = if left >= self.rest[level] {
                    nodes[a].hosts * nodes[b].hosts
                } else if left >= 0.0 {
                    self.alike(level + 1, nodes[a].children(), nodes[b].children(), left)
                } else {
                    0
                };
                pairs += if mirrored && a != b { 2 * found } else { found };
            }
        }
        pairs
    }
}
