//! Metrics of samples and ratios. No label comes from the cloud.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_engine::oversell::Resource;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::Progress;
use super::standing::Standings;
use crate::{clock, prometheus};

type ByOne = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Default)]
pub struct RatioMetrics {
    samples: ByOne,
    writes: ByOne,
    last_pass: Mutex<Option<LastPass>>,
    /// Whether it worked, and how many hosts it could not match.
    last_pull: Mutex<Option<(bool, usize)>>,
}

struct LastPass {
    progress: Progress,
    took: Duration,
    /// By resource and status.
    hosts: BTreeMap<(&'static str, String), i64>,
    overwritten: i64,
    too_full: i64,
}

impl RatioMetrics {
    pub fn took_samples(&self, outcome: &'static str, count: usize) {
        self.samples.get_or_create(&[("outcome", outcome)]).inc_by(count as u64);
    }

    pub fn pulled(&self, status: &prometheus::Status) {
        *self.last_pull.lock() = Some((status.error.is_none(), status.unmatched_hosts.len()));
    }

    pub(super) fn wrote(&self, outcome: &'static str) {
        self.writes.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub(super) fn passed<'a>(
        &self,
        progress: Progress,
        took: Duration,
        hosts: impl Iterator<Item = &'a Standings>,
    ) {
        let mut pass =
            LastPass { progress, took, hosts: BTreeMap::new(), overwritten: 0, too_full: 0 };
        for host in hosts {
            for resource in Resource::BOTH {
                let standing = host.of(resource);
                let status = serde_json::json!(standing.status);
                let status = status.as_str().unwrap_or_default().to_owned();
                *pass.hosts.entry((resource.pick("cpu", "ram"), status)).or_default() += 1;
                pass.overwritten += i64::from(standing.overwritten.is_some());
                pass.too_full += i64::from(standing.too_full);
            }
        }
        *self.last_pass.lock() = Some(pass);
    }

    /// The gauges come from the leader alone, so that they can be summed over replicas.
    pub fn register(&self, registry: &mut Registry, leading: bool) {
        registry.register("samples", "Samples taken in, by outcome", self.samples.clone());
        registry.register("ratio_writes", "Writes to Placement, by outcome", self.writes.clone());
        if let Some((up, unmatched)) = self.last_pull.lock().filter(|_| leading) {
            let [up, unmatched] = [up.into(), unmatched as i64].map(ConstGauge::<i64>::new);
            registry.register("prometheus_up", "Whether the last pull worked", up);
            registry.register("prometheus_unmatched_hosts", "Hosts with no target", unmatched);
        }
        let last_pass = self.last_pass.lock();
        let Some(pass) = last_pass.as_ref().filter(|_| leading) else { return };
        let hosts = Family::<[(&str, String); 2], Gauge>::default();
        for ((resource, status), count) in &pass.hosts {
            let labels = [("resource", resource.to_string()), ("status", status.clone())];
            hosts.get_or_create(&labels).set(*count);
        }
        registry.register(
            "ratio_hosts",
            "Hosts, by resource and by the state of its samples",
            hosts,
        );
        let age = clock::now().seconds_since(pass.progress.planned_at);
        for (name, help, value) in [
            ("ratios_overwritten", "Ratios that something else has set", pass.overwritten as f64),
            ("ratios_too_full", "Ratios that wait for room to be restored", pass.too_full as f64),
            ("ratios_guarded", "Whether the shim is enforcing", pass.progress.guarded.into()),
            ("ratio_pass_seconds", "Length of the last whole pass", pass.took.as_secs_f64()),
            ("ratio_pass_age_seconds", "Time since the last whole pass", age as f64),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
    }
}
