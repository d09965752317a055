//! The REST API, one file for each resource.

pub mod admission;
mod agents;
mod attempt;
mod auth;
mod decisions;
mod dedicated;
mod dry_run;
mod emergency;
mod error;
mod explanations;
mod exposure;
mod extract;
mod groups;
mod health;
mod holds;
mod hosts;
mod interference;
mod inventory;
mod isolation;
mod known;
mod listed;
mod open_pool;
mod paging;
mod plans;
mod policy;
mod policy_history;
mod prefer;
mod preview;
mod projects;
mod ratios;
mod reserve;
mod round;
mod samples;
mod scope;
mod seekers;
mod self_service;
mod shadow;
mod size;
mod statement;
mod status;
mod tokens;
mod versions;
mod violations;
mod what_if;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router, middleware};
use utoipa::openapi::security::{ApiKey, ApiKeyValue, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouterExt};
use utoipa_axum::routes;

use self::error::{ApiError, ErrorBody};
use crate::app::App;

const LARGEST_BODY: usize = 16 << 20;
const LARGEST_INVENTORY: usize = 256 << 20;

type State = axum::extract::State<Arc<App>>;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "Berth",
        description = "A scheduler for OpenStack Nova.",
        license(name = "Apache-2.0")
    ),
    components(schemas(ErrorBody))
)]
struct Description;

pub fn router(app: Arc<App>) -> Router {
    let (router, description) =
        OpenApiRouter::with_openapi(<Description as utoipa::OpenApi>::openapi())
            .routes(routes!(health::healthz))
            .routes(routes!(health::readyz))
            .routes(routes!(health::metrics))
            .routes(routes!(decisions::decide, explanations::list))
            .routes(routes!(explanations::show))
            .routes(routes!(holds::list))
            .routes(routes!(holds::release))
            .routes(routes!(hosts::list))
            .routes(routes!(hosts::names))
            .routes(routes!(hosts::show))
            .routes(routes!(agents::orders, agents::report))
            .routes(routes!(inventory::replace).layer(DefaultBodyLimit::max(LARGEST_INVENTORY)))
            .routes(routes!(interference::hosts))
            .routes(routes!(interference::counters))
            .routes(routes!(interference::list))
            .routes(routes!(interference::show, interference::replace, interference::delete))
            .routes(routes!(isolation::list))
            .routes(routes!(isolation::of_project, isolation::set_for_project))
            .routes(routes!(isolation::of_domain, isolation::set_for_domain))
            .routes(routes!(isolation::of_group, isolation::set_for_group))
            .routes(routes!(preview::show))
            .routes(routes!(dedicated::list))
            .routes(routes!(statement::show))
            .routes(routes!(open_pool::show))
            .routes(routes!(open_pool::sync))
            .routes(routes!(open_pool::retire))
            .routes(routes!(projects::list))
            .routes(routes!(groups::list))
            .routes(routes!(groups::show, groups::replace, groups::delete))
            .routes(routes!(policy::show, policy::replace, policy::patch))
            .routes(routes!(policy::rollback))
            .routes(routes!(policy_history::list))
            .routes(routes!(policy_history::show))
            .routes(routes!(exposure::show))
            .routes(routes!(exposure::hardened))
            .routes(routes!(seekers::list))
            .routes(routes!(dry_run::run))
            .routes(routes!(what_if::ask))
            .routes(routes!(plans::list, plans::create))
            .routes(routes!(plans::show))
            .routes(routes!(plans::apply))
            .routes(routes!(plans::cancel))
            .routes(routes!(reserve::show))
            .routes(routes!(reserve::rehearse))
            .routes(routes!(emergency::show, emergency::declare, emergency::end))
            .routes(routes!(shadow::report))
            .routes(routes!(status::show))
            .routes(routes!(tokens::list, tokens::create))
            .routes(routes!(tokens::revoke))
            .routes(routes!(ratios::list))
            .routes(routes!(ratios::restore))
            .routes(routes!(ratios::resume))
            .routes(routes!(samples::add))
            .routes(routes!(samples::of_host))
            .routes(routes!(samples::prometheus))
            .routes(routes!(violations::list))
            .split_for_parts();
    let description = Json(with_token_and_errors(description));
    router
        .route("/openapi.json", get(description))
        .merge(crate::dashboard::router())
        .fallback(async || ApiError::not_found("no such path; /openapi.json lists them"))
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this path does not take that method")
        })
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .layer(middleware::from_fn_with_state(app.clone(), admission::admit))
        .layer(middleware::from_fn_with_state(app.clone(), auth::require_token))
        .with_state(app)
}

/// Adds what every call under `/v1` has in common.
fn with_token_and_errors(mut api: OpenApi) -> OpenApi {
    let token = SecurityScheme::ApiKey(ApiKey::Header(ApiKeyValue::new(auth::HEADER)));
    api.components.get_or_insert_default().add_security_scheme("token", token);
    let error = Content::new(Some(Ref::from_schema_name("ErrorBody")));
    let error =
        ResponseBuilder::new().description("An error").content("application/json", error).build();
    for (_, path) in api.paths.paths.iter_mut().filter(|(path, _)| path.starts_with("/v1")) {
        for operation in
            [&mut path.get, &mut path.put, &mut path.post, &mut path.patch, &mut path.delete]
                .into_iter()
                .flatten()
        {
            operation.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
            operation.responses.responses.insert("default".into(), error.clone().into());
            // Handlers' names repeat from file to file, and an operation's id must not.
            operation.operation_id = None;
        }
    }
    api
}
