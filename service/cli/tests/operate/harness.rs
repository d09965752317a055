//! A service on loopback with a small fleet, and the `berth` binary with an empty environment.

use std::path::PathBuf;
use std::process::Command;

use berth_server::Service;
use berth_server::settings::Settings;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use uuid::Uuid;

pub const HOSTS: [&str; 3] = ["h1", "h2", "=h3\u{202e}"];

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

pub struct User {
    pub url: String,
    pub token: String,
    pub home: TempDir,
}

impl User {
    pub fn new(url: String, token: String) -> Self {
        Self { url, token, home: tempfile::tempdir().unwrap() }
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.home.path().join(name);
        std::fs::write(&path, text).unwrap();
        path
    }

    pub fn run(&self, line: &str) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
        command.args(line.split(' ')).current_dir(&self.home).env_clear();
        command.env("HOME", self.home.path()).env("PATH", std::env::var_os("PATH").unwrap());
        command.env("BERTH_URL", &self.url).env("BERTH_TOKEN", &self.token);
        let output = command.output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        Ran { code: output.status.code().unwrap(), out, err }
    }

    #[track_caller]
    pub fn exits(&self, code: i32, line: &str) -> Ran {
        let ran = self.run(line);
        assert_eq!(ran.code, code, "{line}: {ran:?}");
        ran
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.exits(0, line).out
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} -f json"))).unwrap()
    }
}

pub struct Berth {
    pub user: User,
    service: Option<Service>,
    runtime: Runtime,
    _state: TempDir,
}

impl Drop for Berth {
    fn drop(&mut self) {
        self.runtime.block_on(self.service.take().unwrap().stop());
    }
}

pub fn uuid(n: u128) -> String {
    Uuid::from_u128(n).to_string()
}

impl Berth {
    /// `bank` and `shop` share h1. The third host has no rack.
    pub fn start() -> Self {
        let (runtime, state) = (Runtime::new().unwrap(), tempfile::tempdir().unwrap());
        let listen = "127.0.0.1:0".parse().unwrap();
        let settings = Settings { listen, state_dir: state.path().into(), ..Settings::default() };
        let service = runtime.block_on(Service::start(settings, None)).unwrap();
        let user = User::new(service.url.clone(), service.admin_token.clone());
        let berth = Self { user, service: Some(service), runtime, _state: state };
        berth.set_fleet(&[(11, "bank", 1), (12, "shop", 1)]);
        berth
    }

    pub fn set_fleet(&self, instances: &[(u128, &str, u128)]) {
        let host = |(n, name): (u128, &str)| {
            let domains =
                if n < 3 { json!({"zone": "z", "rack": "r1"}) } else { json!({"zone": "z"}) };
            json!({"uuid": uuid(n), "name": name, "vcpus": 8, "ram_mib": 32768, "domains": domains})
        };
        let instance = |(n, project, host): &(u128, &str, u128)| json!({"uuid": uuid(*n), "project": project, "host": uuid(*host), "vcpus": 1, "ram_mib": 4096});
        let hosts: Value = (1..).zip(HOSTS).map(host).collect();
        let instances: Value = instances.iter().map(instance).collect();
        self.send("PUT", "/v1/inventory", json!({"hosts": hosts, "instances": instances}));
    }

    /// Asks as a shim would, offering h1 and h2. Its nova.conf lacks the weigher.
    pub fn boot(&self, instance: u128, project: &str, mode: &str) -> String {
        let scheduler = json!({
            "name": "ctl1", "shim_version": "0.1.0", "on_outage": "refuse",
            "enforcement": if mode == "shadow" { "shadow" } else { "enforced" },
            "filters": ["ComputeFilter", "BerthFilter"], "max_placement_results": 2,
            "weighers": ["nova.scheduler.weights.all_weighers"],
        });
        let round = json!({
            "request": format!("req-{instance}"), "instance": uuid(instance), "project": project,
            "vcpus": 1, "ram_mib": 4096, "count": 1, "extra_specs": {},
            "candidates": [uuid(1), uuid(2)], "shim": {"mode": mode}, "scheduler": scheduler,
        });
        self.send("POST", "/v1/decisions", round)["id"].as_str().unwrap().into()
    }

    fn send(&self, method: &str, path: &str, body: Value) -> Value {
        self.runtime.block_on(async {
            let client = reqwest::Client::builder().no_proxy().build().unwrap();
            let request =
                client.request(method.parse().unwrap(), format!("{}{path}", self.user.url));
            let request = request.header("X-Auth-Token", &self.user.token).json(&body);
            let response = request.send().await.unwrap();
            assert!(response.status().is_success(), "{:?}", response.text().await);
            response.json().await.unwrap_or_default()
        })
    }
}

/// A user whose service is down. The socket keeps the port, and does not listen.
pub fn stranded() -> (User, tokio::net::TcpSocket) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    (User::new(format!("http://{}", socket.local_addr().unwrap()), "secret".into()), socket)
}

/// Whether one line has all of these.
pub fn has_line(text: &str, parts: &[&str]) -> bool {
    text.lines().any(|line| parts.iter().all(|part| line.contains(part)))
}
