//! The endless queue before one host. It depends on the seed and the host alone, and nobody jumps
//! it, so that no predictor gains by picking small or idle VMs.

use rand::{Rng, SeedableRng};
use rand_distr::Exp1;
use rand_pcg::Pcg64Mcg;

use super::grid::Vm;
use super::{STEP_S, STEPS_A_DAY};

const MEAN_STAY_STEPS: f64 = 5.0 * STEPS_A_DAY as f64;
/// After this many VMs that do not exist at the time, the host waits for the next step.
const MOST_DRAWS: usize = 100;

/// A VM of the trace on a host.
#[derive(Clone, Copy, Debug)]
pub(super) struct Guest<'a> {
    pub vm: &'a Vm,
    pub start: usize,
    pub end_s: i64,
    /// The step at which its series begins.
    origin: usize,
}

impl<'a> Guest<'a> {
    /// How much of `step` it is there for.
    pub fn presence(&self, step: usize) -> f32 {
        (self.end_s - step as i64 * STEP_S).min(STEP_S) as f32 * (1.0 / STEP_S as f32)
    }

    /// Its use on this host up to and including `step`.
    pub fn past(&self, resource: usize, step: usize) -> &'a [f32] {
        &self.vm.used[resource][self.start - self.origin..=step - self.origin]
    }

    pub fn used(&self, resource: usize, step: usize) -> f32 {
        self.vm.used[resource][step - self.origin]
    }
}

pub(super) struct Queue<'a> {
    random: Pcg64Mcg,
    /// With the number of steps that it would stay.
    head: Option<(&'a Vm, usize)>,
}

impl<'a> Queue<'a> {
    pub fn new(seed: u64, host: u32) -> Self {
        let seed = Pcg64Mcg::seed_from_u64(seed).random::<u64>() ^ u64::from(host);
        Self { random: Pcg64Mcg::seed_from_u64(seed), head: None }
    }

    /// The VM at the head, as it would be if admitted at `step`.
    pub fn peek(&mut self, vms: &[&'a Vm], step: usize) -> Option<Guest<'a>> {
        for _ in 0..MOST_DRAWS {
            let (vm, stay) = *self.head.get_or_insert_with(|| {
                let vm = vms[self.random.random_range(0..vms.len())];
                (vm, (self.random.sample::<f64, _>(Exp1) * MEAN_STAY_STEPS) as usize + 1)
            });
            let origin = vm.first.unwrap_or(step);
            let (now, last) = (step as i64 * STEP_S, origin as i64 * STEP_S + vm.seconds);
            if origin <= step && now < last {
                let leaves = vm.first.map_or(last, |_| now + stay as i64 * STEP_S);
                return Some(Guest { vm, start: step, end_s: leaves.min(last), origin });
            }
            self.head = None;
        }
        None
    }

    pub fn pop(&mut self) {
        self.head = None;
    }
}
