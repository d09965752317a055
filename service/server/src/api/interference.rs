//! Interference profiles, and what is known of each host's contention and counters.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use berth_engine::fleet::{Change, Fleet, HostState};
use berth_engine::ids::{HostId, InstanceId, Name};
use berth_engine::interference::{Attachments, Contention, Indices, Pressure, Profile, Reading};
use berth_engine::pinning::wire::GuestReading;
use berth_engine::size::Cores;
use chrono::{DateTime, Utc};
use serde::Serialize;
use utoipa::ToSchema;

use super::error::{ApiError, Result};
use super::extract::{Body, Id, Query};
use super::paging::Paging;
use super::{State, known};
use crate::{agents, clock};

const MOST_PROFILES: usize = 1000;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ClimateSource)]
pub enum Source {
    Counters,
    /// It has no counters, or the policy does not predict.
    MeasuredContention,
}

#[derive(Serialize, ToSchema)]
pub struct HostClimate {
    uuid: HostId,
    name: Name,
    source: Source,
    contention: Option<Contention>,
    /// What its contention costs it in the ranking, from 0 to 1, before the weight.
    cost: f64,
    pressure: Option<Pressure>,
}

#[derive(Serialize, ToSchema)]
pub struct HostClimates {
    predict: bool,
    tolerance: f64,
    hosts: Vec<HostClimate>,
    next: Option<String>,
}

/// Lists the hosts that are contended, or whose counters are used to predict.
#[utoipa::path(get, path = "/v1/interference/hosts", params(Paging), responses((status = OK, body = HostClimates)))]
pub async fn hosts(app: State, Query(paging): Query<Paging>) -> Result<Json<HostClimates>> {
    let now = clock::now();
    let page = app.store.read_latest(|fleet| {
        let policy = &fleet.policy().interference;
        let describe = |state: &HostState| {
            let contention = state.climate().contention_at(now);
            let pressure = state.climate().pressure_at(now).filter(|_| policy.predict);
            let source = pressure.map(|_| Source::Counters);
            Some(HostClimate {
                source: source.or(contention.map(|_| Source::MeasuredContention))?,
                uuid: state.uuid,
                name: state.host.name.clone(),
                contention,
                cost: contention.map_or(0.0, |it| policy.cost_of(it.slowdown)),
                pressure,
            })
        };
        let known = fleet.hosts().iter().filter_map(describe);
        let (hosts, next) = paging.cut(known, |host| format!("{}/{}", host.name, host.uuid))?;
        Ok(Json(HostClimates { predict: policy.predict, tolerance: policy.tolerance, hosts, next }))
    });
    page.await?
}

#[derive(Serialize, ToSchema)]
pub struct CountedGuest {
    instance: InstanceId,
    seconds: f64,
    reading: Reading,
    indices: Indices,
}

#[derive(Serialize, ToSchema)]
pub struct HostCounters {
    cores: Cores,
    received_at: DateTime<Utc>,
    /// Guests take turns at the hardware counters, so only some have them in any one report.
    guests: Vec<CountedGuest>,
}

/// Shows what a host's agent last counted of each VM, and the indices that follow.
#[utoipa::path(get, path = "/v1/interference/hosts/{uuid}", params(("uuid" = HostId, Path)), responses((status = OK, body = HostCounters)))]
pub async fn counters(app: State, Id(id): Id<HostId>) -> Result<Json<HostCounters>> {
    let report = agents::report(app.store.pool(), id).await?;
    let known = app.store.read(|fleet| Some((fleet.host(id)?.host.cores, fleet.policy().clone())));
    let Some(((report, received_at, _), (cores, policy))) = report.zip(known) else {
        return Err(ApiError::not_found(format_args!("no agent has reported from host {id}")));
    };
    let model = policy.interference.indices.clone().unwrap_or_default();
    let describe = |guest: &GuestReading| {
        let reading = Reading::of(guest)?;
        let indices = model.indices(&reading, cores.into());
        Some(CountedGuest { instance: guest.instance, seconds: guest.seconds?, reading, indices })
    };
    let guests = report.guests.iter().filter_map(describe).collect();
    Ok(Json(HostCounters { cores, received_at, guests }))
}

