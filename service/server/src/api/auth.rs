//! Everything under `/v1` needs a token.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;

use super::State;
use super::error::{ApiError, Result};

pub const HEADER: &str = "X-Auth-Token";

pub async fn require_token(app: State, request: Request, next: Next) -> Result<Response> {
    if request.uri().path().starts_with("/v1") {
        let refuse = |why| ApiError::new(StatusCode::UNAUTHORIZED, why);
        let token =
            request.headers().get(HEADER).ok_or_else(|| refuse("send a token in X-Auth-Token"))?;
        if !app.tokens.accepts(token.as_bytes()).await? {
            return Err(refuse("the token is not valid"));
        }
    }
    Ok(next.run(request).await)
}
