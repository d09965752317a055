//! The open pool: the grants that schedulers keep for an outage, and the rules that wait on them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::http::StatusCode;
use axum::{Extension, Json};
use berth_engine::Invalid;
use berth_engine::fleet::{Change, Fleet};
use berth_engine::ids::{HostId, Name, ProjectId};
use berth_engine::isolation::Owner;
use berth_engine::open_pool::{self, Offer, OutageBoot, Terms, Ticket};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;
use uuid::Uuid;

use super::State;
use super::error::{ApiError, Result};
use super::extract::{Body, Id};
use crate::access::Caller;
use crate::clock;

const MOST_SCHEDULERS: usize = 1000;
const MOST_BOOTS: usize = 100;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PoolSync {
    /// Made by the scheduler, and kept beside its grant.
    id: Uuid,
    /// Nova's `host`.
    name: Name,
    /// The serial of its grant. Sent only when `boots` has all that are left to tell.
    has: Option<Uuid>,
    /// What it placed by itself, up to 100 in a call.
    #[serde(default)]
    boots: Vec<OutageBoot>,
    /// It has destroyed its grant, has nothing more to tell, and wants no other.
    #[serde(default)]
    leaving: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Grant {
    serial: Uuid,
    hosts: BTreeSet<HostId>,
    projects: Vec<ProjectId>,
}

#[derive(Serialize, ToSchema)]
pub struct PoolSynced {
    /// Null if the scheduler already has the latest.
    grant: Option<Grant>,
}

impl PoolSync {
    /// What it changes of its ticket, and the grant that may be sent once that is stored.
    fn answer(&self, fleet: &Fleet) -> Result<(Option<Change>, Option<Grant>)> {
        let old = fleet.tickets().get(&self.id).map(|ticket| &**ticket);
        if self.leaving {
            return Ok((old.map(|_| Change::Ticket(self.id, None)), None));
        } else if old.is_none() && fleet.tickets().len() >= MOST_SCHEDULERS {
            return Err(ApiError::conflict("too many schedulers have grants; retire the old ones"));
        }
        let terms = Terms::of(fleet);
        let projects =
            if terms.hosts.is_empty() { BTreeSet::new() } else { open_pool::unprotected(fleet) };
        let hash = (projects.iter())
            .fold(Sha256::new(), |hash, id| hash.chain_update(id.as_str()).chain_update([0]));
        let digest = hash.finalize()[..8].iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
        let offer = Offer { terms, digest, serial: Uuid::new_v4() };
        let ticket = Ticket::renewed(old, self.name.clone(), self.has, offer);
        let grant = (self.has != Some(ticket.serial)).then(|| Grant {
            serial: ticket.serial,
            hosts: ticket.latest.hosts.clone(),
            projects: projects.into_iter().cloned().collect(),
        });
        let is_new = old != Some(&ticket);
        Ok((is_new.then(|| Change::Ticket(self.id, Some(Arc::new(ticket)))), grant))
    }
}

/// A scheduler says which grant it has and what it placed by itself, and gets the latest grant.
#[utoipa::path(post, path = "/v1/open-pool/sync", request_body = PoolSync, responses((status = OK, body = PoolSynced)))]
pub async fn sync(app: State, Body(sync): Body<PoolSync>) -> Result<Json<PoolSynced>> {
    let few = sync.boots.len() <= MOST_BOOTS;
    Invalid::unless(few, "boots", format_args!("must be at most {MOST_BOOTS}"))?;
    app.require_synced()?;
    let (id, (change, mut grant)) = (sync.id, app.store.read_latest(|it| sync.answer(it)).await??);
    if change.is_some() || grant.is_some() || !sync.boots.is_empty() {
        // No grant leaves before its ticket is durable. The holds begin in the commit that ends the
        // grants which the boots were made under.
        let write = app.store.write(move |txn| {
            let holds = sync.boots.iter().filter_map(|boot| boot.hold(clock::now()));
            let new = holds.filter(|hold| txn.fleet().hold(hold.id).is_none());
            txn.apply(new.map(Change::from).collect::<Vec<_>>());
            let (change, grant) = sync.answer(txn.fleet())?;
            txn.apply(change);
            Ok::<_, ApiError>(grant)
        });
        grant = write.await??;
    }
    let called =
        "INSERT INTO ticket_calls VALUES ($1) ON CONFLICT (key) DO UPDATE SET last_call = now()";
    sqlx::query(called).bind(id.to_string()).execute(app.store.pool()).await?;
    Ok(Json(PoolSynced { grant }))
}

#[derive(Serialize, ToSchema)]
pub struct PoolHost {
    uuid: HostId,
    name: Name,
    /// False while a protected VM is on it, or has a rule that covers it.
    usable: bool,
}

#[derive(Serialize, ToSchema)]
pub struct PoolScheduler {
    id: Uuid,
    name: Name,
    /// It has confirmed a grant with today's hosts and today's protected projects.
    up_to_date: bool,
    last_call: Option<DateTime<Utc>>,
}

#[derive(Serialize, ToSchema)]
pub struct PendingRules {
    owner: Owner,
    schedulers: BTreeSet<Name>,
}

#[derive(Serialize, ToSchema)]
pub struct OpenPool {
    aggregate: Option<Name>,
    hosts: Vec<PoolHost>,
    /// How many could boot there in an outage.
    unprotected_projects: usize,
    schedulers: Vec<PoolScheduler>,
    pending: Vec<PendingRules>,
}

/// Shows the pool, the schedulers that have grants, and the rules that some have yet to learn.
#[utoipa::path(get, path = "/v1/open-pool", responses((status = OK, body = OpenPool)))]
pub async fn show(app: State) -> Result<Json<OpenPool>> {
    let calls = sqlx::query_as("SELECT key, last_call FROM ticket_calls JOIN tickets USING (key)");
    let calls: BTreeMap<String, _> = calls.fetch_all(app.store.pool()).await?.into_iter().collect();
    let pool = app.store.read_latest(|fleet| {
        let terms = Terms::of(fleet);
        let hosts = open_pool::members(fleet).map(|state| &state.host).map(|host| PoolHost {
            uuid: host.uuid,
            name: host.name.clone(),
            usable: terms.hosts.contains(&host.uuid),
        });
        let schedulers = fleet.tickets().iter().map(|(id, ticket)| PoolScheduler {
            id: *id,
            name: ticket.scheduler.clone(),
            up_to_date: ticket.confirmed && ticket.latest == terms,
            last_call: calls.get(&id.to_string()).copied(),
        });
        let pending = open_pool::pending(fleet).into_iter();
        OpenPool {
            aggregate: fleet.policy().open_pool.clone(),
            hosts: hosts.collect(),
            unprotected_projects: open_pool::unprotected(fleet).len(),
            schedulers: schedulers.collect(),
            pending: pending
                .map(|(owner, schedulers)| PendingRules { owner, schedulers })
                .collect(),
        }
    });
    Ok(Json(pool.await?))
}

/// Stops waiting for a scheduler. Only for one that will never run again with its present state.
#[utoipa::path(
    delete, path = "/v1/open-pool/schedulers/{id}", params(("id" = Uuid, Path)),
    responses((status = NO_CONTENT, description = "Its grant no longer binds Berth")),
)]
pub async fn retire(app: State, caller: Extension<Caller>, Id(id): Id<Uuid>) -> Result<StatusCode> {
    let write = app.store.write(move |txn| {
        let name = txn.fleet().tickets().get(&id)?.scheduler.clone();
        txn.apply([Change::Ticket(id, None)]);
        Some(name)
    });
    let missing = || ApiError::not_found(format_args!("no scheduler {id} has a grant"));
    let name = write.await?.ok_or_else(missing)?;
    tracing::info!("{} retired the scheduler {name} ({id}) from the open pool", caller.name);
    Ok(StatusCode::NO_CONTENT)
}
