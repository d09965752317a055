//! The state of the whole, on one page.

use axum::Json;
use berth_engine::reserve;
use chrono::{DateTime, Utc};
use serde::Serialize;
use utoipa::ToSchema;

use super::State;
use super::emergency::EmergencyState;
use super::error::Result;
use crate::app::App;
use crate::schedulers::{self, Enforcement, Scheduler};

#[derive(Serialize, ToSchema)]
pub struct Status {
    pub version: &'static str,
    pub follows_cloud: bool,
    /// Every change in the cloud before this time has been read.
    pub synced_until: Option<DateTime<Utc>>,
    pub enforcement: Enforcement,
    /// Why rules may not hold.
    pub not_enforced: Option<&'static str>,
    pub schedulers: Vec<Scheduler>,
    pub policy_version: u32,
    pub hosts: usize,
    pub hosts_in_use: usize,
    pub instances: usize,
    pub rules: usize,
    pub holds: usize,
    pub holds_overdue: usize,
    pub violations: usize,
    pub unlabelled_hosts: usize,
    pub reserves_lost: usize,
    pub emergency: EmergencyState,
}

impl Status {
    pub async fn of(app: &App) -> Result<Self> {
        let verdicts = app.store.survey(|store| store.read(reserve::verdicts)).await?;
        let (schedulers, findings) = (app.schedulers.active().await?, app.findings().await);
        let enforcement = schedulers::enforcement(&schedulers);
        Ok(app.store.read(|fleet| Self {
            version: env!("CARGO_PKG_VERSION"),
            follows_cloud: app.follower.is_some(),
            synced_until: app.store.cloud_cursor(),
            enforcement,
            not_enforced: app.caveat(enforcement),
            schedulers,
            policy_version: fleet.policy_version(),
            hosts: fleet.hosts().len(),
            hosts_in_use: fleet.hosts_in_use(),
            instances: fleet.instances().len(),
            rules: fleet.rules().count(),
            holds: fleet.holds().filter(|hold| hold.keeps_room()).count(),
            holds_overdue: app.overdue_holds(fleet).count(),
            violations: findings.violations.len(),
            unlabelled_hosts: findings.unlabelled_hosts.len(),
            reserves_lost: verdicts.iter().filter(|it| it.shortfall.is_some()).count(),
            emergency: EmergencyState::of(fleet),
        }))
    }
}

/// Shows what Berth knows, who calls it, and whether rules are enforced.
#[utoipa::path(get, path = "/v1/status", responses((status = OK, body = Status)))]
pub async fn show(app: State) -> Result<Json<Status>> {
    Status::of(&app).await.map(Json)
}
