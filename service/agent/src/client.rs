//! Calls to Berth, each tried on its replicas in turn.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use berth_engine::ids::HostId;
use berth_engine::oversell::HostSample;
use berth_engine::pinning::wire::{Orders, Report};
use reqwest::header::HeaderValue;
use reqwest::{Certificate, Method, Response, StatusCode, redirect};
use serde::Serialize;

use crate::files;
use crate::settings::Settings;

const TIMEOUT: Duration = Duration::from_secs(5);

/// A replica answered, and the same call would get the same answer.
#[derive(Debug)]
pub struct Refusal(StatusCode, String);

impl Refusal {
    pub fn is_of_the_body(&self) -> bool {
        [400, 413, 422].contains(&self.0.as_u16())
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Berth answered {}: {}", self.0, self.1)
    }
}

impl std::error::Error for Refusal {}

pub struct Client {
    http: reqwest::Client,
    urls: Vec<String>,
    token_file: PathBuf,
    isolate: bool,
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Self> {
        ensure!(!settings.urls.is_empty(), "set `urls` in the configuration file");
        // A redirect or a proxy would take the token elsewhere.
        let mut http = reqwest::Client::builder().redirect(redirect::Policy::none()).no_proxy();
        if let Some(path) = &settings.ca_file {
            for authority in Certificate::from_pem_bundle(files::read(path)?.as_bytes())? {
                http = http.add_root_certificate(authority);
            }
        }
        let (urls, token_file) = (settings.urls.clone(), settings.token_file.clone());
        Ok(Self {
            http: http.timeout(TIMEOUT).build()?,
            urls,
            token_file,
            isolate: settings.isolate,
        })
    }

    pub async fn orders(&self) -> Result<Orders> {
        self.ask(Method::GET, Vec::new()).await
    }

    pub async fn report(&self, report: &Report) -> Result<Orders> {
        self.ask(Method::PUT, serde_json::to_vec(report)?).await
    }

    /// Unless it is set to isolate, the agent takes on no duty to rules below the host.
    async fn ask(&self, method: Method, body: Vec<u8>) -> Result<Orders> {
        let orders: Orders = self.call(method, "agent", body).await?.json().await?;
        Ok(Orders { rules_below_host: orders.rules_below_host && self.isolate, ..orders })
    }

    pub async fn push(&self, host: HostId, samples: &[&HostSample]) -> Result<()> {
        #[derive(Serialize)]
        struct Sample<'a> {
            host: HostId,
            #[serde(flatten)]
            sample: &'a HostSample,
        }
        let samples: Vec<_> = samples.iter().map(|sample| Sample { host, sample }).collect();
        let body = serde_json::to_vec(&std::collections::BTreeMap::from([("samples", samples)]))?;
        self.call(Method::POST, "samples", body).await.map(drop)
    }

    async fn call(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Response> {
        let token = files::read(&self.token_file)?;
        let mut token = HeaderValue::from_str(token.trim_start_matches('\u{feff}').trim())
            .with_context(|| format!("{} must hold one token", self.token_file.display()))?;
        token.set_sensitive(true);
        let mut failure = anyhow!("there is no replica to call");
        for url in &self.urls {
            let url = format!("{}/v1/{path}", url.trim_end_matches('/'));
            let request = self.http.request(method.clone(), &url).header("X-Auth-Token", &token);
            match request.body(body.clone()).send().await {
                Ok(reply) if reply.status().is_success() => return Ok(reply),
                Ok(reply) if matches!(reply.status().as_u16(), 400..=407 | 409..=428) => {
                    let (status, text) = (reply.status(), reply.text().await.unwrap_or_default());
                    return Err(Refusal(status, text.chars().take(300).collect()).into());
                }
                Ok(reply) => failure = anyhow!("{url} answered {}", reply.status()),
                Err(error) => failure = error.into(),
            }
        }
        Err(failure)
    }
}
