//! Hosts, with their capacity account.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use berth_engine::Invalid;
use berth_engine::fleet::{Fleet, HostState};
use berth_engine::ids::{DecisionId, HostId, InstanceId, Name, ProjectId};
use berth_engine::size::{Cores, Mib, Vcpus};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::State;
use super::agents::AgentStatus;
use super::error::{ApiError, Result};
use super::extract::{Id, Listing};
use super::paging::Paging;
use super::ratios::RatioDetail;
use crate::ratios::standing::Standings;
use crate::ratios::tables::{Docs, STANDINGS};

/// What the VMs that are on the host add up to. Holds are not counted.
use crate::store::Store;

/// For more hosts, reading the whole table is quicker than looking each up.
const FEW: usize = 2000;

#[derive(Serialize, ToSchema)]
pub struct Used {
    vcpus: u64,
    ram_mib: u64,
    /// The level pools and the dynamic pool's forecast peak.
    cores: f64,
    pool_cores: u64,
    /// Huge pages, and the forecast peak of other RAM.
    peak_ram_mib: f64,
}

#[derive(Serialize, ToSchema)]
pub struct HostSummary {
    uuid: HostId,
    name: Name,
    /// Shared CPUs, less those reserved.
    vcpus: Cores,
    ram_mib: Mib,
    domains: BTreeMap<Name, BTreeSet<Name>>,
    /// The ratios in Placement.
    cpu_ratio: Option<f64>,
    ram_ratio: Option<f64>,
    /// Missing until the host has been planned.
    advised_cpu_ratio: Option<f64>,
    advised_ram_ratio: Option<f64>,
    instances: usize,
    /// How many projects have a VM on it.
    projects: usize,
    holds: usize,
    used: Used,
}

impl HostSummary {
    fn new(fleet: &Fleet, state: &HostState) -> Self {
        let (host, load) = (&state.host, state.settled());
        let usage = state.capacity.usage(load);
        let vms = state.residents().iter().filter_map(|resident| fleet.instance(resident.instance));
        let projects: foldhash::HashSet<_> = vms.map(|vm| &vm.belonging.project).collect();
        Self {
            uuid: host.uuid,
            name: host.name.clone(),
            vcpus: host.cores,
            ram_mib: host.ram_mib,
            domains: host.domains.clone(),
            cpu_ratio: host.cpu_ratio,
            ram_ratio: host.ram_ratio,
            advised_cpu_ratio: None,
            advised_ram_ratio: None,
            instances: state.residents().len(),
            projects: projects.len(),
            holds: state.holds().len(),
            used: Used {
                vcpus: load.vcpus,
                ram_mib: load.ram_mib,
                cores: usage.cores,
                pool_cores: load.pool_cores,
                peak_ram_mib: usage.ram_mib,
            },
        }
    }

    fn add_advice(&mut self, standings: &Standings) {
        self.advised_cpu_ratio = Some(standings.cpu.advised);
        self.advised_ram_ratio = Some(standings.ram.advised);
    }
}

