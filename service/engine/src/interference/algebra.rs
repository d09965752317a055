//! The linear algebra of the two fits. No matrix here has more than nine rows.

use std::array::from_fn;

use super::dot;

pub(super) type Matrix<const N: usize> = [[f64; N]; N];

/// A pivot below this share of its diagonal entry is rounding error.
const SINGULAR: f64 = 1e-12;

pub(super) fn product<const N: usize>(a: &Matrix<N>, b: &Matrix<N>) -> Matrix<N> {
    from_fn(|i| from_fn(|j| (0..N).map(|k| a[i][k] * b[k][j]).sum()))
}

pub(super) fn trace_of_product<const N: usize>(a: &Matrix<N>, b: &Matrix<N>) -> f64 {
    (0..N).flat_map(|i| (0..N).map(move |k| a[i][k] * b[k][i])).sum()
}

/// The lower factor of a symmetric matrix.
pub(super) struct Cholesky<const N: usize>(Matrix<N>);

impl<const N: usize> Cholesky<N> {
    /// `None` unless the matrix is positive definite.
    pub fn of(matrix: &Matrix<N>) -> Option<Self> {
        let mut lower = [[0.0; N]; N];
        for (i, j) in (0..N).flat_map(|i| (0..=i).map(move |j| (i, j))) {
            let rest = matrix[i][j] - dot(&lower[i][..j], &lower[j][..j]);
            lower[i][j] = match i == j {
                true => (rest > SINGULAR * matrix[i][i].abs()).then(|| rest.sqrt())?,
                false => rest / lower[j][j],
            };
        }
        Some(Self(lower))
    }

    pub fn solve(&self, mut x: [f64; N]) -> [f64; N] {
        for (i, row) in self.0.iter().enumerate() {
            x[i] = (x[i] - dot(&row[..i], &x[..i])) / row[i];
        }
        for i in (0..N).rev() {
            let later: f64 = (i + 1..N).map(|k| self.0[k][i] * x[k]).sum();
            x[i] = (x[i] - later) / self.0[i][i];
        }
        x
    }

    pub fn inverse(&self) -> Matrix<N> {
        from_fn(|i| self.solve(from_fn(|j| f64::from(i == j))))
    }

    pub fn log_determinant(&self) -> f64 {
        (0..N).map(|i| 2.0 * self.0[i][i].ln()).sum()
    }
}

/// The coefficients, none negative, that predict each row's value with the least squared error:
/// Lawson and Hanson's active set, on the normal equations.
pub fn nnls<const N: usize>(rows: &[([f64; N], f64)]) -> [f64; N] {
    let gram: Matrix<N> = from_fn(|i| from_fn(|j| rows.iter().map(|(x, _)| x[i] * x[j]).sum()));
    let moments: [f64; N] = from_fn(|i| rows.iter().map(|(x, y)| x[i] * y).sum());
    let negligible = 1e-11 * dot(&moments, &moments).sqrt();
    let solve = |free: &[bool; N]| {
        let kept =
            |i: usize, j: usize| if free[i] && free[j] { gram[i][j] } else { (i == j).into() };
        let factor = Cholesky::of(&from_fn(|i| from_fn(|j| kept(i, j))))?;
        Some(factor.solve(from_fn(|i| if free[i] { moments[i] } else { 0.0 })))
    };
    let (mut x, mut free) = ([0.0; N], [false; N]);
    // Exact arithmetic cannot cycle. The bound is for rounding.
    for _ in 0..30 * N {
        let slope: [f64; N] = from_fn(|i| moments[i] - dot(&gram[i], &x));
        let mut wanted: Vec<usize> =
            (0..N).filter(|i| !free[*i] && slope[*i] > negligible).collect();
        wanted.sort_by(|a, b| slope[*b].total_cmp(&slope[*a]));
        // A column that only repeats the free ones is passed over.
        let entering = wanted.into_iter().find_map(|i| {
            let goal = solve(&from_fn(|j| free[j] || j == i))?;
            (goal[i] > 0.0).then_some((i, goal))
        });
        let Some((entering, mut goal)) = entering else { break };
        free[entering] = true;
        loop {
            let blocking = (0..N).filter(|i| free[*i] && goal[*i] < 0.0);
            let steps = blocking.map(|i| (x[i] / (x[i] - goal[i]), i));
            let Some((step, leaving)) = steps.min_by(|a, b| a.0.total_cmp(&b.0)) else { break };
            x = from_fn(|i| (x[i] + step * (goal[i] - x[i])).max(0.0));
            (x[leaving], free[leaving]) = (0.0, false);
            goal = solve(&free).unwrap_or(x);
        }
        x = goal;
    }
    x
}
