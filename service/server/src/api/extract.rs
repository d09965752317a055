//! Reads bodies, paths and queries, so that a refusal names the field and has the usual shape.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::timeout;

use super::error::{ApiError, Result};
use super::paging::Paging;
use super::{LARGEST_BODY, LARGEST_INVENTORY};

/// Larger bodies are parsed away from the threads that serve requests.
const QUICK_TO_PARSE: usize = 1 << 20;
/// A caller that has gone silent must not keep its place in a lane.
const LONGEST_UPLOAD: Duration = Duration::from_secs(120);

/// A JSON object. The content type is not checked, so that a bare `curl -d` works.
pub struct Body<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send + 'static> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let bytes =
            timeout(LONGEST_UPLOAD, Bytes::from_request(request, state)).await.map_err(|_| {
                let seconds = LONGEST_UPLOAD.as_secs();
                ApiError::new(
                    StatusCode::REQUEST_TIMEOUT,
                    format!("a body must arrive within {seconds} s"),
                )
            })?;
        let bytes = bytes.map_err(|refusal| match refusal.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                let (usual, most) = (LARGEST_BODY >> 20, LARGEST_INVENTORY >> 20);
                ApiError::new(
                    status,
                    format!("a body may have {usual} MiB, and an inventory {most}"),
                )
            }
            status => ApiError::new(status, refusal.body_text()),
        })?;
        if bytes.len() <= QUICK_TO_PARSE {
            return parse(&bytes).map(Self);
        }
        let parsed = tokio::task::spawn_blocking(move || parse(&bytes)).await;
        parsed.map_err(ApiError::unavailable)?.map(Self)
    }
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let malformed = |why| ApiError::new(StatusCode::BAD_REQUEST, why);
    // Serde would take `[]` for a struct of defaults.
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Err(malformed(
            "the body must be a JSON object, in UTF-8 with no byte order mark".into(),
        ));
    }
    let error = match serde_json::from_slice(bytes) {
        Ok(parsed) => return Ok(parsed),
        // The field is named. Its line would mislead, since a patch or a YAML file is rewritten.
        Err(error) if error.is_data() => {
            let place = format!(" at line {} column {}", error.line(), error.column());
            error.to_string().trim_end_matches(&place).to_owned()
        }
        // Serde calls it bad syntax when a choice is null or a number.
        Err(error)
            if error.to_string().starts_with("expected value")
                && serde_json::from_slice::<IgnoredAny>(bytes).is_ok() =>
        {
            "must be a word".to_owned()
        }
        Err(error) => return Err(malformed(format!("the body is not valid JSON: {error}"))),
    };
    // Tracking the path is slow, so only a body that is at fault pays for it.
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let tracked = serde_path_to_error::deserialize::<_, T>(&mut reader).err();
    let path = tracked.map(|error| error.path().to_string()).filter(|path| path != ".");
    let missing = error.strip_prefix("missing field `").and_then(|rest| rest.split('`').next());
    let field: Vec<&str> = path.as_deref().into_iter().chain(missing).collect();
    Err(ApiError::invalid(if field.is_empty() { "body".into() } else { field.join(".") }, &error))
}

/// The one parameter of a path.
pub struct Id<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Id<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        match extract::Path::from_request_parts(parts, state).await {
            Ok(extract::Path(id)) => Ok(Self(id)),
            Err(refusal) => {
                Err(ApiError::new(StatusCode::BAD_REQUEST, refusal.body_text()).at("id"))
            }
        }
    }
}

pub struct Query<T>(pub T);

/// A list's filter, and which page of it.
pub struct Listing<T>(pub T, pub Paging);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Listing<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let pairs = parts.uri.query().unwrap_or_default().split('&');
        let is_paging = |pair: &&str| matches!(pair.split('=').next(), Some("limit" | "marker"));
        let (paging, filter): (Vec<&str>, Vec<&str>) = pairs.partition(is_paging);
        Ok(Self(query(&filter.join("&"))?, query(&paging.join("&"))?))
    }
}

fn query<T: DeserializeOwned>(text: &str) -> Result<T> {
    let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(text.as_bytes()));
    serde_path_to_error::deserialize(pairs)
        .map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, error.inner()).at(error.path()))
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        query(parts.uri.query().unwrap_or_default()).map(Self)
    }
}
