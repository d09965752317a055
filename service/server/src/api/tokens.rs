//! Berth's own tokens: for schedulers, for hosts that send samples, and for scripts.

use axum::http::StatusCode;
use axum::{Extension, Json};
use berth_engine::Invalid;
use berth_engine::ids::{HostId, Name};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::State;
use super::error::{ApiError, Result};
use super::extract::{Body, Id, Query};
use super::paging::Paging;
use crate::access::Caller;
use crate::access::tokens::{Scope, TokenInfo, Tokens};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    name: Name,
    scope: Scope,
    /// For the scope `samples`.
    host: Option<HostId>,
}

#[derive(Serialize, ToSchema)]
pub struct CreatedToken {
    #[serde(flatten)]
    info: TokenInfo,
    /// Shown only now.
    token: String,
}

#[derive(Serialize, ToSchema)]
pub struct TokenList {
    tokens: Vec<TokenInfo>,
    next: Option<String>,
}

/// Creates a token.
#[utoipa::path(post, path = "/v1/tokens", request_body = NewToken, responses((status = CREATED, body = CreatedToken)))]
pub async fn create(
    app: State,
    caller: Extension<Caller>,
    Body(new): Body<NewToken>,
) -> Result<(StatusCode, Json<CreatedToken>)> {
    let NewToken { name, scope, host } = new;
    let paired = host.is_some() == (scope == Scope::Samples);
    Invalid::unless(paired, "host", "goes with the scope `samples`, and with no other")?;
    Invalid::unless(name.as_str().chars().any(|c| c != '.'), "name", "cannot be dots alone")?;
    let known =
        app.store.read_latest(|fleet| host.is_none_or(|id| fleet.host(id).is_some())).await?;
    Invalid::unless(known, "host", "is not a host that Berth knows")?;
    let created_by = caller.name.to_string();
    let info = TokenInfo { name, scope, host, created_by, created_at: chrono::Utc::now() };
    let token = Tokens::generate();
    if !app.tokens.add(&token, &info).await? {
        return Err(ApiError::conflict("a token of that name exists; revoke it first").at("name"));
    }
    Ok((StatusCode::CREATED, Json(CreatedToken { info, token })))
}

/// Lists the tokens in force, by name.
#[utoipa::path(get, path = "/v1/tokens", params(Paging), responses((status = OK, body = TokenList)))]
pub async fn list(app: State, Query(paging): Query<Paging>) -> Result<Json<TokenList>> {
    let (tokens, next) = paging.cut(app.tokens.list().await?, |info| info.name.to_string())?;
    Ok(Json(TokenList { tokens, next }))
}

/// Revokes a token: at once on this replica, and within two seconds on the others.
#[utoipa::path(
    delete, path = "/v1/tokens/{id}", params(("id" = Name, Path, description = "The token's name")),
    responses((status = NO_CONTENT, description = "The token is revoked")),
)]
pub async fn revoke(app: State, Id(name): Id<Name>) -> Result<StatusCode> {
    let revoked = app.tokens.revoke(&name, None).await?;
    revoked
        .then_some(StatusCode::NO_CONTENT)
        .ok_or_else(|| ApiError::not_found(format_args!("no token `{name}`")))
}
