//! Where a VM would go and how many more would fit, with nothing held and nothing stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use berth_engine::Invalid;
use berth_engine::decide::{self, Call, Request};
use berth_engine::fleet::{Fleet, HostState};
use berth_engine::ids::{DecisionId, HostId, InstanceId, Name, ProjectId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::State;
use super::error::{ApiError, Result};
use super::explanations::RejectedHosts;
use super::extract::Body;
use super::size::checked_size;
use crate::clock;
use crate::flavor::ExtraSpecs;
use crate::store::decisions::Shortlisted;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    project: ProjectId,
    vcpus: u32,
    ram_mib: u32,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    extra_specs: ExtraSpecs,
    /// Other resource classes, such as `DISK_GB`.
    #[serde(default)]
    resources: BTreeMap<Name, u32>,
    /// The flavor's name, for the policy's overrides.
    flavor: Option<Name>,
    /// The image's id, for its interference profile.
    image: Option<Name>,
    /// Only hosts in this zone, in this aggregate, and among these. Hosts that are
    /// disabled or down are always left out.
    zone: Option<Name>,
    aggregate: Option<Name>,
    candidates: Option<Vec<HostId>>,
}

#[derive(Serialize, ToSchema)]
pub struct Prospect {
    /// Where it would go. Null is a refusal.
    host: Option<Shortlisted>,
    /// How many such VMs fit in all, this one included.
    fit: u64,
    /// How many of those fit within the forecast. Only `advise` mode admits the others.
    fit_within_forecast: u64,
    lawful_hosts: usize,
    rejections: Vec<RejectedHosts>,
}

/// Says where a VM would go now, and how many like it fit. Nova's other filters are not run.
#[utoipa::path(post, path = "/v1/what-if", request_body = Question, responses((status = OK, body = Prospect)))]
pub async fn ask(app: State, Body(question): Body<Question>) -> Result<Json<Prospect>> {
    let Question { project, flavor, image, zone, aggregate, candidates, .. } = question;
    let size =
        checked_size(question.vcpus, question.ram_mib, &question.extra_specs, &question.resources)?;
    app.require_synced()?;
    // A project that is new to Berth may already have rules, through its domain.
    let is_new = |fleet: &Fleet| fleet.has_domain_rules() && fleet.project(&project).is_none();
    if let Some(follower) = &app.follower
        && app.store.read_latest(is_new).await?
    {
        // One that Keystone does not know is a project to come, with no rules.
        follower.first_unknown([project.clone()].into()).await.map_err(ApiError::cloud)?;
    }
    let id = Uuid::new_v4();
    let mut request = Request {
        flavor,
        image,
        prefer: super::prefer::read(&Default::default(), &question.extra_specs).0,
        ..Request::new(InstanceId(id), project.into(), Arc::new(size), clock::now())
    };
    let name = id.to_string().parse().map_err(ApiError::unavailable)?;
    let call = Call { spares: 0, ..Call::new(DecisionId(id), name) };
    let prospect = app.store.survey(move |store| {
        store.read(|fleet| {
            let all = || fleet.hosts().iter().map(|state| &state.host);
            let is_zone = zone.iter().all(|name| all().any(|host| host.is_in_zone(name)));
            Invalid::unless(is_zone, "zone", "no host is in it")?;
            let is_aggregate =
                aggregate.iter().all(|name| all().any(|host| host.aggregates.contains(name)));
            Invalid::unless(is_aggregate, "aggregate", "no host is in it")?;
            let is_offered = |state: &&HostState| {
                let host = &state.host;
                host.is_in_service()
                    && zone.as_ref().is_none_or(|zone| host.is_in_zone(zone))
                    && aggregate.as_ref().is_none_or(|name| host.aggregates.contains(name))
            };
            let hosts: Vec<&HostState> = match &candidates {
                Some(ids) => ids.iter().filter_map(|id| fleet.host(*id)).collect(),
                None => fleet.hosts().iter().collect(),
            };
            request.candidates =
                Some(hosts.into_iter().filter(is_offered).map(|state| state.uuid).collect());
            let (decision, room) =
                (decide::decide(fleet, &request, &call), decide::room(fleet, &request));
            Ok::<_, Invalid>(Prospect {
                fit: room.all,
                fit_within_forecast: room.within_forecast,
                lawful_hosts: decision.shortlist.len() + decision.outranked.len(),
                host: decision.shortlist.into_iter().next().map(Into::into),
                rejections: decision.rejected.into_iter().map(Into::into).collect(),
            })
        })
    });
    Ok(Json(prospect.await??))
}
