//! Pulls samples from Prometheus, on the leader.
//!
//! Each host has a cursor, which starts days back and only moves on once its samples are stored.
//! A first start, a new host and an outage are thus all the same case.

mod assemble;
mod client;
mod matching;
pub mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_engine::host::Host;
use berth_engine::ids::{HostId, Name};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use utoipa::ToSchema;

use self::client::{Client, Series, Span};
use self::matching::{Matches, Target};
use self::settings::{PrometheusSettings, Query};
use crate::app::App;
use crate::clock;
use crate::samples::Batch;
use crate::store::notes;

pub const TICK: Duration = Duration::from_millis(500);
const CURSORS: &str = "prometheus cursors";
const STATUS: &str = "prometheus status";
const HOSTS_AT_ONCE: usize = 100;
const POINTS_AT_ONCE: i64 = 72;
/// Further behind than this, a host is read in the steps that it would be rolled up to anyway.
const FAR_BEHIND_S: i64 = 3600;
const BACKFILL_STEP_S: i64 = 300;
const MOST_STRAYS_LISTED: usize = 1000;

/// The time up to which each host has been read.
type Cursors = BTreeMap<HostId, i64>;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct UnmatchedHost {
    uuid: HostId,
    name: Name,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = PrometheusStatus)]
pub struct Status {
    /// When the last pull ended, in Unix seconds.
    pulled_at: Option<i64>,
    /// Why it failed.
    pub error: Option<String>,
    matched: usize,
    /// Matched hosts whose past is still being read.
    backfilling: usize,
    /// Hosts that no target was matched with, and so have no samples from Prometheus.
    pub unmatched_hosts: Vec<UnmatchedHost>,
    /// Targets that are no known host, up to 1,000.
    unmatched_targets: Vec<String>,
}

impl Status {
    pub async fn read(pool: &PgPool) -> sqlx::Result<Self> {
        Ok(notes::read(pool, STATUS).await?.unwrap_or_default())
    }
}

pub struct Puller {
    client: Client,
    settings: PrometheusSettings,
    /// When the next pull is due, and why the last one failed.
    next: parking_lot::Mutex<(Instant, Option<String>)>,
}

impl Puller {
    /// `None` if no Prometheus is configured.
    pub fn new(settings: &PrometheusSettings) -> Result<Option<Self>> {
        let Some(url) = &settings.url else { return Ok(None) };
        let label = &settings.host_label;
        let is_name = label.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        ensure!(is_name && !label.is_empty(), "`host_label` is not a label's name");
        let (client, next) = (Client::new(url, settings)?, (Instant::now(), None).into());
        Ok(Some(Self { client, settings: settings.clone(), next }))
    }

    fn interval_s(&self) -> i64 {
        self.settings.interval_s.get().into()
    }

    /// Fails for as long as the last pull has.
    pub async fn tick(&self, app: &App) -> Result<()> {
        let hosts = app.store.read(|fleet| fleet.hosts().len());
        if self.next.lock().0 <= Instant::now() && app.is_synced() && hosts > 0 {
            let until = Instant::now() + Duration::from_secs(self.interval_s() as u64);
            let mut status = Status::read(app.store.pool()).await?;
            let outcome = self.pull(app, &mut status, until).await;
            status.error = outcome.err().map(|error| format!("{error:#}"));
            status.pulled_at = Some(clock::now().0);
            *self.next.lock() = (until, status.error.clone());
            app.metrics.ratios.pulled(&status);
            notes::save(app.store.pool(), STATUS, &status).await?;
        }
        self.next.lock().1.clone().map_or(Ok(()), |error| Err(anyhow::anyhow!(error)))
    }

