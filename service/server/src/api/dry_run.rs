//! What a policy would have done with the latest boots.

use std::sync::Arc;

use axum::Json;
use berth_engine::Invalid;
use berth_engine::decide::{GroupTerms, Request};
use berth_engine::hold::Operation;
use berth_engine::ids::{DecisionId, HostId, InstanceId, ProjectId};
use berth_engine::policy::Policy;
use berth_engine::replay::{Replayed, replay};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::error::{ApiError, Result};
use super::extract::Body;
use super::policy_history::{Difference, differences};
use super::{State, policy};
use crate::app::App;
use crate::store::decisions::{self, Filter, StoredDecision};

const MOST_DECISIONS: u32 = 2000;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Proposal {
    /// A whole policy. By default the one in force.
    policy: Option<Policy>,
    /// A merge patch on top of it.
    #[schema(value_type = Option<Object>)]
    patch: Option<serde_json::Map<String, Value>>,
    /// How many of the latest decisions to look at: 500 by default, and at most 2,000.
    decisions: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub struct ChangedBoot {
    decision: DecisionId,
    instance: InstanceId,
    project: ProjectId,
    /// Null is a refusal.
    current: Option<HostId>,
    proposed: Option<HostId>,
}

#[derive(Serialize, ToSchema)]
pub struct ReplayTotals {
    pub refused: usize,
    pub hosts_in_use: usize,
}

impl From<&Replayed> for ReplayTotals {
    fn from(replayed: &Replayed) -> Self {
        let refused = replayed.hosts.iter().filter(|host| host.is_none()).count();
        Self { refused, hosts_in_use: replayed.hosts_in_use }
    }
}

#[derive(Serialize, ToSchema)]
pub struct DryRun {
    changes: Vec<Difference>,
    /// Keys that name a host, an aggregate or a zone that no host has.
    unmatched: Vec<String>,
    boots: usize,
    current: ReplayTotals,
    proposed: ReplayTotals,
    /// How many boots only the proposal refuses.
    newly_refused: usize,
    /// The boots that end differently, oldest first.
    changed: Vec<ChangedBoot>,
}

/// Replays the latest boots on today's fleet, under the policy in force and under a proposal.
#[utoipa::path(post, path = "/v1/policy/dry-run", request_body = Proposal, responses((status = OK, body = DryRun)))]
pub async fn run(app: State, Body(proposal): Body<Proposal>) -> Result<Json<DryRun>> {
    let current = app.store.read_latest(|fleet| fleet.policy().clone()).await?;
    let base = proposal.policy.as_ref().unwrap_or(&current);
    let proposed = Arc::new(policy::patched(base, &proposal.patch.unwrap_or_default().into())?);
    app.store.read(|fleet| policy::check(fleet, &proposed))?;
    let changes = differences(&current, &proposed);
    let unmatched = app.store.read(|fleet| policy::unmatched(fleet, &proposed));
    let boots = latest_boots(&app, proposal.decisions).await?;
    let [before, after] = replay_under(&app, [current, proposed], &boots).await?;

    let outcomes = boots.into_iter().zip(before.hosts.iter().zip(&after.hosts));
    let differing = outcomes.filter(|(_, (current, proposed))| current != proposed);
    let changed =
        differing.map(|(StoredDecision { record, .. }, (&current, &proposed))| ChangedBoot {
            decision: record.id,
            instance: record.instance,
            project: record.belonging.project,
            current,
            proposed,
        });
    let changed: Vec<ChangedBoot> = changed.collect();
    Ok(Json(DryRun {
        changes,
        unmatched,
        boots: before.hosts.len(),
        current: (&before).into(),
        proposed: (&after).into(),
        newly_refused: changed.iter().filter(|boot| boot.proposed.is_none()).count(),
        changed,
    }))
}

/// Each instance's last word among the latest `decisions`, oldest first. Moves are left out.
pub async fn latest_boots(app: &App, decisions: Option<u32>) -> Result<Vec<StoredDecision>> {
    let (limit, range) = (decisions.unwrap_or(500), format!("must be from 1 to {MOST_DECISIONS}"));
    Invalid::unless((1..=MOST_DECISIONS).contains(&limit), "decisions", range)?;
    let mut found = decisions::find(app.store.pool(), &Filter::default(), limit).await?;
    let mut seen = HashSet::default();
    found.retain(|StoredDecision { record, .. }| {
        record.operation == Operation::Boot && record.count > 0 && seen.insert(record.instance)
    });
    found.reverse();
    Ok(found)
}

/// One at a time, since each copies the fleet.
pub async fn replay_under<const N: usize>(
    app: &App,
    policies: [Arc<Policy>; N],
    boots: &[StoredDecision],
) -> Result<[Replayed; N]> {
    let turn = app.turn_to_replay().await?;
    let (store, boots) = (app.store.clone(), boots.iter().map(request).collect::<Vec<_>>());
    let work = move || {
        let (_turn, fleet) = (turn, store.read(Clone::clone));
        policies.map(|policy| replay(fleet.clone(), policy, &boots))
    };
    tokio::task::spawn_blocking(work).await.map_err(ApiError::unavailable)
}

/// What Nova knew of each host at that moment, such as its builds in progress, is not kept.
fn request(decision: &StoredDecision) -> Request {
    let StoredDecision { record, outranked, rejections, .. } = decision;
    let shortlist = record.shortlist.iter().map(|listed| &listed.uuid);
    let offered = shortlist.chain(outranked).chain(rejections.iter().flat_map(|(_, hosts)| hosts));
    let group = |(policy, max_per_host)| GroupTerms { policy, max_per_host, members: Vec::new() };
    Request {
        candidates: Some(offered.copied().collect()),
        group: record.group_terms.map(group),
        flavor: record.flavor.clone(),
        image: record.image.clone(),
        seed: record.seed,
        prefer: (record.steered.preferences.iter())
            .map(|each| (each.label.clone(), each.values.clone()))
            .collect(),
        ..Request::new(
            record.instance,
            record.belonging.clone(),
            record.size.clone(),
            record.made_at,
        )
    }
}
