//! Calls a running Berth, for the commands that act on one.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use berth_server::settings::Settings;
use reqwest::header::HeaderValue;
use reqwest::{Method, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(120);

/// Where the service is. Flatten it into a command's arguments.
#[derive(clap::Args)]
#[command(next_help_heading = "Service")]
pub struct Connection {
    /// The service's address [default: that of `berth serve`]
    #[arg(long, env = "BERTH_URL", global = true)]
    url: Option<Url>,
    /// A token. Other users can see a command line, so prefer the variable or a file
    #[arg(long, env = "BERTH_TOKEN", hide_env_values = true, global = true)]
    token: Option<String>,
    /// A file that holds a token [default: admin.token in the state folder]
    #[arg(long, value_name = "FILE", global = true)]
    token_file: Option<PathBuf>,
    /// The state folder of `berth serve`
    #[arg(long, value_name = "DIR", global = true)]
    state_dir: Option<PathBuf>,
}

impl Connection {
    pub fn open(self) -> Result<Client> {
        let defaults = Settings::default();
        let in_state = |folder: PathBuf| folder.join("admin.token");
        let token = match (self.token_file.or(self.state_dir.map(in_state)), self.token) {
            (None, Some(token)) => token,
            (file, _) => {
                let file = file.unwrap_or_else(|| in_state(defaults.state_dir));
                std::fs::read_to_string(&file).with_context(|| {
                    format!("set BERTH_TOKEN or --token-file: cannot read {}", file.display())
                })?
            }
        };
        let url = self.url.map_or_else(|| format!("http://{}", defaults.listen), String::from);
        Client::new(&url, &token)
    }
}

pub struct Client {
    http: reqwest::Client,
    url: String,
    token: HeaderValue,
}

impl Client {
    pub fn new(url: &str, token: &str) -> Result<Self> {
        let mut token = HeaderValue::from_str(token.trim()).context("the token is not valid")?;
        token.set_sensitive(true);
        // A redirect or a proxy would be handed the token.
        let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let http = http.no_proxy().timeout(TIMEOUT).build()?;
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
        let mut request = self.http.request(method, format!("{}{path}", self.url));
        if let Some(body) = body {
            request = request.json(body);
        }
        let response = request.header("X-Auth-Token", &self.token).send().await;
        let response = response.context("cannot reach Berth; is BERTH_URL or --url right?")?;
        let (status, body) = (response.status(), response.bytes().await?);
        if !status.is_success() {
            let body: Value = serde_json::from_slice(&body).unwrap_or_default();
            bail!("{status}: {}", body["error"]["message"].as_str().unwrap_or("no reason given"));
        }
        let body = if body.is_empty() { b"null" } else { &body[..] };
        serde_json::from_slice(body).with_context(|| format!("the answer to {path} made no sense"))
    }
}
