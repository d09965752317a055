//! What one customer had to itself over a period. It is written to be handed to that customer, so it
//! names no other project, no group and no VM but the customer's, and hosts only if asked.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use berth_engine::Invalid;
use berth_engine::dedicated::proof::{Fact, Moment, Proof, Sharing};
use berth_engine::ids::{DomainId, HostId, InstanceId, Name, ProjectId};
use berth_engine::isolation::{Kind, Owner};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::State;
use super::error::{ApiError, Result};
use super::extract::Query;
use crate::history::watch::{self, LONGEST_SILENCE};
use crate::history::{History, LoadError};

type Time = DateTime<Utc>;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WhichStatement {
    /// The customer is one of these three.
    project: Option<ProjectId>,
    domain: Option<DomainId>,
    group: Option<Name>,
    from: DateTime<Utc>,
    /// Now, if left out. The statement ends at Berth's latest look if that is earlier.
    to: Option<DateTime<Utc>>,
    /// Hosts' own names, in place of `host-1`, `host-2` and so on.
    #[serde(default)]
    host_names: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = StatementSpan)]
pub struct Span {
    from: DateTime<Utc>,
    to: DateTime<Utc>,
    hours: f64,
}

impl Span {
    fn new(from: Moment, to: Moment) -> Self {
        let time = |moment| Time::from_timestamp_micros(moment).unwrap_or_default();
        Self { from: time(from), to: time(to), hours: (to - from) as f64 / 3.6e9 }
    }
}

#[derive(Default, Serialize, ToSchema)]
pub struct HostHours {
    host: String,
    /// With a VM of the customer.
    hours: f64,
    /// Of those, under an `alone` or `friends` rule, and with no rule broken.
    dedicated_hours: f64,
}

#[derive(Serialize, ToSchema)]
pub struct RuleSpan {
    kind: Kind,
    level: Name,
    #[serde(flatten)]
    span: Span,
}

#[derive(Serialize, ToSchema)]
pub struct SharingSpan {
    what: Sharing,
    /// The customer's host. Under a rule above the host, the other VM may have been beside it.
    host: String,
    kind: Kind,
    level: Name,
    #[serde(flatten)]
    span: Span,
}

