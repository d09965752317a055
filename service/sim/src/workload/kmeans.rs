//! Weighted k-means in the plane, from k-means++ starts (Arthur and Vassilvitskii, SODA 2007).

use rand::distr::weighted::WeightedIndex;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

type Point = [f64; 2];

const STARTS: usize = 10;
const MOST_ROUNDS: usize = 100;

fn squared_distance(a: Point, b: Point) -> f64 {
    (a[0] - b[0]).powi(2) + (a[1] - b[1]).powi(2)
}

pub fn nearest(centres: &[Point], point: Point) -> usize {
    let distances = centres.iter().map(|centre| squared_distance(*centre, point)).enumerate();
    distances.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(index, _)| index)
}

/// Up to `k` centres of the weighted points, and fewer if fewer points differ.
pub fn centres(points: &[(Point, f64)], k: usize) -> Vec<Point> {
    let rng = &mut Pcg64Mcg::seed_from_u64(0);
    let tries = (0..STARTS).map(|_| {
        let centres = settle(points, spread_out(points, k, rng));
        (errors(points, &centres).sum::<f64>(), centres)
    });
    tries.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, centres)| centres).unwrap_or_default()
}

/// Each point's weighted squared distance to its centre, or its weight while there is no centre.
fn errors(points: &[(Point, f64)], centres: &[Point]) -> impl Iterator<Item = f64> {
    points.iter().map(|&(point, weight)| {
        weight * centres.get(nearest(centres, point)).map_or(1.0, |c| squared_distance(*c, point))
    })
}

fn spread_out(points: &[(Point, f64)], k: usize, rng: &mut impl Rng) -> Vec<Point> {
    let mut centres = Vec::new();
    while centres.len() < k {
        let Ok(far) = WeightedIndex::new(errors(points, &centres)) else { break };
        centres.push(points[rng.sample(far)].0);
    }
    centres
}

fn settle(points: &[(Point, f64)], mut centres: Vec<Point>) -> Vec<Point> {
    for _ in 0..MOST_ROUNDS {
        let mut sums = vec![[0.0; 3]; centres.len()];
        for &(point @ [x, y], weight) in points {
            let sum = &mut sums[nearest(&centres, point)];
            *sum = [sum[0] + weight * x, sum[1] + weight * y, sum[2] + weight];
        }
        let held = sums.iter().filter(|[.., weight]| *weight > 0.0);
        let moved: Vec<_> = held.map(|[x, y, weight]| [x / weight, y / weight]).collect();
        if moved == centres {
            break;
        }
        centres = moved;
    }
    centres
}
