//! A Berth on loopback with a Postgres cluster of its own, and builders for what tests send it.

use std::sync::Arc;
use std::time::Duration;

use berth_server::Service;
use berth_server::cloud::Login;
use berth_server::private_postgres::PrivatePostgres;
use berth_server::settings::{Seconds, Settings};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use sqlx::{ConnectOptions, PgConnection};
use tempfile::TempDir;
use uuid::Uuid;

struct Database {
    cluster: PrivatePostgres,
    _folder: TempDir,
}

pub struct Berth {
    service: Option<Service>,
    pub url: String,
    pub token: String,
    client: reqwest::Client,
    settings: Settings,
    login: Option<Login>,
    _state: TempDir,
    database: Arc<Database>,
}

/// The service's writer needs its runtime until it stops, even when a test fails.
impl Drop for Berth {
    fn drop(&mut self) {
        if let Some(service) = self.service.take() {
            let runtime = tokio::runtime::Handle::current();
            tokio::task::block_in_place(|| runtime.block_on(service.stop()));
        }
    }
}

impl Berth {
    /// Requests that holds block are refused at once.
    pub async fn start() -> Self {
        Self::start_with(|_| ()).await
    }

    pub async fn start_with(adjust: impl FnOnce(&mut Settings)) -> Self {
        Self::start_following(None, adjust).await
    }

    pub async fn start_following(login: Option<Login>, adjust: impl FnOnce(&mut Settings)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let cluster = PrivatePostgres::start(folder.path()).unwrap();
        let mut settings = Settings {
            listen: "127.0.0.1:0".parse().unwrap(),
            database_url: Some(cluster.options().to_url_lossy().to_string()),
            ..Settings::default()
        };
        settings.decisions.hold_wait_s = Seconds(Duration::ZERO);
        adjust(&mut settings);
        Self::on(Arc::new(Database { cluster, _folder: folder }), settings, login).await.unwrap()
    }

    /// Another replica on the same database.
    pub async fn replica(&self) -> Self {
        self.replica_with(self.login.clone()).await.unwrap()
    }

    pub async fn replica_with(&self, login: Option<Login>) -> anyhow::Result<Self> {
        Self::on(self.database.clone(), self.settings.clone(), login).await
    }

    /// Stops this replica, and starts another that has only the database to go by.
    pub async fn restart(self) -> Self {
        let (database, settings) = (self.database.clone(), self.settings.clone());
        let login = self.login.clone();
        drop(self);
        Self::on(database, settings, login).await.unwrap()
    }

    async fn on(
        database: Arc<Database>,
        mut settings: Settings,
        login: Option<Login>,
    ) -> anyhow::Result<Self> {
        let state = tempfile::tempdir().unwrap();
        settings.state_dir = state.path().into();
        let service = Service::start(settings.clone(), login.clone()).await?;
        let (url, token) = (format!("http://{}", service.address), service.admin_token.clone());
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        Ok(Self {
            service: Some(service),
            url,
            token,
            client,
            settings,
            login,
            _state: state,
            database,
        })
    }

    pub async fn database(&self) -> PgConnection {
        self.database.cluster.options().connect().await.unwrap()
    }

    /// A request with no token.
    pub fn request(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        self.client.request(method.parse::<Method>().unwrap(), format!("{}{path}", self.url))
    }

    pub async fn send(&self, method: &str, path: &str, body: impl ToString) -> (StatusCode, Value) {
        let request = self.request(method, path).header("X-Auth-Token", &self.token);
        let response = request.body(body.to_string()).send().await.unwrap();
        (response.status(), response.json().await.unwrap_or_default())
    }

    pub async fn ok(&self, method: &str, path: &str, body: impl ToString) -> Value {
        let (status, reply) = self.send(method, path, body).await;
        assert!(status.is_success(), "{method} {path}: {status} {reply}");
        reply
    }

    pub async fn get(&self, path: &str) -> Value {
        self.ok("GET", path, "").await
    }

