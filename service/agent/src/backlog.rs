//! Samples that Berth has not taken yet. Past a bound, the oldest go.

use std::collections::VecDeque;

use anyhow::Result;
use berth_engine::ids::HostId;
use berth_engine::oversell::HostSample;

use crate::client::{Client, Refusal};

/// A day's worth at the default interval.
const MOST_SAMPLES: usize = 2880;
/// 7 MB, which is six hours of 200 guests.
const MOST_VM_READINGS: usize = 150_000;
const SAMPLES_A_CALL: usize = 20;
/// After an outage every host has a backlog, and heartbeats must not wait for it.
const CALLS_A_CYCLE: usize = 5;

#[derive(Default)]
pub struct Backlog(VecDeque<HostSample>);

impl Backlog {
    pub fn add(&mut self, mut sample: HostSample) {
        sample.vms.shrink_to_fit();
        self.0.push_back(sample);
        let mut readings: usize = self.0.iter().map(|sample| sample.vms.len()).sum();
        while self.0.len() > MOST_SAMPLES || readings > MOST_VM_READINGS {
            readings -= self.0.pop_front().map_or(0, |oldest| oldest.vms.len());
        }
    }

    /// The newest go first, since ratios wait for those.
    pub async fn send(&mut self, client: &Client, host: HostId) -> Result<()> {
        for _ in 0..CALLS_A_CYCLE.min(self.0.len().div_ceil(SAMPLES_A_CALL)) {
            let rest = self.0.len().saturating_sub(SAMPLES_A_CALL);
            let outcome = client.push(host, &self.0.range(rest..).collect::<Vec<_>>()).await;
            let is_hopeless = |error: &anyhow::Error| {
                error.downcast_ref::<Refusal>().is_some_and(Refusal::is_of_the_body)
            };
            if outcome.as_ref().err().is_none_or(is_hopeless) {
                self.0.truncate(rest);
            }
            outcome?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use berth_engine::ids::{InstanceId, Timestamp};
    use berth_engine::oversell::VmSample;

    use super::*;

    #[test]
    fn a_long_outage_keeps_the_newest_samples_within_the_bound() {
        let vm =
            VmSample { instance: InstanceId::numbered(1), cpu_cores: None, ram_used_mib: None };
        for (guests, kept) in [(0, 2880), (200, 750)] {
            let mut backlog = Backlog::default();
            for at in (0..3000).map(Timestamp) {
                backlog.add(HostSample { at, vms: vec![vm; guests], ..HostSample::default() });
            }
            assert_eq!((backlog.0.len(), backlog.0[0].at.0), (kept, 3000 - kept as i64));
        }
    }
}
