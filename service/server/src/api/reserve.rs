//! The failure reserves, and what the loss of some hosts would come to.

use std::collections::BTreeSet;

use axum::Json;
use berth_engine::fleet::Fleet;
use berth_engine::ids::HostId;
use berth_engine::moves::{Gain, Move, Proposal};
use berth_engine::recovery;
use berth_engine::reserve::{self, Reserve, ReserveState, Verdict};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::error::Result;
use super::extract::Body;
use super::{State, plans};
use crate::plans::BlockedVm;
use crate::plans::propose::Aim;

#[derive(Serialize, ToSchema)]
pub struct ReserveStanding {
    /// As in the policy. One for each zone is listed once for each.
    reserve: Reserve,
    state: ReserveState,
    /// Why it is lost.
    why: Option<String>,
    /// The hosts in service that it is for.
    hosts: usize,
    /// The hosts that boots are kept from.
    standby: Vec<HostId>,
    /// The hosts whose loss would displace the most.
    worst_loss: Vec<HostId>,
}

impl From<Verdict> for ReserveStanding {
    fn from(Verdict { reserve, state, shortfall, hosts, standby, worst_loss }: Verdict) -> Self {
        Self { reserve, state, why: shortfall.map(|it| it.to_string()), hosts, standby, worst_loss }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Reserves {
    reserves: Vec<ReserveStanding>,
    hosts_in_service: usize,
    hosts_in_use: usize,
    standby_hosts: usize,
    /// Empty hosts in service, less those on standby: what Berth saves, net of the reserves.
    spare_hosts: usize,
    /// VMs on hosts that are down.
    stranded_instances: usize,
}

impl Reserves {
    fn of(fleet: &Fleet) -> Self {
        let verdicts = reserve::verdicts(fleet);
        let standby: BTreeSet<_> = verdicts.iter().flat_map(|verdict| &verdict.standby).collect();
        Self {
            hosts_in_service: fleet.hosts().iter().filter(|it| it.host.is_in_service()).count(),
            hosts_in_use: fleet.hosts_in_use(),
            standby_hosts: standby.len(),
            spare_hosts: reserve::spare_hosts(fleet, &verdicts),
            stranded_instances: recovery::stranded(fleet),
            reserves: verdicts.into_iter().map(Into::into).collect(),
        }
    }
}

/// Shows whether each of the policy's reserves is there, and which hosts keep it.
#[utoipa::path(get, path = "/v1/reserve", responses((status = OK, body = Reserves)))]
pub async fn show(app: State) -> Result<Json<Reserves>> {
    Ok(Json(app.store.survey(|store| store.read(Reserves::of)).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Failure {
    /// The hosts that die.
    lose: Vec<HostId>,
    /// As in a plan.
    anywhere: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub struct Rehearsal {
    /// Whether every VM has a lawful place.
    survives: bool,
    moves: Vec<Move>,
    blocked: Vec<BlockedVm>,
    gain: Gain,
}

/// Says where the VMs of some hosts would go if those died now. Nothing is stored.
#[utoipa::path(post, path = "/v1/reserve/what-if", request_body = Failure, responses((status = OK, body = Rehearsal)))]
pub async fn rehearse(app: State, Body(failure): Body<Failure>) -> Result<Json<Rehearsal>> {
    let (Proposal { moves, blocked }, gain) =
        plans::work_out(&app, Aim::Lose(failure.lose), "lose", failure.anywhere).await?;
    let (survives, blocked) = (blocked.is_empty(), blocked.into_iter().map(Into::into).collect());
    Ok(Json(Rehearsal { survives, moves, blocked, gain }))
}