    pub async fn description(&self) -> Value {
        self.request("GET", "/openapi.json").send().await.unwrap().json().await.unwrap()
    }

    /// The method and the path's template of every call.
    pub async fn routes(&self) -> Vec<(String, String)> {
        let mut routes = Vec::new();
        for (path, operations) in self.description().await["paths"].as_object().unwrap() {
            let methods = operations.as_object().unwrap().keys();
            routes.extend(methods.map(|method| (method.to_uppercase(), path.clone())));
        }
        assert!(routes.len() > 30, "{routes:?}");
        routes
    }

    pub async fn metric(&self, name: &str) -> f64 {
        let text = self.request("GET", "/metrics").send().await.unwrap().text().await.unwrap();
        let line = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        line.unwrap_or_else(|| panic!("no {name} in {text}")).parse().unwrap()
    }

    /// Hosts 1 to `hosts`, and these instances.
    pub async fn set_fleet(&self, hosts: u64, instances: &[Value]) -> Value {
        let hosts: Vec<Value> = (1..=hosts).map(host).collect();
        self.ok("PUT", "/v1/inventory", json!({"hosts": hosts, "instances": instances})).await
    }

    pub async fn set_rule(&self, project: &str, kind: &str, level: &str, listed: &[&str]) -> Value {
        let rules = json!({"rules": [{"kind": kind, "level": level, "projects": listed}]});
        self.ok("PUT", &format!("/v1/projects/{project}/isolation"), rules).await
    }

    pub async fn decide(&self, round: &Value) -> Value {
        self.ok("POST", "/v1/decisions", round).await
    }

    /// The hosts that a VM could go to, found without taking a hold.
    pub async fn lawful(&self, project: &str, hosts: u64) -> Vec<u64> {
        let probe = with(boot(project, hosts), json!({"shim": {"mode": "shadow"}}));
        let id = self.decide(&probe).await["id"].as_str().unwrap().to_owned();
        let explanation = self.get(&format!("/v1/decisions/{id}")).await;
        let rejected = explanation["rejections"].to_string();
        (1..=hosts).filter(|n| !rejected.contains(&uuid(*n))).collect()
    }
}

pub fn uuid(n: u64) -> String {
    Uuid::from_u128(n.into()).to_string()
}

/// 8 cores and 32 GiB, two to a rack.
pub fn host(n: u64) -> Value {
    let domains = json!({"zone": "z", "rack": format!("r{}", n.div_ceil(2))});
    json!({"uuid": uuid(n), "name": format!("h{n:02}"), "vcpus": 8, "ram_mib": 32768, "domains": domains})
}

pub fn resident(project: &str, host: u64) -> Value {
    json!({"uuid": Uuid::new_v4(), "project": project, "host": uuid(host), "vcpus": 1, "ram_mib": 4096})
}

/// A new request for one small VM, offered hosts 1 to `hosts`.
pub fn boot(project: &str, hosts: u64) -> Value {
    json!({
        "request": format!("req-{}", Uuid::new_v4()), "instance": Uuid::new_v4(), "project": project,
        "vcpus": 1, "ram_mib": 4096, "count": 1, "extra_specs": {},
        "candidates": (1..=hosts).map(uuid).collect::<Vec<_>>(),
    })
}

pub fn with(mut object: Value, fields: Value) -> Value {
    let Value::Object(fields) = fields else { panic!("not an object") };
    object.as_object_mut().unwrap().extend(fields);
    object
}

/// The numbers of an answer's hosts.
pub fn shortlist(answer: &Value) -> Vec<u64> {
    let number = |host: &Value| host["uuid"].as_str().unwrap().parse::<Uuid>().unwrap().as_u128();
    answer["hosts"].as_array().unwrap().iter().map(|host| number(host) as u64).collect()
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait)
        .await
        .unwrap_or_else(|_| panic!("never: {what}"));
}
