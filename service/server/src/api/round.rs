//! The body of `POST /v1/decisions`, checked and put in the engine's terms.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_engine::Invalid;
use berth_engine::decide::{Call, GroupPolicy, GroupTerms, HostFacts, Pause, Request};
use berth_engine::hold::Operation;
use berth_engine::ids::{
    CellId, DecisionId, HostId, InstanceId, Name, ProjectId, RequestId, ServerGroupId,
};
use berth_engine::instance::Belonging;
use serde::Deserialize;
use utoipa::ToSchema;
use uuid::Uuid;

use super::prefer::{self, Hints};
use super::scope::Scope;
use super::size::{APPLICATION_HINT, checked_size};
use crate::flavor::ExtraSpecs;
use crate::schedulers::SchedulerReport;
use crate::store::Store;
use crate::store::decisions::{Shim, ShimMode};

const MOST_CANDIDATES: usize = 100_000;
const MOST_INSTANCES: u32 = 10_000;
const MOST_SPARES: u32 = 100;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ServerGroup {
    id: ServerGroupId,
    policy: GroupPolicy,
    /// For hard anti-affinity. 1 by default.
    max_per_host: Option<u32>,
    #[serde(default)]
    members: Vec<InstanceId>,
}

/// One scheduling round.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RoundBody {
    /// Nova's request id. Calls that share it share a hold, so repeating one is safe.
    request: RequestId,
    instance: InstanceId,
    project: ProjectId,
    vcpus: u32,
    ram_mib: u32,
    /// Instances still unplaced, this one included. 1 by default. 0, with `placed`, asks for the
    /// spares alone.
    count: Option<u32>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    extra_specs: ExtraSpecs,
    /// The hosts that Nova's other filters left. Required, unless there is a `scope`.
    candidates: Option<Vec<HostId>>,
    /// Lets Berth find the candidates. If they lack room for all `count` instances it answers at
    /// once with no hosts, and stores nothing.
    scope: Option<Scope>,
    /// An earlier decision of this request, whose hosts Nova has not used and never will.
    withdraws: Option<DecisionId>,
    #[serde(default)]
    operation: Operation,
    /// Alternates that Nova can use. 2 by default.
    spares: Option<u32>,
    /// Every class claimed other than `VCPU` and `MEMORY_MB`. `PCPU` counts within `vcpus`.
    #[serde(default)]
    resources: BTreeMap<Name, u32>,
    /// Berth cannot tell how many fit on a host: NUMA, PCI or nested providers.
    #[serde(default)]
    one_per_host: bool,
    #[serde(default)]
    huge_pages: bool,
    /// The guest has a NUMA topology, from its flavor or its image.
    #[serde(default)]
    numa: bool,
    /// The guest wants PCI devices.
    #[serde(default)]
    pci: bool,
    /// The flavor's name, for the policy's overrides. Nova allows names that Berth does not.
    flavor: Option<String>,
    /// The image's id, for its interference profile.
    image: Option<Name>,
    application: Option<Name>,
    /// The `berth:prefer:<label>` scheduler hints, by label. Any one value will do.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Vec<String>>)]
    prefer: Hints,
    group: Option<ServerGroup>,
    /// How many of the request's earlier instances each host took.
    placed: Option<BTreeMap<HostId, u32>>,
    /// The cell of every candidate whose facts name none.
    cell: Option<CellId>,
    /// A move's own cell.
    source_cell: Option<CellId>,
    /// Candidates with nothing to report are left out.
    facts: Option<BTreeMap<HostId, HostFacts>>,
    /// Nova's `max_placement_results`.
    candidate_limit: Option<usize>,
    /// How many hosts the scheduler had before its filters.
    candidates_seen: Option<usize>,
    #[serde(default)]
    shim: Shim,
    scheduler: Option<SchedulerReport>,
    /// The most that Berth may wait, for holds to end or to see whether others are contending.
    wait_ms: Option<u32>,
}