#[derive(Serialize, ToSchema)]
pub struct VmSpan {
    instance: InstanceId,
    host: String,
    #[serde(flatten)]
    span: Span,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum GapKind {
    NotWatching,
    NotEnforcing,
}

#[derive(Serialize, ToSchema)]
pub struct Gap {
    what: GapKind,
    why: String,
    #[serde(flatten)]
    span: Span,
}

#[derive(Serialize, ToSchema)]
pub struct Statement {
    customer: Owner,
    #[serde(flatten)]
    period: Span,
    host_hours: f64,
    dedicated_host_hours: f64,
    hosts: Vec<HostHours>,
    rules: Vec<RuleSpan>,
    /// Violations, exempt service VMs, and hosts shared under a rule below the host.
    sharing: Vec<SharingSpan>,
    /// When the rest cannot be relied on. Hours are counted through them, as Berth last knew things.
    gaps: Vec<Gap>,
    vms: Vec<VmSpan>,
}

/// States one customer's host-hours, with every violation, exempt VM and gap in the record.
#[utoipa::path(get, path = "/v1/dedicated/statement", params(WhichStatement), responses((status = OK, body = Statement)))]
pub async fn show(app: State, Query(which): Query<WhichStatement>) -> Result<Json<Statement>> {
    let WhichStatement { project, domain, group, from, to, host_names } = which;
    let customer = match (project, domain, group) {
        (Some(id), None, None) => Owner::Project(id),
        (None, Some(id), None) => Owner::Domain(id),
        (None, None, Some(name)) => Owner::Group(name),
        _ => {
            return Err(ApiError::invalid(
                "project",
                "give one of `project`, `domain` and `group`",
            ));
        }
    };
    let pool = app.store.pool();
    let (now, latest): (Time, Option<Time>) =
        sqlx::query_as("SELECT now(), max(until) FROM watches").fetch_one(pool).await?;
    let end = latest.filter(|latest| now - *latest <= LONGEST_SILENCE).unwrap_or(now);
    let to = to.map_or(end, |to| to.min(end));
    let sane = Time::UNIX_EPOCH <= from && from < to;
    Invalid::unless(sane, "from", format_args!("must be from 1970, and before {to}"))?;

    let turn = app.turn_to_replay().await?;
    let history = History::load(&app.store, customer.clone(), (from, to)).await;
    let mut history = history.map_err(|error| match error {
        LoadError::Database(error) => error.into(),
        LoadError::TooLong => ApiError::invalid("from", error),
    })?;
    let names =
        if host_names { std::mem::take(&mut history.host_names) } else { Default::default() };
    let replay = tokio::task::spawn_blocking(move || (history.replay(), turn).0);
    let proof = replay.await.map_err(ApiError::unavailable)?;
    let period = (from.timestamp_micros(), to.timestamp_micros());
    let owners = proof.rules.ended.iter().map(|(.., (owner, ..))| owner).collect();
    let gaps = gaps(watch::spans(pool, from, to).await?, period, &owners);
    Ok(Json(Statement::new(customer, period, proof, gaps, &names)))
}

impl Statement {
    fn new(
        customer: Owner,
        (from, to): (Moment, Moment),
        proof: Proof,
        gaps: Vec<Gap>,
        names: &BTreeMap<HostId, Name>,
    ) -> Self {
        let (mut hosts, mut sharing, mut vms) = (Vec::new(), Vec::new(), Vec::new());
        let mut numbers = BTreeMap::new();
        for (from, to, (id, fact)) in proof.hosts.ended {
            let number = *numbers.entry(id).or_insert_with(|| {
                let alias = || format!("host-{}", hosts.len() + 1);
                let host = names.get(&id).map_or_else(alias, Name::to_string);
                hosts.push(HostHours { host, ..HostHours::default() });
                hosts.len() - 1
            });
            let (span, host) = (Span::new(from, to), hosts[number].host.clone());
            match fact {
                Fact::Used => hosts[number].hours += span.hours,
                Fact::Dedicated => hosts[number].dedicated_hours += span.hours,
                Fact::Vm(instance) => vms.push(VmSpan { instance, host, span }),
                Fact::Shared(what, kind, level) => {
                    sharing.push(SharingSpan { what, host, kind, level, span });
                }
            }
        }
        let rule =
            |(from, to, (_, kind, level))| RuleSpan { kind, level, span: Span::new(from, to) };
        let total = |of: fn(&HostHours) -> f64| hosts.iter().fold(0.0, |sum, host| sum + of(host));
        Self {
            customer,
            period: Span::new(from, to),
            host_hours: total(|host| host.hours),
            dedicated_host_hours: total(|host| host.dedicated_hours),
            rules: proof.rules.ended.into_iter().map(rule).collect(),
            hosts,
            sharing,
            gaps,
            vms,
        }
    }
}

fn gaps(
    spans: Vec<watch::Span>,
    (from, to): (Moment, Moment),
    owners: &BTreeSet<&Owner>,
) -> Vec<Gap> {
    const UNWATCHED: &str = "Berth was not running, or could not read the cloud";
    const PENDING: &str = "a scheduler had yet to learn the rule";
    let (mut found, mut watched) = (Vec::new(), from);
    for (since, until, doubts) in &spans {
        let (since, until) = (since.timestamp_micros().max(from), until.timestamp_micros().min(to));
        found.push((GapKind::NotWatching, UNWATCHED, watched, since));
        watched = watched.max(until);
        let pending = doubts.pending.iter().any(|owner| owners.contains(owner)).then_some(PENDING);
        let why = doubts.not_enforced.as_deref().or(pending);
        found.extend(why.map(|why| (GapKind::NotEnforcing, why, since, until)));
    }
    found.push((GapKind::NotWatching, UNWATCHED, watched, to));
    found.retain(|(.., from, to)| from < to);
    found.sort_unstable();
    // Spans also end when another customer's rule is pending, which must not show.
    found.dedup_by(|next, kept| {
        let joins = (next.0, next.1) == (kept.0, kept.1) && next.2 <= kept.3;
        kept.3 = if joins { kept.3.max(next.3) } else { kept.3 };
        joins
    });
    found.sort_by_key(|gap| gap.2);
    let gap = |(what, why, from, to): (_, &str, _, _)| Gap {
        what,
        why: why.into(),
        span: Span::new(from, to),
    };
    found.into_iter().map(gap).collect()
}
