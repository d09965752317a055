//! `berth demo`, run as a user runs it.

use std::io::{BufRead, BufReader, ErrorKind};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

/// A running demo, whose environment names a database and a cloud that it must leave alone.
struct Demo {
    process: Child,
    temp: TempDir,
    decoy: TcpListener,
}

impl Demo {
    fn start() -> Self {
        let (temp, decoy) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let address = decoy.local_addr().unwrap();
        let process = Command::new(env!("CARGO_BIN_EXE_berth"))
            .arg("demo")
            .envs(["TMPDIR", "HOME", "XDG_STATE_HOME"].map(|name| (name, temp.path())))
            .env("DATABASE_URL", format!("postgres://berth@{address}/berth"))
            .envs([("PGHOST", address.ip().to_string()), ("PGPORT", address.port().to_string())])
            .envs(
                ["OS_AUTH_URL", "BERTH_URL", "http_proxy"]
                    .map(|n| (n, format!("http://{address}"))),
            )
            .envs(["OS_USERNAME", "OS_PASSWORD", "OS_PROJECT_NAME"].map(|name| (name, "admin")))
            .env_remove("OS_CLOUD")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self { process, temp, decoy }
    }

    /// What it prints, up to and including the first line that has `word`.
    fn read_until(&mut self, word: &str) -> String {
        let (mut out, mut text) =
            (BufReader::new(self.process.stdout.as_mut().unwrap()), String::new());
        while !text.contains(word) {
            assert!(out.read_line(&mut text).unwrap() > 0, "the demo ended after:\n{text}");
        }
        text
    }

    fn interrupt_and_check_that_nothing_is_left(mut self) {
        assert_eq!(std::fs::read_dir(&self.temp).unwrap().count(), 1);
        let kill = format!("kill -INT {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        assert!(self.process.wait().unwrap().success());
        assert_eq!(std::fs::read_dir(&self.temp).unwrap().count(), 0);
        self.decoy.set_nonblocking(true).unwrap();
        assert_eq!(self.decoy.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[tokio::test]
async fn the_demo_gives_a_true_account_and_keeps_serving() {
    let mut demo = Demo::start();
    let account = demo.read_until("curl ");
    let after = |label| account.split_once(label).unwrap().1.split_whitespace().next().unwrap();
    let (url, token) = (after("Address "), after("Token "));
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let get = async |url: &str| -> Value {
        let response = client.get(url).header("X-Auth-Token", token).send().await.unwrap();
        response.error_for_status().unwrap().json().await.unwrap()
    };

    assert_eq!(account.matches("with a score of").count(), 4, "{account}");
    assert_eq!(account.matches(": refused").count(), 1, "{account}");
    assert!(account.contains("finds 0 broken rules"), "{account}");

    let refusal = get(account.split_whitespace().last().unwrap()).await;
    assert_eq!((&refusal["project"], &refusal["hosts"][0]), (&"vault".into(), &Value::Null));
    assert_eq!(refusal["rejected"]["isolation"], 12);
    assert!(account.contains(refusal["rejections"][0]["message"].as_str().unwrap()));

    let hosts = get(&format!("{url}/v1/hosts")).await;
    let hosts = hosts["hosts"].as_array().unwrap();
    assert_eq!(hosts.iter().map(|host| host["instances"].as_u64().unwrap()).sum::<u64>(), 134);
    for (ratio, original) in [("cpu_ratio", 2.0), ("ram_ratio", 1.0)] {
        let raised = hosts.iter().filter_map(|host| host[ratio].as_f64()).filter(|n| *n > original);
        let told = raised.filter(|now| account.contains(&format!("{original} -> {now:.2}")));
        assert!(told.count() > 0, "no {ratio} rose:\n{account}");
    }
    demo.interrupt_and_check_that_nothing_is_left();
}

#[test]
fn ctrl_c_during_the_account_leaves_nothing_behind() {
    let mut demo = Demo::start();
    demo.read_until("rules:");
    demo.interrupt_and_check_that_nothing_is_left();
}