#[derive(Serialize, ToSchema)]
pub struct Hosts {
    hosts: Vec<HostSummary>,
    next: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WhichHosts {
    name: Option<Name>,
    /// The name of a zone, a rack, or a domain at any other level.
    domain: Option<Name>,
    aggregate: Option<Name>,
    /// Only hosts where this project has a VM.
    project: Option<ProjectId>,
    empty: Option<bool>,
}

impl WhichHosts {
    fn wants(&self, fleet: &Fleet, state: &HostState) -> bool {
        let (host, residents) = (&state.host, state.residents());
        let vms = || residents.iter().filter_map(|resident| fleet.instance(resident.instance));
        self.name.as_ref().is_none_or(|name| [&host.name, &host.service].contains(&name))
            && self
                .domain
                .as_ref()
                .is_none_or(|name| host.domains.values().any(|all| all.contains(name)))
            && self.aggregate.as_ref().is_none_or(|name| host.aggregates.contains(name))
            && self.project.as_ref().is_none_or(|id| vms().any(|vm| vm.belonging.project == *id))
            && self.empty.is_none_or(|empty| empty == residents.is_empty())
    }
}

/// Lists the hosts, by name.
#[utoipa::path(get, path = "/v1/hosts", params(WhichHosts, Paging), responses((status = OK, body = Hosts)))]
pub async fn list(app: State, Listing(which, paging): Listing<WhichHosts>) -> Result<Json<Hosts>> {
    let page = app.store.survey(move |store| {
        let all: Vec<HostId> = store.read(Fleet::host_ids);
        let wanted: Vec<_> = store.read_each(all, |fleet, id| {
            fleet.host(id).filter(|state| which.wants(fleet, state)).map(|state| state.host.clone())
        });
        let (hosts, next) = paging
            .cut(wanted.into_iter().flatten(), |host| format!("{} {}", host.name, host.uuid))?;
        let hosts: Vec<_> = store
            .read_each(hosts, |fleet, host| Some(HostSummary::new(fleet, fleet.host(host.uuid)?)));
        Ok::<_, Invalid>((hosts.into_iter().flatten().collect::<Vec<_>>(), next))
    });
    let (mut hosts, next) = page.await??;
    let few: Option<Vec<HostId>> =
        (hosts.len() <= FEW).then(|| hosts.iter().map(|host| host.uuid).collect());
    let standings = Docs::read(app.store.pool(), STANDINGS, few.as_deref()).await?;
    let add_advice = move |_: &Store| {
        for host in &mut hosts {
            standings.get(host.uuid).inspect(|standings| host.add_advice(standings));
        }
        hosts
    };
    Ok(Json(Hosts { hosts: app.store.apart(add_advice).await, next }))
}

#[derive(Serialize, ToSchema)]
pub struct HostNames {
    names: BTreeMap<HostId, Name>,
}

/// Gives every host's name by its uuid, which is far quicker than listing the hosts.
#[utoipa::path(get, path = "/v1/host-names", responses((status = OK, body = HostNames)))]
pub async fn names(app: State) -> Result<Json<HostNames>> {
    let named = |fleet: &Fleet| {
        fleet.hosts().iter().map(|it| (it.uuid, it.host.name.clone())).collect::<Vec<_>>()
    };
    let names = app.store.survey(move |store| store.read(named).into_iter().collect()).await?;
    Ok(Json(HostNames { names }))
}

#[derive(Serialize, ToSchema)]
pub struct Resident {
    uuid: InstanceId,
    project: ProjectId,
    vcpus: Vcpus,
    ram_mib: Mib,
    cpu_level: Option<f64>,
    /// If its vCPUs differ in level. `cpu_level` is then the loosest.
    cpu_template: Option<String>,
    /// The host's samples include it from this time on.
    since: DateTime<Utc>,
}

#[derive(Serialize, ToSchema)]
pub struct Pool {
    cpu_level: f64,
    vcpus: u64,
}

#[derive(Serialize, ToSchema)]
pub struct HostDetail {
    #[serde(flatten)]
    summary: HostSummary,
    aggregates: BTreeSet<Name>,
    traits: BTreeSet<Name>,
    /// How much Placement hands out of each other resource class.
    resources: BTreeMap<Name, u64>,
    pools: Vec<Pool>,
    /// A VM that is moving, or whose move can be reverted, is on two hosts.
    residents: Vec<Resident>,
    held_by: Vec<DecisionId>,
    /// Missing until the host has been planned.
    ratios: Option<RatioDetail>,
    /// Missing if the host's agent has never reported.
    agent: Option<AgentStatus>,
}

impl HostDetail {
    fn new(fleet: &Fleet, state: &HostState) -> Self {
        let residents = state.residents().iter().filter_map(|resident| {
            Some(Resident {
                uuid: resident.instance,
                project: fleet.instance(resident.instance)?.belonging.project.clone(),
                vcpus: resident.size.vcpus,
                ram_mib: resident.size.ram_mib,
                cpu_level: resident.size.cpu_level.map(f64::from),
                cpu_template: resident.size.cpu_template.as_ref().map(ToString::to_string),
                since: crate::clock::date(resident.since),
            })
        });
        let mut residents: Vec<Resident> = residents.collect();
        residents.sort_by_key(|resident| resident.uuid);
        let pools = state.settled().pools().iter();
        Self {
            summary: HostSummary::new(fleet, state),
            aggregates: state.host.aggregates.clone(),
            traits: state.host.traits.clone(),
            resources: state.host.resources.clone(),
            pools: pools
                .map(|pool| Pool { cpu_level: pool.level.into(), vcpus: pool.vcpus })
                .collect(),
            residents,
            held_by: state.holds().map(|hold| hold.id).collect(),
            ratios: None,
            agent: None,
        }
    }
}

/// Shows one host.
#[utoipa::path(
    get, path = "/v1/hosts/{uuid}",
    params(("uuid" = HostId, Path)),
    responses((status = OK, body = HostDetail)),
)]
pub async fn show(app: State, Id(id): Id<HostId>) -> Result<Json<HostDetail>> {
    let host = app.store.read_latest(|fleet| Some(HostDetail::new(fleet, fleet.host(id)?))).await?;
    let mut host = host.ok_or_else(|| ApiError::not_found(format_args!("no host {id}")))?;
    host.agent = AgentStatus::read(&app, id).await?;
    host.ratios = RatioDetail::read(&app, id).await?;
    host.ratios.as_ref().inspect(|ratios| host.summary.add_advice(&ratios.standings));
    Ok(Json(host))
}
