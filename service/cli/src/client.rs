//! Calls a running Berth, for the commands that act on one.

use std::fmt::Display;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_server::cloud::{Cloud, Login};
use berth_server::settings::Settings;
use reqwest::header::{ETAG, HeaderValue, IF_MATCH};
use reqwest::{Certificate, Method, RequestBuilder, Response, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::exit::Exit;

const TIMEOUT: Duration = Duration::from_secs(120);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// An edit has to start again only because another has succeeded.
const MOST_RESTARTS: usize = 200;

// Where the service is. A doc comment here would replace the help of each command that has these.
#[derive(clap::Args)]
#[command(next_help_heading = "Service")]
pub struct Connection {
    /// The service's address [default: that of `berth serve`]
    #[arg(long, env = "BERTH_URL", global = true)]
    url: Option<Url>,
    /// Log in to Keystone with this entry of clouds.yaml, and look names up there
    /// [default: OS_CLOUD, else the OS_* variables]
    #[arg(long, value_name = "NAME", global = true)]
    pub os_cloud: Option<String>,
    /// A token. Other users can see a command line, so prefer the variable or a file
    #[arg(long, env = "BERTH_TOKEN", hide_env_values = true, global = true)]
    token: Option<String>,
    /// A file that holds a token [default: admin.token in the state folder]
    #[arg(long, value_name = "FILE", global = true)]
    token_file: Option<PathBuf>,
    /// The state folder of `berth serve`
    #[arg(long, value_name = "DIR", global = true)]
    state_dir: Option<PathBuf>,
    /// PEM certificates to trust for https, besides the system's
    #[arg(long, env = "BERTH_CA_FILE", value_name = "FILE", global = true)]
    ca_file: Option<PathBuf>,
}

impl Connection {
    /// The cloud that is named here or in the environment. Nothing is asked of it yet.
    pub fn cloud(&self, defaults: &Settings) -> Result<Option<Cloud>> {
        let login = Login::find(self.os_cloud.as_deref())?;
        login.map(|login| Cloud::new(login, &defaults.cloud)).transpose()
    }

    /// Also gives the cloud, if the token is from there.
    pub async fn open(&self, defaults: &Settings) -> Result<(Client, Option<Cloud>)> {
        let in_state = |folder: &Path| folder.join("admin.token");
        let file = self.token_file.clone().or(self.state_dir.as_deref().map(in_state));
        let given = self.token.clone().filter(|token| !token.is_empty() && self.os_cloud.is_none());
        let cloud = if file.is_none() && given.is_none() { self.cloud(defaults)? } else { None };
        let token = match (&cloud, file, given) {
            (Some(cloud), ..) => cloud.token().await.context(Exit::Denied.with("cannot log in"))?,
            (None, None, Some(token)) => token,
            (None, file, _) => {
                let file = file.unwrap_or_else(|| in_state(&defaults.state_dir));
                let advice = "give --os-cloud, BERTH_TOKEN or --token-file";
                let failure =
                    Exit::Denied.with(format!("{advice}: cannot read {}", file.display()));
                std::fs::read_to_string(&file).context(failure)?
            }
        };
        let url = self.url.clone().map_or_else(|| own_url(defaults), String::from);
        Ok((Client::trusting(&url, &token, self.ca_file.as_deref())?, cloud))
    }
}

fn own_url(settings: &Settings) -> String {
    let mut address = settings.listen;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("{}://{address}", if settings.tls.is_some() { "https" } else { "http" })
}

/// A path below `/v1`, with each part and each filter that is set kept as text.
pub fn path(parts: &[&str], filters: &[(&str, Option<String>)]) -> Result<String> {
    // A URL would drop such a part, and lead somewhere else.
    let is_name = |part: &&str| part.chars().any(|c| c != '.' && !c.is_whitespace());
    Exit::Invalid.unless(parts.iter().all(is_name), "a name cannot be empty, or dots alone")?;
    let mut url = Url::parse("http://berth/v1")?;
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.extend(parts);
    }
    for (key, value) in filters.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))) {
        url.query_pairs_mut().append_pair(key, value);
    }
    Ok(url.query().map_or_else(|| url.path().into(), |query| format!("{}?{query}", url.path())))
}