    /// Reads every host that is nearly up to date, then backfills the others until `until`.
    async fn pull(&self, app: &App, status: &mut Status, until: Instant) -> Result<()> {
        let (pool, now) = (app.store.pool(), clock::now());
        let hosts: Vec<Arc<Host>> =
            app.store.read(|fleet| fleet.hosts().iter().map(|state| state.host.clone()).collect());
        let matches = self.discover(&hosts, now.0).await?;
        let unmatched = hosts.iter().filter(|host| !matches.hosts.contains_key(&host.uuid));
        status.unmatched_hosts = unmatched
            .map(|host| UnmatchedHost { uuid: host.uuid, name: host.name.clone() })
            .collect();
        status.unmatched_targets =
            matches.strays.iter().take(MOST_STRAYS_LISTED).cloned().collect();
        status.matched = matches.hosts.len();

        let end = now.0 - now.0 % self.interval_s();
        let backfill_s = (i64::from(self.settings.backfill_days) * 86_400).max(self.interval_s());
        let (oldest, known) =
            (app.settings.ratios.oldest(now).0, notes::read(pool, CURSORS).await?);
        let known: Cursors = known.unwrap_or_default();
        let cursor = |id| known.get(&id).copied().unwrap_or(end - backfill_s).max(oldest);
        let is_followed = |id: &HostId| known.contains_key(id) || matches.hosts.contains_key(id);
        let followed = hosts.iter().map(|host| host.uuid).filter(is_followed);
        let mut cursors: Cursors = followed.map(|id| (id, cursor(id))).collect();

        let mut queue: BTreeMap<i64, Vec<HostId>> = BTreeMap::new();
        matches.hosts.keys().for_each(|id| queue.entry(cursors[id]).or_default().push(*id));
        let (mut outcome, mut has_backfilled) = (Ok(()), false);
        while let Some((from, mut waiting)) = queue.pop_last() {
            let Some(span) = next_span(from, end, self.interval_s()) else { continue };
            let backfills = end - from > FAR_BEHIND_S;
            if backfills && std::mem::replace(&mut has_backfilled, true) && Instant::now() > until {
                break;
            }
            let group = waiting.split_off(waiting.len().saturating_sub(HOSTS_AT_ONCE));
            outcome = self.pull_span(app, &matches, &group, span).await;
            if outcome.is_err() {
                break;
            }
            cursors.extend(group.iter().map(|id| (*id, span.end)));
            queue.entry(span.end).or_default().extend(group);
            queue.extend((!waiting.is_empty()).then_some((from, waiting)));
        }
        let behind = matches.hosts.keys().filter(|id| end - cursors[id] > FAR_BEHIND_S);
        status.backfilling = behind.count();
        notes::save(pool, CURSORS, &cursors).await?;
        outcome
    }

    async fn ask(&self, query: Query, targets: &[&str], span: Span) -> Result<Vec<Series>> {
        let window_s = span.step.max(self.settings.window_s.get().into());
        let Some(text) = self.settings.promql(query, targets, window_s) else { return Ok(vec![]) };
        self.client.range(&text, span).await.with_context(|| format!("the {query:?} query failed"))
    }

    pub async fn discover(&self, hosts: &[Arc<Host>], now: i64) -> Result<Matches> {
        let span = Span { start: now, end: now, step: 1 };
        let target = |Series { metric, .. }: Series| {
            let label = metric.get(&self.settings.host_label)?.clone();
            Some(Target { label, nodename: metric.get("nodename").cloned() })
        };
        let nodes = self.ask(Query::Hosts, &[], span).await?;
        let others = self.ask(Query::VmHosts, &[], span).await?;
        let [nodes, others] =
            [nodes, others].map(|found| found.into_iter().filter_map(target).collect::<Vec<_>>());
        let (hosts, aliases) = (hosts.to_vec(), self.settings.aliases.clone());
        let find = move || matching::find(&hosts, &aliases, &nodes, &others);
        Ok(tokio::task::spawn_blocking(find).await?)
    }

    async fn pull_span(
        &self,
        app: &App,
        all: &Matches,
        group: &[HostId],
        span: Span,
    ) -> Result<()> {
        let owned = |id: &HostId, labels: &BTreeSet<String>| {
            labels.iter().map(|label| (label.clone(), *id)).collect::<Vec<_>>()
        };
        let owners: BTreeMap<String, HostId> =
            group.iter().flat_map(|id| owned(id, &all.hosts[id])).collect();
        let targets: Vec<&str> = owners.keys().map(String::as_str).collect();
        let mut answers = Vec::new();
        for query in Query::OF_USE {
            answers.push((query, self.ask(query, &targets, span).await?));
        }
        let label = self.settings.host_label.clone();
        let batch = tokio::task::spawn_blocking(move || {
            let host_of = |series: &Series| owners.get(series.metric.get(&label)?).copied();
            let (mut batch, mut count) = (Batch::default(), 0);
            for (host, samples) in assemble::samples(&answers, span, host_of) {
                count += samples.len();
                batch.add(host, samples);
            }
            (batch, count)
        });
        let (batch, count) = batch.await?;
        batch.store(app.store.pool()).await?;
        app.metrics.ratios.took_samples("pulled", count);
        Ok(())
    }
}

/// The next times to ask about, after `from` and up to `end`.
fn next_span(from: i64, end: i64, interval_s: i64) -> Option<Span> {
    let far_behind = end - from > FAR_BEHIND_S;
    let step = if far_behind { interval_s.max(BACKFILL_STEP_S) } else { interval_s };
    let start = (from / step + 1) * step;
    let end = (end - end % step).min(start + (POINTS_AT_ONCE - 1) * step);
    (start <= end).then_some(Span { start, end, step })
}