#[derive(Serialize, ToSchema)]
pub struct ListedProfile {
    name: Name,
    duration_s: f64,
    mean: Indices,
    /// It has a slowdown model of its own.
    own_model: bool,
    attached_to: Attachments,
}

#[derive(Serialize, ToSchema)]
pub struct ListedProfiles {
    profiles: Vec<ListedProfile>,
    next: Option<String>,
}

/// Lists the profiles.
#[utoipa::path(get, path = "/v1/interference/profiles", params(Paging), responses((status = OK, body = ListedProfiles)))]
pub async fn list(app: State, Query(paging): Query<Paging>) -> Result<Json<ListedProfiles>> {
    let all = app.store.read_latest(|fleet| fleet.profiles().clone()).await?;
    let (page, next) = paging.cut(all, |(name, _)| name.to_string())?;
    let describe = |(name, profile): (Name, Arc<Profile>)| ListedProfile {
        name,
        duration_s: profile.series.duration_s(),
        mean: profile.series.mean(),
        own_model: profile.slowdown.is_some(),
        attached_to: profile.attached_to.clone(),
    };
    Ok(Json(ListedProfiles { profiles: page.into_iter().map(describe).collect(), next }))
}

fn find(fleet: &Fleet, name: &Name) -> Result<Arc<Profile>> {
    let found = fleet.profiles().get(name).cloned();
    found.ok_or_else(|| ApiError::not_found(format_args!("no profile `{name}`")))
}

/// Shows a profile.
#[utoipa::path(get, path = "/v1/interference/profiles/{id}", params(("id" = Name, Path)), responses((status = OK, body = Profile)))]
pub async fn show(app: State, Id(name): Id<Name>) -> Result<Json<Arc<Profile>>> {
    app.store.read_latest(|fleet| find(fleet, &name)).await?.map(Json)
}

/// Creates or replaces a profile. An image, a flavor or a project can have only one.
#[utoipa::path(
    put, path = "/v1/interference/profiles/{id}", params(("id" = Name, Path)),
    request_body = Profile, responses((status = OK, body = Profile)),
)]
pub async fn replace(
    app: State,
    Id(name): Id<Name>,
    Body(profile): Body<Profile>,
) -> Result<Json<Arc<Profile>>> {
    profile.validate()?;
    let old = app.store.read_latest(|fleet| find(fleet, &name).ok()).await?;
    let old = old.map(|old| old.attached_to.projects.clone()).unwrap_or_default();
    let listed = [("attached_to.projects".into(), &profile.attached_to.projects)];
    known::projects(&app, &listed, &old).await?;
    let profile = Arc::new(profile);
    let write = app.store.write(move |txn| {
        let others = || txn.fleet().profiles().iter().filter(|(other, _)| **other != name);
        for (other, its) in others() {
            if let Some((list, entry)) = its.attached_to.shared_with(&profile.attached_to) {
                let message = format!("`{entry}` already has the profile `{other}`");
                return Err(ApiError::conflict(message).at(format_args!("attached_to.{list}")));
            }
        }
        if others().count() >= MOST_PROFILES {
            return Err(ApiError::conflict(format_args!("there can be {MOST_PROFILES} profiles")));
        }
        txn.apply([Change::Profile(name, Some(profile.clone()))]);
        Ok(Json(profile))
    });
    write.await?
}

/// Deletes a profile.
#[utoipa::path(
    delete, path = "/v1/interference/profiles/{id}", params(("id" = Name, Path)),
    responses((status = NO_CONTENT, description = "The profile is deleted")),
)]
pub async fn delete(app: State, Id(name): Id<Name>) -> Result<StatusCode> {
    let write = app.store.write(move |txn| {
        find(txn.fleet(), &name)?;
        txn.apply([Change::Profile(name, None)]);
        Ok(StatusCode::NO_CONTENT)
    });
    write.await?
}
