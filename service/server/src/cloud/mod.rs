//! The only code that talks to OpenStack. The `openstack` crate logs in and finds endpoints; the
//! calls and their types are Berth's own.

pub mod actions;
pub mod history;
pub mod keystone;
mod login;
pub mod lookup;
pub mod nova;
pub mod placement;

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use chrono::{DateTime, Utc};
use openstack::session::{ServiceType, Session};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;

pub use self::login::Login;
use crate::settings::CloudSettings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Api {
    Nova,
    Placement,
    Keystone,
}

impl ServiceType for Api {
    fn catalog_type(&self) -> &'static str {
        match self {
            Self::Nova => "compute",
            Self::Placement => "placement",
            Self::Keystone => "identity",
        }
    }

    fn version_discovery_supported(&self) -> bool {
        false
    }
}

/// Both are Yoga's or older.
pub(crate) const MICROVERSIONS: &str = "compute 2.88, placement 1.39";
/// From 2.88 on, Nova may ask each host for its uptime in turn, and one silent host fails the list.
const WITHOUT_UPTIME: &str = "compute 2.87";

pub struct Cloud {
    login: Login,
    client: reqwest::Client,
    session: tokio::sync::Mutex<Option<Arc<Session>>>,
    page_size: u32,
}

struct Call<'a> {
    api: Api,
    method: Method,
    path: &'a [&'a str],
    query: &'a [(&'a str, &'a str)],
    body: Option<&'a serde_json::Value>,
    /// Somebody else's token, for Keystone to check.
    subject_token: Option<&'a str>,
}

impl<'a> Call<'a> {
    fn get(api: Api, path: &'a [&'a str], query: &'a [(&'a str, &'a str)]) -> Self {
        Self { api, method: Method::GET, path, query, body: None, subject_token: None }
    }

    fn microversions(&self) -> &'static str {
        if self.path.starts_with(&["os-hypervisors"]) { WITHOUT_UPTIME } else { MICROVERSIONS }
    }
}

struct Reply {
    /// Which call this answers, for error messages.
    call: String,
    status: StatusCode,
    /// The service's own clock.
    date: Option<DateTime<Utc>>,
    body: Vec<u8>,
}

impl Reply {
    fn json<T: DeserializeOwned>(&self) -> Result<T> {
        if !self.status.is_success() {
            let text: String = String::from_utf8_lossy(&self.body).chars().take(300).collect();
            bail!("{} answered {}: {}", self.call, self.status, text.trim().escape_debug());
        }
        serde_json::from_slice(&self.body).with_context(|| format!("{} made no sense", self.call))
    }

    /// Whether the service itself says that the thing does not exist. A proxy with nothing behind
    /// it can answer 404 too, but not with the service's own `key` in its body.
    fn is_not_found(&self, key: &str) -> bool {
        self.status == StatusCode::NOT_FOUND
            && serde_json::from_slice::<serde_json::Value>(&self.body)
                .is_ok_and(|body| body.get(key).is_some())
    }
}

impl Cloud {
    /// Logs in at the first call, so that Berth can start while Keystone is down.
    pub fn new(login: Login, settings: &CloudSettings) -> Result<Self> {
        login.credentials().context("the cloud's credentials are incomplete")?;
        let client = login.client(settings.timeout_s.0)?;
        Ok(Self { login, client, session: None.into(), page_size: settings.page_size })
    }

    async fn get<T: DeserializeOwned>(&self, api: Api, path: &[&str]) -> Result<T> {
        self.send(&Call::get(api, path, &[])).await?.json()
    }

    async fn send(&self, call: &Call<'_>) -> Result<Reply> {
        let session = self.session(None).await?;
        let reply = send_with(&session, call).await?;
        if reply.status != StatusCode::UNAUTHORIZED {
            return Ok(reply);
        }
        // The token was revoked, and a session would keep it until it expires.
        send_with(&*self.session(Some(&session)).await?, call).await
    }

    async fn session(&self, refused: Option<&Arc<Session>>) -> Result<Arc<Session>> {
        let mut current = self.session.lock().await;
        current.take_if(|current| refused.is_some_and(|refused| Arc::ptr_eq(current, refused)));
        if let Some(session) = current.as_ref() {
            return Ok(session.clone());
        }
        let session = self.login.session(self.client.clone()).await?;
        Ok(current.insert(Arc::new(session)).clone())
    }
}

async fn send_with(session: &Session, call: &Call<'_>) -> Result<Reply> {
    let name = format!("{:?} {} /{}", call.api, call.method, call.path.join("/"));
    let send = async {
        let mut url = session.get_endpoint(call.api, std::iter::empty::<&str>()).await?;
        // Catalogs list Keystone with or without its version.
        let unversioned = !url.path().trim_end_matches('/').ends_with("/v3");
        let version = (call.api == Api::Keystone && unversioned).then_some("v3");
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(version).extend(call.path);
        }
        let mut request = (session.client().request(call.method.clone(), url))
            .header("OpenStack-API-Version", call.microversions())
            .header("Accept", "application/json")
            .query(call.query);
        if let Some(token) = call.subject_token {
            request = request.header("X-Subject-Token", token);
        }
        if let Some(body) = call.body {
            request = request.json(body);
        }
        let response = request.send_unchecked().await?;
        let date = response.headers().get("date").and_then(|date| date.to_str().ok());
        let date = date.and_then(|date| DateTime::parse_from_rfc2822(date).ok()).map(Into::into);
        anyhow::Ok((response.status(), date, response.bytes().await?.into()))
    };
    let (status, date, body) = send.await.with_context(|| format!("{name} failed"))?;
    Ok(Reply { call: name, status, date, body })
}
