//! Who may call what. A route that is not named here is the admins', or for a GET the readers'.

use axum::extract::{MatchedPath, Request};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use berth_engine::ids::HostId;

use super::State;
use super::error::{ApiError, Result};
use crate::access::{self, Role};

pub const HEADER: &str = "X-Auth-Token";

/// Handlers narrow this further: to one host's samples, and to a project's own rules.
fn allows(role: &Role, method: &Method, route: &str) -> bool {
    let reads = [Method::GET, Method::HEAD].contains(method);
    match (role, route) {
        (Role::Admin, _) => true,
        (Role::Reader, "/v1/tokens") => false,
        (Role::Reader, "/v1/what-if" | "/v1/policy/dry-run") => true,
        (Role::Reader, "/v1/reserve/what-if") => true,
        (Role::Reader, "/v1/isolation/preview") => true,
        (Role::Reader, _) => reads,
        (Role::Scheduler, "/v1/decisions") | (Role::Samples(_), "/v1/samples") => {
            method == Method::POST
        }
        (Role::Samples(_), "/v1/agent") => true,
        (Role::Scheduler, "/v1/open-pool/sync") => true,
        (Role::Tenant { is_member, .. }, "/v1/projects/{id}/isolation") => reads || *is_member,
        _ => false,
    }
}

/// Whether a call changes what an operator has set, and is not the daily work of a program.
fn is_change(method: &Method, route: &str) -> bool {
    let programs = [Role::Reader, Role::Scheduler, Role::Samples(HostId::numbered(0))];
    !method.is_safe() && !programs.iter().any(|role| allows(role, method, route))
}

/// Runs before the body is read, so a stranger cannot make Berth parse anything.
pub async fn require_token(app: State, mut request: Request, next: Next) -> Result<Response> {
    let mut change = None;
    if request.uri().path().starts_with("/v1") {
        let refuse = |why| ApiError::new(StatusCode::UNAUTHORIZED, why);
        let token = request.headers().get(HEADER).and_then(|token| token.to_str().ok());
        let token = token.ok_or_else(|| refuse("send a token in X-Auth-Token"))?;
        let caller = access::identify(&app, token).await.map_err(ApiError::unavailable)?;
        let caller = caller.ok_or_else(|| refuse("the token is not valid"))?;
        let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
        if !allows(&caller.role, request.method(), route) {
            return Err(ApiError::forbidden("this token may not make this call"));
        }
        if is_change(request.method(), route) {
            let call = format!("{} {}", request.method(), request.uri().path());
            change = Some((caller.name.clone(), call));
        }
        request.extensions_mut().insert(caller);
    }
    let response = next.run(request).await;
    // The path of a refused call can be anything, such as a token in place of its name.
    if let Some((caller, call)) = change.filter(|_| response.status().is_success()) {
        tracing::info!(%caller, %call, "changed");
    }
    Ok(response)
}
