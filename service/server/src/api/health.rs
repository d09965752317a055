//! What load balancers and Prometheus ask, with no token.

use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::Json;
use axum::http::{HeaderName, StatusCode, header};
use serde::Serialize;
use utoipa::ToSchema;

use super::State;
use super::error::{ApiError, Result};

const LONGEST_CHECK: Duration = Duration::from_secs(3);

/// The process is running.
#[utoipa::path(get, path = "/healthz", responses((status = OK, body = String)))]
pub async fn healthz() -> &'static str {
    "ok\n"
}

#[derive(Serialize, ToSchema)]
pub struct Readiness {
    ready: bool,
    database: bool,
    /// One complete read of the cloud is stored.
    synced: bool,
    /// This replica runs the background loops.
    leader: bool,
    draining: bool,
    /// Set while this replica's reads of the cloud fail. It still decides, from what is stored.
    cloud_error: Option<&'static str>,
}

/// This replica can decide.
#[utoipa::path(get, path = "/readyz", responses(
    (status = OK, body = Readiness),
    (status = SERVICE_UNAVAILABLE, body = Readiness),
))]
pub async fn readyz(app: State) -> (StatusCode, Json<Readiness>) {
    let check = tokio::time::timeout(LONGEST_CHECK, app.store.read_latest(|_| ()));
    let database = check.await == Ok(Ok(()));
    let (synced, draining) = (app.is_synced(), app.draining.load(Ordering::Relaxed));
    let ready = database && synced && !draining;
    // The error itself can name servers and projects, and this call needs no token.
    let failing = app.follower.as_ref().is_some_and(|follower| follower.is_failing());
    let cloud_error = failing.then_some("the last read of the cloud failed; the log says why");
    let leader = app.leading.load(Ordering::Relaxed);
    let status = if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, Json(Readiness { ready, database, synced, leader, draining, cloud_error }))
}

/// Metrics, in the OpenMetrics text format.
#[utoipa::path(get, path = "/metrics", responses(
    (status = OK, body = String, content_type = "application/openmetrics-text"),
))]
pub async fn metrics(app: State) -> Result<([(HeaderName, &'static str); 1], String)> {
    let text = crate::metrics::render(&app).await.map_err(ApiError::unavailable)?;
    Ok((
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        text,
    ))
}
