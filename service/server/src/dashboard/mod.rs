//! The dashboard: static files that are compiled in, and that call the REST API from the browser.
//!
//! They hold no data, so they are served to anyone. What they show needs the visitor's own token.

use axum::Router;
use axum::http::header;
use axum::response::Redirect;
use axum::routing::get;

/// With no trusted types, the browser refuses to parse any string as markup or script.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! assets {
    ($($type:literal: $($name:literal),+;)+) => {
        &[$($(($name, $type, include_str!(concat!("assets/", $name)))),+),+]
    };
}

/// Name, media type and content.
const ASSETS: &[(&str, &str, &str)] = assets! {
    "text/html; charset=utf-8": "index.html";
    "text/css; charset=utf-8": "style.css";
    "image/svg+xml": "icon.svg";
    "text/javascript; charset=utf-8":
        "main.js", "api.js", "chart.js", "dom.js", "format.js", "names.js", "table.js",
        "pages/capacity.js", "pages/decision.js", "pages/decisions.js", "pages/fleet.js",
        "pages/host.js", "pages/login.js", "pages/neighbours.js",
        "pages/policy.js", "pages/reference.js",
        "outcome.js", "pages/plans.js", "pages/reserve.js", "pages/violations.js",
        "pages/interference.js", "pages/dedicated.js";
};

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    // Relative, like every address in the pages, so that a proxy may serve Berth under a prefix.
    let enter = get(async || Redirect::to("ui/"));
    let entrances = Router::new().route("/", enter.clone()).route("/ui", enter);
    ASSETS.iter().fold(entrances, |router, &(name, media_type, content)| {
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        let path = format!("/ui/{}", name.trim_end_matches("index.html"));
        router.route(&path, get((headers, content)))
    })
}
