//! Studies of tenants who game the scheduler: to share a victim's host, or to get better hardware.

pub mod exposure;
mod labels;
pub mod seeking;
mod site;
#[cfg(test)]
mod tests;

use foldhash::HashMap;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

pub use self::labels::read_labels;
use crate::name;
use crate::trace::Lifecycle;

fn share(part: usize, whole: usize) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// Gives a project to each VM that has none: one for each batch, or one of `projects` at random.
/// If such VMs shared one project, lanes would look free.
pub fn name_projects(trace: &mut Lifecycle, projects: Option<u32>, seed: u64) {
    let (mut batches, mut random) = (HashMap::default(), Pcg64Mcg::seed_from_u64(seed));
    for (at, vm) in trace.vms.iter_mut().enumerate().filter(|(_, vm)| vm.project.is_none()) {
        let mut new = || {
            let number = projects.map_or(at as u32, |projects| random.random_range(0..projects));
            name(format_args!("unnamed-{number}"))
        };
        vm.project = Some(match &vm.batch {
            Some(batch) => Clone::clone(batches.entry(batch.clone()).or_insert_with(new)),
            None => new(),
        });
    }
}
