//! What Prometheus scrapes. No label comes from the cloud, so the number of series is fixed.

use std::sync::atomic::Ordering;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::api::admission::Lane;
use crate::app::App;
use crate::ratios::metrics::RatioMetrics;

const OUTCOMES: [&str; 5] = ["placed", "refused", "declined", "shadow", "unavailable"];

type Counters = Family<[(&'static str, &'static str); 1], Counter>;

/// Each series starts at 0, or `rate()` would miss its first burst.
fn counters(label: &'static str, values: &[&'static str]) -> Counters {
    let family = Counters::default();
    values.iter().for_each(|value| drop(family.get_or_create(&[(label, value)])));
    family
}

pub struct Metrics {
    decisions: Counters,
    shed: Counters,
    decision_seconds: Histogram,
    pub ratios: RatioMetrics,
}

impl Default for Metrics {
    fn default() -> Self {
        let decision_seconds = Histogram::new(exponential_buckets(0.0005, 2.0, 15));
        let shed = counters("lane", &Lane::ALL.map(Lane::name));
        Self {
            decisions: counters("outcome", &OUTCOMES),
            shed,
            decision_seconds,
            ratios: RatioMetrics::default(),
        }
    }
}

impl Metrics {
    pub fn shed(&self, lane: Lane) {
        self.shed.get_or_create(&[("lane", lane.name())]).inc();
    }

    pub fn decided(&self, outcome: &'static str, took: Duration) {
        self.decisions.get_or_create(&[("outcome", outcome)]).inc();
        self.decision_seconds.observe(took.as_secs_f64());
    }
}

pub async fn render(app: &App) -> Result<String, std::fmt::Error> {
    let mut registry = Registry::with_prefix("berth");
    let Metrics { decisions, shed, decision_seconds, ratios } = &app.metrics;
    ratios.register(&mut registry, app.leading.load(Ordering::Relaxed));
    registry.register("decisions", "Scheduling rounds, by outcome", decisions.clone());
    registry.register("requests_shed", "Calls refused under overload, by lane", shed.clone());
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
    let ready = app.store.is_up() && app.is_synced();
    gauge("ready", "Whether this replica can decide", ready.into());
    if let Some(cursor) = app.store.cloud_cursor() {
        let age = (chrono::Utc::now() - cursor).num_seconds().max(0);
        gauge("sync_age_seconds", "Age of the last complete read of changes", age as _);
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
}
