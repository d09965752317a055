//! Prometheus's HTTP API.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use reqwest::header::{HeaderMap, HeaderName};
use reqwest::{Certificate, Identity, RequestBuilder, Url};
use serde::Deserialize;

use super::settings::PrometheusSettings;

const LARGEST_ANSWER: usize = 128 << 20;

#[derive(Deserialize)]
pub struct Series {
    pub metric: BTreeMap<String, String>,
    /// Prometheus quotes its numbers, so that they can be NaN.
    pub values: Vec<(f64, String)>,
}

/// The times `start`, `start + step` and so on up to `end`, in Unix seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: i64,
    pub end: i64,
    pub step: i64,
}

pub struct Client {
    http: reqwest::Client,
    url: Url,
    settings: PrometheusSettings,
}

fn read(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path);
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}

impl Client {
    pub fn new(url: &str, settings: &PrometheusSettings) -> Result<Self> {
        let url = Url::parse(&format!("{}/api/v1/query_range", url.trim_end_matches('/')));
        let url = url.ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.context("`url` must be an address that starts with http:// or https://")?;
        ensure!(
            settings.username.is_some() == settings.password_file.is_some(),
            "`username` and `password_file` go together"
        );
        ensure!(
            settings.username.is_none() || settings.token_file.is_none(),
            "give `username` or `token_file`, not both"
        );
        let header = |(name, value): (&String, &String)| {
            anyhow::Ok((name.parse::<HeaderName>()?, value.parse()?))
        };
        let headers: Result<HeaderMap> = settings.headers.iter().map(header).collect();
        let mut http = reqwest::Client::builder()
            .default_headers(headers.context("`headers` is not valid")?)
            .timeout(settings.timeout_s.0)
            // A redirect would carry the headers to wherever it points.
            .redirect(reqwest::redirect::Policy::none());
        if let Some(path) = &settings.ca_file {
            let certificates = Certificate::from_pem_bundle(read(path)?.as_bytes())?;
            ensure!(!certificates.is_empty(), "`ca_file` holds no PEM certificate");
            http = certificates.into_iter().fold(http, |http, ca| http.add_root_certificate(ca));
        }
        if let Some(path) = &settings.identity_file {
            let identity = Identity::from_pem(read(path)?.as_bytes());
            http = http.identity(identity.context("`identity_file` is not valid")?);
        }
        let client = Self { http: http.build()?, url, settings: settings.clone() };
        client.request().map(|_| client)
    }

    /// Secrets are read for each call, so that they can be rotated.
    fn request(&self) -> Result<RequestBuilder> {
        let request = self.http.post(self.url.clone());
        let PrometheusSettings { username, password_file, token_file, .. } = &self.settings;
        Ok(match (username.as_ref().zip(password_file.as_ref()), token_file) {
            (Some((username, file)), _) => request.basic_auth(username, Some(read(file)?)),
            (None, Some(file)) => request.bearer_auth(read(file)?.trim()),
            (None, None) => request,
        })
    }

    pub async fn range(&self, query: &str, span: Span) -> Result<Vec<Series>> {
        #[derive(Deserialize)]
        struct Answer {
            data: Data,
        }
        #[derive(Deserialize)]
        struct Data {
            result: Vec<Series>,
        }
        let [start, end, step] = [span.start, span.end, span.step].map(|n| n.to_string());
        let form = [("query", query), ("start", &start), ("end", &end), ("step", &step)];
        let response = self.request()?.form(&form).send().await;
        let mut response = response.map_err(reqwest::Error::without_url)?;
        let mut body = Vec::new();
        while let Some(part) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend_from_slice(&part);
            ensure!(
                body.len() <= LARGEST_ANSWER,
                "the answer is over 128 MiB; is $labels missing?"
            );
        }
        if !response.status().is_success() {
            let text: String = String::from_utf8_lossy(&body).chars().take(300).collect();
            bail!("Prometheus answered {}: {}", response.status(), text.trim().escape_debug());
        }
        let answer = tokio::task::spawn_blocking(move || serde_json::from_slice::<Answer>(&body));
        Ok(answer.await?.context("the answer is not Prometheus's")?.data.result)
    }
}
