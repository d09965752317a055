//! The one shape that every error has.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use berth_engine::Invalid;
use serde::Serialize;
use utoipa::ToSchema;

use crate::store::Unavailable;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Debug, Serialize, ToSchema)]
pub struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    /// The HTTP status in words, such as `not_found`.
    code: String,
    message: String,
    /// The part of the request that is at fault, such as `rules[0].level`.
    field: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ErrorBody {
    error: ApiError,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        let code = status.canonical_reason().unwrap_or("error").to_lowercase().replace(' ', "_");
        // A message can quote the input, which can be huge.
        Self {
            status,
            code,
            message: message.to_string().chars().take(1000).collect(),
            field: None,
        }
    }

    pub fn at(self, field: impl ToString) -> Self {
        let field: String = field.to_string().chars().take(300).collect();
        Self { message: format!("{field}: {}", self.message), field: Some(field), ..self }
    }

    pub fn invalid(field: impl ToString, message: impl ToString) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, message).at(field)
    }

    pub fn forbidden(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn conflict(message: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// A call to OpenStack that the request depends on has failed.
    pub fn cloud(error: anyhow::Error) -> Self {
        Self::unavailable(format_args!("{error:#}"))
    }
}

impl From<Invalid> for ApiError {
    fn from(invalid: Invalid) -> Self {
        Self::invalid(invalid.field, invalid.message)
    }
}

impl From<Unavailable> for ApiError {
    fn from(why: Unavailable) -> Self {
        Self::unavailable(why)
    }
}

impl From<sqlx::Error> for ApiError {
    fn from(error: sqlx::Error) -> Self {
        tracing::error!("a query failed: {error}");
        Unavailable::Database.into()
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(ErrorBody { error: self })).into_response()
    }
}
