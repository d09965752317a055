//! The emergency mode. It is kept in the policy, whose versions record who declared or ended it.

use axum::{Extension, Json};
use berth_engine::Invalid;
use berth_engine::fleet::Fleet;
use berth_engine::ids::{Name, Timestamp};
use berth_engine::policy::Policy;
use berth_engine::recovery::Emergency;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::State;
use super::error::Result;
use super::extract::Body;
use crate::access::Caller;
use crate::app::App;
use crate::clock;

const USUAL_MINUTES: u32 = 60;
const MOST_MINUTES: u32 = 24 * 60;

#[derive(Serialize, ToSchema)]
pub struct EmergencyState {
    active: bool,
    /// Of the latest one, even if it is over.
    until: Option<DateTime<Utc>>,
    reason: Option<Name>,
}

impl EmergencyState {
    pub fn of(fleet: &Fleet) -> Self {
        let (policy, emergency) = (fleet.policy(), fleet.policy().emergency.as_ref());
        Self {
            active: policy.in_emergency(clock::now()),
            until: emergency.map(|it| clock::date(it.until)),
            reason: emergency.map(|it| it.reason.clone()),
        }
    }
}

/// Says whether an emergency is declared.
#[utoipa::path(get, path = "/v1/emergency", responses((status = OK, body = EmergencyState)))]
pub async fn show(app: State) -> Result<Json<EmergencyState>> {
    Ok(Json(app.store.read_latest(EmergencyState::of).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Declaration {
    reason: Name,
    /// How long it lasts: 60 by default, and at most 1,440.
    minutes: Option<u32>,
}

/// Lets evacuations and drains go past the CPU forecast for a time. Rules and RAM still bind.
#[utoipa::path(put, path = "/v1/emergency", request_body = Declaration, responses((status = OK, body = EmergencyState)))]
pub async fn declare(
    app: State,
    caller: Extension<Caller>,
    Body(Declaration { reason, minutes }): Body<Declaration>,
) -> Result<Json<EmergencyState>> {
    let (minutes, range) =
        (minutes.unwrap_or(USUAL_MINUTES), format!("must be from 1 to {MOST_MINUTES}"));
    Invalid::unless((1..=MOST_MINUTES).contains(&minutes), "minutes", range)?;
    tracing::warn!("{} declares an emergency for {minutes} minutes: {reason}", caller.name);
    let until = Timestamp(clock::now().0 + 60 * i64::from(minutes));
    change(&app, &caller, move |emergency| *emergency = Some(Emergency { until, reason })).await
}

/// Ends the emergency before its time.
#[utoipa::path(delete, path = "/v1/emergency", responses((status = OK, body = EmergencyState)))]
pub async fn end(app: State, caller: Extension<Caller>) -> Result<Json<EmergencyState>> {
    let cut_short = |it: &mut Emergency| it.until = it.until.min(clock::now());
    change(&app, &caller, move |emergency| emergency.iter_mut().for_each(cut_short)).await
}

async fn change(
    app: &App,
    caller: &Caller,
    edit: impl FnOnce(&mut Option<Emergency>) + Send + 'static,
) -> Result<Json<EmergencyState>> {
    let author = caller.name.clone();
    let write = app.store.write(move |txn| {
        let mut policy = Policy::clone(txn.fleet().policy());
        edit(&mut policy.emergency);
        txn.set_policy(policy, author);
        EmergencyState::of(txn.fleet())
    });
    Ok(Json(write.await?))
}
