//! What a rule would cost, before it is set.

use axum::Json;
use berth_engine::audit::Audit;
use berth_engine::dedicated::{self, Locked};
use berth_engine::fleet::{Change, Fleet};
use berth_engine::isolation::{Owner, Rule};
use berth_engine::moves::{Goal, Move};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use super::error::{ApiError, Result};
use super::extract::Body;
use super::{State, isolation};
use crate::plans::BlockedVm;
use crate::plans::propose::{self, Aim};

const MOST_MOVES: usize = 1000;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProposedRules {
    owner: Owner,
    /// In place of all that the owner has.
    rules: Vec<Rule>,
}

#[derive(Serialize, ToSchema)]
pub struct RulePreview {
    /// How many of these rules' violations there would be at once, and after the moves.
    violations: usize,
    violations_after: usize,
    /// Those of other rules. The moves repair them too.
    other_violations: usize,
    /// In order, and 1,000 at most. Once the rules are set, a rebalance makes them.
    moves: Vec<Move>,
    blocked: Vec<BlockedVm>,
    hosts_in_use: usize,
    hosts_in_use_after: usize,
    /// Under the rules in force, and under these after the moves.
    locks: Vec<Locked>,
    locks_after: Vec<Locked>,
}

fn broken(fleet: &Fleet, owner: &Owner) -> usize {
    Audit::gather(fleet, Some(owner)).run().violations.len()
}

/// Shows the hosts that rules would lock, and the moves that they need. It changes nothing.
#[utoipa::path(post, path = "/v1/isolation/preview", request_body = ProposedRules, responses((status = OK, body = RulePreview)))]
pub async fn show(app: State, Body(proposed): Body<ProposedRules>) -> Result<Json<RulePreview>> {
    let ProposedRules { owner, rules } = proposed;
    app.store.read_latest(|fleet| isolation::validate(fleet, &owner, &rules)).await??;
    let old: Vec<Rule> = app.store.read(|fleet| fleet.rules_of(&owner).cloned().collect());
    isolation::ask_keystone(&app, &owner, &rules, &old).await?;

    let _turn = app.turn_to_replay().await?;
    let (store, whose) = (app.store.clone(), owner.clone());
    let copy = spawn_blocking(move || {
        let mut fleet: Fleet = store.read(Clone::clone);
        let locks = dedicated::locked(&fleet, &whose);
        fleet.apply([Change::Rules(whose.clone(), Some(rules))]);
        (locks, broken(&fleet, &whose), fleet)
    });
    let (locks, violations, fleet) = copy.await.map_err(ApiError::unavailable)?;
    let aim = Aim::Rebalance { goals: vec![Goal::Repair], budget: MOST_MOVES };
    let planned = propose::work_out_on(&app, fleet, aim, false).await;
    let (proposal, gain, fleet) = planned.map_err(ApiError::cloud)?;
    let preview = spawn_blocking(move || RulePreview {
        violations,
        violations_after: broken(&fleet, &owner),
        other_violations: gain.before.violations.saturating_sub(violations),
        moves: proposal.moves,
        blocked: proposal.blocked.into_iter().map(Into::into).collect(),
        hosts_in_use: gain.before.hosts_in_use,
        hosts_in_use_after: gain.after.hosts_in_use,
        locks,
        locks_after: dedicated::locked(&fleet, &owner),
    });
    preview.await.map(Json).map_err(ApiError::unavailable)
}