pub struct Client {
    http: reqwest::Client,
    url: String,
    token: HeaderValue,
}

impl Client {
    pub fn new(url: &str, token: &str) -> Result<Self> {
        Self::trusting(url, token, None)
    }

    fn trusting(url: &str, token: &str, ca_file: Option<&Path>) -> Result<Self> {
        let is_http = ["http://", "https://"].iter().any(|scheme| url.starts_with(scheme));
        Exit::Invalid
            .unless(is_http, "the service's address must start with https:// or http://")?;
        let token = token.trim_start_matches('\u{feff}').trim();
        let is_token = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        Exit::Denied.unless(is_token, "the token must be one word, in ASCII and on one line")?;
        let mut token = HeaderValue::from_str(token)?;
        token.set_sensitive(true);
        // A redirect or a proxy would be handed the token.
        let mut http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        if let Some(file) = ca_file {
            let context = || format!("cannot read the CA file {}", file.display());
            let pem = std::fs::read(file).with_context(context)?;
            let certificates = Certificate::from_pem_bundle(&pem).with_context(context)?;
            ensure!(!certificates.is_empty(), "{} holds no PEM certificate", file.display());
            http = certificates.into_iter().fold(http, |http, ca| http.add_root_certificate(ca));
        }
        let http = http.no_proxy().timeout(TIMEOUT).connect_timeout(CONNECT_TIMEOUT).build()?;
        Ok(Self { http, url: url.trim_end_matches('/').to_owned(), token })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::GET, path, None::<&()>).await
    }

    /// An answer with no body reads as `null`, and so as `()`.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&impl Serialize>,
    ) -> Result<T> {
        let body = send(self.request(method, path, body)).await?.bytes().await?;
        let body = if body.is_empty() { b"null" } else { &body[..] };
        serde_json::from_slice(body).with_context(|| format!("the answer to {path} made no sense"))
    }

    /// A call on a document that has versions. A `change` is a body and the version that it is for.
    pub async fn versioned<V: Display + FromStr>(
        &self,
        method: Method,
        path: &str,
        change: Option<(&Value, V)>,
    ) -> Result<(Value, V)> {
        let mut request = self.request(method, path, change.as_ref().map(|(body, _)| *body));
        if let Some((_, version)) = change {
            request = request.header(IF_MATCH, format!("\"{version}\""));
        }
        let response = send(request).await?;
        let tag = response.headers().get(ETAG).and_then(|tag| tag.to_str().ok());
        // A proxy that compresses marks the tag as weak.
        let version =
            tag.and_then(|tag| tag.trim_start_matches("W/").trim_matches('"').parse().ok());
        let version = version.with_context(|| format!("the answer to {path} has no version"))?;
        Ok((response.json().await?, version))
    }

    /// Reads a document, edits it and writes it back. If somebody else writes in between, it starts
    /// again from what they wrote.
    pub async fn edit(&self, path: &str, edit: impl Fn(Value) -> Result<Value>) -> Result<Value> {
        let mut restarts = 0..MOST_RESTARTS;
        loop {
            let (document, version) = self.versioned::<String>(Method::GET, path, None).await?;
            match self.versioned(Method::PUT, path, Some((&edit(document)?, version))).await {
                Err(error) if Exit::of(&error) == Exit::Conflict && restarts.next().is_some() => {}
                written => return Ok(written?.0),
            }
        }
    }

    fn request(&self, method: Method, path: &str, body: Option<&impl Serialize>) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        let request = request.header("X-Auth-Token", &self.token);
        if let Some(body) = body { request.json(body) } else { request }
    }
}

async fn send(request: RequestBuilder) -> Result<Response> {
    let unreachable = Exit::Unavailable.with("cannot reach Berth (see --url and --ca-file)");
    let response = request.send().await.context(unreachable)?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body: Value = response.json().await.unwrap_or_default();
    let reason = body["error"]["message"].as_str().unwrap_or("no reason given");
    Err(Exit::from(status).with(format!("{status}: {reason}")).into())
}
