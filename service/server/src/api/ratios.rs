//! Allocation ratios: where they stand, and the way back.

use axum::http::StatusCode;
use axum::{Extension, Json};
use berth_engine::fleet::Fleet;
use berth_engine::ids::{HostId, Name};
use berth_engine::oversell::{Mode, Plan, Status};
use berth_engine::policy::Policy;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::State;
use super::error::{ApiError, Result};
use super::extract::{Body, Listing};
use super::paging::Paging;
use crate::access::Caller;
use crate::app::App;
use crate::ratios::Progress;
use crate::ratios::books::RatioChange;
use crate::ratios::quiet::QuietPeriods;
use crate::ratios::standing::Standings;
use crate::ratios::tables::{self, Action, Docs, HISTORIES, Order, PLANS, STANDINGS};
use crate::ratios::watch::Watch;

#[derive(Serialize, ToSchema)]
pub struct HostRatios {
    uuid: HostId,
    name: Name,
    #[serde(flatten)]
    standings: Standings,
}

#[derive(Serialize, ToSchema)]
pub struct Ratios {
    /// Some samples, hosts, order or change of policy are not yet reflected here.
    pending: bool,
    /// A restore or a resume has not yet been carried out.
    orders_pending: bool,
    /// When all hosts were last planned, in Unix seconds.
    planned_at: Option<i64>,
    /// Whether the shim is known to be enforcing, and to refuse on an outage.
    guarded: bool,
    hosts: Vec<HostRatios>,
    next: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WhichRatios {
    mode: Option<Mode>,
    /// Of CPU or of RAM.
    status: Option<Status>,
}

impl WhichRatios {
    fn wants(&self, Standings { cpu, ram, .. }: &Standings) -> bool {
        self.mode.is_none_or(|mode| mode == cpu.mode)
            && self.status.is_none_or(|status| [cpu.status, ram.status].contains(&status))
    }
}

/// Lists each host's original, advised and applied ratios, by name.
#[utoipa::path(get, path = "/v1/ratios", params(WhichRatios, Paging), responses((status = OK, body = Ratios)))]
pub async fn list(
    app: State,
    Listing(which, paging): Listing<WhichRatios>,
) -> Result<Json<Ratios>> {
    let pool = app.store.pool();
    let (arrivals, orders_pending): (bool, bool) = sqlx::query_as(
        "SELECT EXISTS (SELECT FROM sample_arrivals), EXISTS (SELECT FROM ratio_orders)",
    )
    .fetch_one(pool)
    .await?;
    let progress = Progress::read(pool).await?;
    let (version, hosts): (u32, Vec<_>) = (app.store.read_latest(|fleet| {
        (fleet.policy_version(), fleet.hosts().iter().map(|state| state.host.clone()).collect())
    }))
    .await?;
    let standings = Docs::read(pool, STANDINGS, None).await?;
    let planned = hosts.iter().filter_map(|host| {
        let standings = standings.get(host.uuid)?;
        Some(HostRatios { uuid: host.uuid, name: host.name.clone(), standings })
    });
    let planned: Vec<_> = planned.collect();
    let behind = progress.is_none_or(|last| last.policy_version != version);
    let pending = arrivals || orders_pending || behind || planned.len() < hosts.len();
    let wanted = planned.into_iter().filter(|host| which.wants(&host.standings));
    let (hosts, next) = paging.cut(wanted, |host| format!("{} {}", host.name, host.uuid))?;
    Ok(Json(Ratios {
        pending,
        orders_pending,
        planned_at: progress.map(|last| last.planned_at.0),
        guarded: progress.is_some_and(|last| last.guarded),
        hosts,
        next,
    }))
}

/// One host's ratios, with all that they were worked out from.
#[derive(Serialize, ToSchema)]
pub struct RatioDetail {
    #[serde(flatten)]
    pub standings: Standings,
    plan: Plan,
    /// Newest first: the last 50 of each cause.
    changes: Vec<RatioChange>,
    /// Of the last week, and up to an hour behind the samples.
    quiet_periods: QuietPeriods,
}

impl RatioDetail {
    /// `None` until the host has been planned.
    pub async fn read(app: &App, host: HostId) -> Result<Option<Self>> {
        let (pool, hosts) = (app.store.pool(), Some(std::slice::from_ref(&host)));
        let standings = Docs::read(pool, STANDINGS, hosts).await?.get(host);
        let plan = Docs::read(pool, PLANS, hosts).await?.get(host);
        let changes = tables::changes(pool, host).await?;
        let watch: Option<Watch> = Docs::read(pool, HISTORIES, hosts).await?.get(host);
        let quiet_periods = watch.unwrap_or_default().quiet;
        Ok(standings.zip(plan).map(|(standings, plan)| Self {
            standings,
            plan,
            changes,
            quiet_periods,
        }))
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = RatioSelection)]
pub struct Selection {
    /// Names or uuids. All hosts, if left out.
    hosts: Option<Vec<Name>>,
}

impl Selection {
    fn resolve(&self, fleet: &Fleet) -> Result<Option<Vec<HostId>>> {
        let Some(names) = &self.hosts else { return Ok(None) };
        let hosts = fleet.hosts().iter().map(|state| (&state.host.name, state.uuid));
        let by_name: foldhash::HashMap<_, _> = hosts.collect();
        let find = |(n, name): (usize, &Name)| {
            let by_uuid = name.as_str().parse().ok().map(HostId);
            let found = by_uuid.filter(|id| fleet.host(*id).is_some());
            found.or(by_name.get(name).copied()).ok_or_else(|| {
                ApiError::invalid(format_args!("hosts[{n}]"), format_args!("no host `{name}`"))
            })
        };
        names.iter().enumerate().map(find).collect::<Result<_>>().map(Some)
    }
}

/// Sets the hosts to `advise`, and has the ratios that Berth found put back.
///
/// `GET /v1/ratios` tells when that is done. A host that is too full follows as its VMs leave.
#[utoipa::path(post, path = "/v1/ratios/restore", request_body = Selection, responses((status = ACCEPTED)))]
pub async fn restore(
    app: State,
    caller: Extension<Caller>,
    Body(selection): Body<Selection>,
) -> Result<StatusCode> {
    let hosts = app.store.write(move |txn| {
        let (fleet, hosts) = (txn.fleet(), selection.resolve(txn.fleet())?);
        let policy = advising(fleet, hosts.as_deref());
        txn.set_policy(policy, caller.name.clone());
        Ok::<_, ApiError>(hosts)
    });
    Order { action: Action::Restore, hosts: hosts.await?? }.place(app.store.pool()).await?;
    Ok(StatusCode::ACCEPTED)
}

/// The policy, with nothing left in it that would write to these hosts again.
fn advising(fleet: &Fleet, hosts: Option<&[HostId]>) -> Policy {
    let mut policy = Policy::clone(fleet.policy());
    let ratios = &mut policy.ratios;
    let Some(hosts) = hosts else {
        ratios.mode = Mode::Advise;
        for scope in ratios.aggregates.values_mut().chain(ratios.hosts.values_mut()) {
            scope.mode = scope.mode.map(|_| Mode::Advise);
        }
        return policy;
    };
    for host in hosts.iter().filter_map(|id| fleet.host(*id)).map(|state| &state.host) {
        if ratios.mode_of(host) == Mode::Apply {
            let uuid = host.uuid.to_string().parse().ok();
            let key = uuid.filter(|uuid| ratios.hosts.contains_key(uuid));
            let own = ratios.hosts.entry(key.unwrap_or_else(|| host.name.clone())).or_default();
            own.mode = Some(Mode::Advise);
        }
    }
    policy
}

/// Has Berth write again to hosts on which its ratio was overwritten.
#[utoipa::path(post, path = "/v1/ratios/resume", request_body = Selection, responses((status = ACCEPTED)))]
pub async fn resume(app: State, Body(selection): Body<Selection>) -> Result<StatusCode> {
    let hosts = app.store.read_latest(|fleet| selection.resolve(fleet)).await??;
    Order { action: Action::Resume, hosts }.place(app.store.pool()).await?;
    Ok(StatusCode::ACCEPTED)
}
