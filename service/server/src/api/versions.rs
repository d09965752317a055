//! `ETag` and `If-Match`, so that one edit cannot silently undo another.

use std::fmt::Display;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode, header};
use serde::Serialize;
use sha2::{Digest, Sha256};
use utoipa::IntoParams;

use super::error::{ApiError, Result};

pub type Versioned<T> = ([(HeaderName, String); 1], Json<T>);

pub fn versioned<T>(version: impl Display, document: T) -> Versioned<T> {
    ([(header::ETAG, format!("\"{version}\""))], Json(document))
}

/// The version of a document that keeps no count of its changes.
pub fn digest(content: &impl Serialize) -> String {
    let hash = Sha256::digest(serde_json::to_vec(content).unwrap_or_default());
    hash.iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}

#[derive(Clone, IntoParams)]
#[into_params(parameter_in = Header)]
pub struct IfMatch {
    /// The `ETag` that was read. The change gets 412 if there has been another since.
    #[param(rename = "If-Match", nullable = false)]
    tags: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for IfMatch {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let tags = parts.headers.get(header::IF_MATCH);
        Ok(Self { tags: tags.map(|tags| tags.to_str().unwrap_or_default().to_owned()) })
    }
}

impl IfMatch {
    /// Counts only under the write lock.
    pub fn check(&self, what: &str, version: impl Display) -> Result<()> {
        let version = version.to_string();
        // A proxy that compresses marks the tag as weak.
        let fits = |tag: &str| {
            [version.as_str(), "*"].contains(&tag.trim().trim_start_matches("W/").trim_matches('"'))
        };
        if self.tags.as_ref().is_none_or(|tags| tags.split(',').any(fits)) {
            return Ok(());
        }
        let message = format!("somebody has changed {what}: the version is now {version}");
        Err(ApiError::new(StatusCode::PRECONDITION_FAILED, message).at("If-Match"))
    }
}
