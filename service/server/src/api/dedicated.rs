//! The hosts that rules lock.

use std::collections::BTreeSet;

use axum::Json;
use berth_engine::dedicated::{self, Locked};
use berth_engine::isolation::Owner;
use serde::Serialize;
use utoipa::ToSchema;

use super::State;
use super::error::Result;
use super::extract::Query;
use super::paging::Paging;

#[derive(Serialize, ToSchema)]
pub struct Customer {
    owner: Owner,
    /// One for each of its `alone` and `friends` rules.
    locks: Vec<Locked>,
}

#[derive(Serialize, ToSchema)]
pub struct Customers {
    customers: Vec<Customer>,
    next: Option<String>,
}

/// Lists the hosts that each owner's rules close to others.
#[utoipa::path(get, path = "/v1/dedicated", params(Paging), responses((status = OK, body = Customers)))]
pub async fn list(app: State, Query(paging): Query<Paging>) -> Result<Json<Customers>> {
    let owners = app.store.read_latest(|fleet| -> BTreeSet<Owner> {
        fleet
            .rules()
            .filter(|(_, rule)| rule.locks_hosts())
            .map(|(owner, _)| owner.clone())
            .collect()
    });
    let (owners, next) = paging.cut(owners.await?, ToString::to_string)?;
    // Each owner is a pass over the hosts, so decisions get their turn in between.
    let customers = app.store.apart(|store| {
        let describe =
            |owner| Customer { locks: store.read(|fleet| dedicated::locked(fleet, &owner)), owner };
        owners.into_iter().map(describe).collect()
    });
    Ok(Json(Customers { customers: customers.await, next }))
}
