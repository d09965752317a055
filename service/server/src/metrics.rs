//! What Prometheus scrapes. No label comes from the cloud, so the number of series is fixed.

use std::sync::atomic::Ordering;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::app::App;
use crate::ratios::metrics::RatioMetrics;

pub struct Metrics {
    decisions: Family<[(&'static str, &'static str); 1], Counter>,
    decision_seconds: Histogram,
    pub ratios: RatioMetrics,
}

impl Default for Metrics {
    fn default() -> Self {
        let decision_seconds = Histogram::new(exponential_buckets(0.0005, 2.0, 15));
        Self { decisions: Family::default(), decision_seconds, ratios: RatioMetrics::default() }
    }
}

impl Metrics {
    pub fn decided(&self, outcome: &'static str, took: Duration) {
        self.decisions.get_or_create(&[("outcome", outcome)]).inc();
        self.decision_seconds.observe(took.as_secs_f64());
    }
}

pub async fn render(app: &App) -> Result<String, std::fmt::Error> {
    let mut registry = Registry::with_prefix("berth");
    let Metrics { decisions, decision_seconds, ratios } = &app.metrics;
    ratios.register(&mut registry, app.leading.load(Ordering::Relaxed));
    registry.register("decisions", "Scheduling rounds, by outcome", decisions.clone());
    registry.register("decision_seconds", "Time to answer a round", decision_seconds.clone());

    let findings = app.findings().await;
    let mut gauge = |name, help, value: usize| {
        registry.register(name, help, ConstGauge::new(value as i64));
    };
    gauge("violations", "Rules that running VMs break", findings.violations.len());
    gauge("unlabelled_hosts", "Hosts that a rule cannot use", findings.unlabelled_hosts.len());
    app.store.read(|fleet| {
        let overdue = app.overdue_holds(fleet).count();
        gauge("hosts", "Hosts", fleet.hosts().len());
        gauge("hosts_in_use", "Hosts that have a VM", fleet.hosts_in_use());
        gauge("rules", "Isolation rules", fleet.rules().count());
        gauge(
            "rules_pending",
            "Owners whose rules a scheduler has yet to learn",
            berth_engine::open_pool::pending(fleet).len(),
        );
        gauge("instances", "VMs that are on a host", fleet.instances().len());
        gauge("holds", "Open holds", fleet.holds().filter(|hold| hold.keeps_room()).count());
        gauge("holds_overdue", "Holds that Nova may have abandoned", overdue);
    });
    if let Ok(active) = app.schedulers.active().await {
        let enforced = app.caveat(crate::schedulers::enforcement(&active)).is_none();
        gauge("enforcing", "Whether every scheduler obeys Berth", enforced.into());
    }
    for (name, help, value) in crate::plans::metrics::gauges(app).await {
        gauge(name, help, value);
    }
    let leading = app.leading.load(Ordering::Relaxed);
    gauge("leader", "Whether this replica runs the background loops", leading.into());
    let waiting = app.waiting.load(Ordering::Relaxed) as usize;
    gauge("decisions_waiting", "Requests that are waiting for holds to end", waiting);
    gauge("database_up", "Whether the database answers", app.store.is_up().into());
    if let Some(cursor) = app.store.cloud_cursor() {
        let age = (chrono::Utc::now() - cursor).num_seconds().max(0);
        gauge("sync_age_seconds", "Age of the last complete read of changes", age as _);
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
}
