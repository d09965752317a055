//! Refuses calls that are too many, before their bodies take any memory.
//!
//! Each kind of caller has a lane of its own, so that a flood of one kind stops no other.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{Method, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use tokio::sync::Semaphore;

use super::error::ApiError;
use super::{LARGEST_BODY, State};
use crate::access::{Caller, Role};
use crate::store::Unavailable;

/// A call takes one place in its lane, and one more for each of these in its body.
const BYTES_A_PLACE: u64 = 256 << 10;
/// A caller that is cut off while it sends never gets to read why.
const LONGEST_DISCARD: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Lane {
    Decisions,
    Hosts,
    Tenants,
    Operators,
}

impl Lane {
    pub const ALL: [Self; 4] = [Self::Decisions, Self::Hosts, Self::Tenants, Self::Operators];

    pub fn name(self) -> &'static str {
        match self {
            Self::Decisions => "decisions",
            Self::Hosts => "hosts",
            Self::Tenants => "tenants",
            Self::Operators => "operators",
        }
    }

    /// Together they are fewer than the writer's queue, so that the loops always find room there.
    fn places(self) -> u32 {
        match self {
            Self::Decisions | Self::Hosts => 1024,
            Self::Tenants => 128,
            // The largest inventory, and some calls beside it.
            Self::Operators => 1280,
        }
    }

    fn of(request: &Request, role: &Role) -> Self {
        match (role, request.method(), request.uri().path()) {
            (_, &Method::POST, "/v1/decisions") | (Role::Scheduler, ..) => Self::Decisions,
            (_, &Method::POST, "/v1/samples") | (Role::Samples(_), ..) => Self::Hosts,
            (Role::Admin | Role::Reader, ..) => Self::Operators,
            (Role::Tenant { .. } | Role::Nobody, ..) => Self::Tenants,
        }
    }
}

pub struct Lanes([Semaphore; 4]);

impl Default for Lanes {
    fn default() -> Self {
        Self(Lane::ALL.map(|lane| Semaphore::new(lane.places() as usize)))
    }
}

/// Runs after the token's check. Calls that need no token are never refused here.
pub async fn admit(app: State, request: Request, next: Next) -> Response {
    let Some(caller) = request.extensions().get::<Caller>() else { return next.run(request).await };
    let lane = Lane::of(&request, &caller.role);
    let limit = match request.uri().path() {
        "/v1/inventory" => super::LARGEST_INVENTORY,
        _ => LARGEST_BODY,
    } as u64;
    let bytes = request.body().size_hint().upper().map_or(limit, |bytes| bytes.min(limit));
    let places = 1 + (bytes / BYTES_A_PLACE) as u32;
    if let Ok(_taken) = app.lanes.0[lane as usize].try_acquire_many(places) {
        return next.run(request).await;
    }
    app.metrics.shed(lane);
    let _ = tokio::time::timeout(LONGEST_DISCARD, discard(request.into_body())).await;
    // Closing frees the connection's buffers, and lets a balancer choose another replica.
    let headers = [(header::RETRY_AFTER, "1"), (header::CONNECTION, "close")];
    (headers, ApiError::from(Unavailable::Overloaded)).into_response()
}

async fn discard(body: Body) {
    let mut parts = body.into_data_stream();
    while let Some(Ok(_)) = parts.next().await {}
}