pub struct Round {
    pub request: Request,
    pub call: Call,
    pub scope: Option<Scope>,
    pub withdraws: Option<DecisionId>,
    pub shim: Shim,
    pub scheduler: Option<SchedulerReport>,
    pub wait: Option<Duration>,
    pub candidate_limit: Option<usize>,
    pub candidates_seen: Option<usize>,
    /// For the explanation.
    pub notes: Vec<String>,
}

impl RoundBody {
    pub fn check(mut self, store: &Store) -> Result<Round, Invalid> {
        let (count, spares) = (self.count.unwrap_or(1), self.spares.unwrap_or(2));
        let placed: u64 = self.placed.iter().flatten().map(|(_, n)| u64::from(*n)).sum();
        let most = |limit: u32| format!("must be at most {limit}");
        Invalid::unless(count > 0 || placed > 0, "count", "must be at least 1")?;
        Invalid::unless(count <= MOST_INSTANCES, "count", most(MOST_INSTANCES))?;
        Invalid::unless(placed <= MOST_INSTANCES.into(), "placed", most(MOST_INSTANCES))?;
        Invalid::unless(spares <= MOST_SPARES, "spares", most(MOST_SPARES))?;
        let one_of_them = self.candidates.is_some() != self.scope.is_some();
        Invalid::unless(one_of_them, "candidates", "is required, unless there is a `scope`")?;
        let few_enough = self.candidates.as_ref().is_none_or(|all| all.len() <= MOST_CANDIDATES);
        Invalid::unless(few_enough, "candidates", most(MOST_CANDIDATES as u32))?;
        let max_per_host = self.group.as_ref().and_then(|group| group.max_per_host).unwrap_or(1);
        Invalid::unless(max_per_host > 0, "group.max_per_host", "must be at least 1")?;
        let mut size = checked_size(self.vcpus, self.ram_mib, &self.extra_specs, &self.resources)?;
        size.huge_pages |= self.huge_pages;
        size.numa |= self.numa;

        let hinted = self.extra_specs.get(APPLICATION_HINT).and_then(|name| name.parse().ok());
        let closed = (!self.prefer.is_empty())
            .then(|| prefer::keep_open(&mut self.prefer, &store.policy().exposure));
        let (prefer, note) = prefer::read(&self.prefer, &self.extra_specs);
        let id = Uuid::now_v7();
        let request = Request {
            instance: self.instance,
            belonging: Belonging {
                project: self.project,
                application: self.application.or(hinted),
                group: self.group.as_ref().map(|group| group.id),
            },
            size: Arc::new(size),
            group: (self.group).map(|ServerGroup { policy, members, .. }| GroupTerms {
                policy,
                max_per_host,
                members,
            }),
            flavor: self.flavor.and_then(|name| name.parse().ok()),
            prefer,
            image: self.image,
            one_per_host: self.one_per_host,
            wants_pci: self.pci,
            candidates: self.candidates,
            facts: self.facts,
            cell: self.cell,
            source_cell: self.source_cell,
            now: crate::clock::now(),
            // Few enough bits for any JSON reader to keep exact.
            seed: id.as_u64_pair().1 & u64::from(u32::MAX),
        };
        let wait = self.wait_ms.map(|ms| Duration::from_millis(ms.into()));
        let enforced = self.shim.mode == ShimMode::Enforce;
        let call = Call {
            operation: self.operation,
            count,
            placed: self.placed,
            spares,
            pause: if wait.is_some() && enforced { Pause::Possible } else { Pause::Impossible },
            ..Call::new(DecisionId(id), self.request)
        };
        let (candidate_limit, candidates_seen) = (self.candidate_limit, self.candidates_seen);
        let wait = if enforced { wait } else { Some(Duration::ZERO) };
        Ok(Round {
            request,
            call,
            scope: self.scope,
            withdraws: self.withdraws,
            shim: self.shim,
            scheduler: self.scheduler,
            wait,
            candidate_limit,
            candidates_seen,
            notes: note.into_iter().chain(closed.flatten()).collect(),
        })
    }
}
