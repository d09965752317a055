//! Progress through replays, whose number is not known beforehand.

use berth_sim::pack::{Strategy, Watch};
use indicatif::ProgressBar;

use crate::output;

/// Shows the replays that have begun, and how far they are.
pub(super) struct Bar(ProgressBar);

impl Bar {
    pub fn new() -> Self {
        Self(output::progress(0))
    }
}

impl Watch for Bar {
    fn begin(&self, strategy: Strategy, hosts: usize, vms: usize) {
        self.0.inc_length(vms as u64);
        self.0.set_message(format!("{strategy} on {hosts} hosts"));
    }

    fn advance(&self, vms: usize) {
        self.0.inc(vms as u64);
    }
}
