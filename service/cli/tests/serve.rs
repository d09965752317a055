//! `berth serve` as a process: its private cluster, its signals and its configuration.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

const BERTH: &str = env!("CARGO_BIN_EXE_berth");
const RULES: &str = "/v1/projects/bank/isolation";
const NOBODY: u32 = 65534;

struct Served {
    process: Child,
    url: String,
    state: PathBuf,
    /// What it logs once it listens.
    log: Option<std::thread::JoinHandle<Vec<String>>>,
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn serve(program: impl AsRef<Path>, state: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command.args(["serve", "--listen", "127.0.0.1:0", "--state-dir"]).arg(state);
    command
}

fn signal(name: &str, pid: impl ToString) {
    let kill = format!("kill -{name} {}", pid.to_string());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

impl Served {
    fn start(mut command: Command, state: &Path) -> Self {
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let address = log.by_ref().inspect(|line| println!("{line}")).find_map(|line| {
            Some(line.split_once("listening on ")?.1.split_once(';')?.0.to_owned())
        });
        let log =
            Some(std::thread::spawn(move || log.inspect(|line| println!("{line}")).collect()));
        Self { process, url: address.expect("it did not start"), state: state.into(), log }
    }

    /// Tries until the database answers.
    #[tokio::main(flavor = "current_thread")]
    async fn call(&self, method: &str, path: &str, body: &Value) -> Value {
        let token = fs::read_to_string(self.state.join("admin.token")).unwrap();
        let mut client = reqwest::Client::builder().no_proxy();
        if let Ok(pem) = fs::read(self.state.with_file_name("cert")) {
            client = client.add_root_certificate(reqwest::Certificate::from_pem(&pem).unwrap());
        }
        let client = client.build().unwrap();
        let deadline = Instant::now() + Duration::from_secs(90);
        loop {
            let request = client.request(method.parse().unwrap(), format!("{}{path}", self.url));
            let reply =
                request.header("X-Auth-Token", token.trim()).json(body).send().await.unwrap();
            if reply.status() != 503 || Instant::now() > deadline {
                return reply.error_for_status().unwrap().json().await.unwrap();
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    fn pid_file(&self) -> PathBuf {
        self.state.join("postgres/data/postmaster.pid")
    }

    fn postmaster(&self) -> String {
        fs::read_to_string(self.pid_file()).unwrap().lines().next().unwrap().to_owned()
    }
}

#[test]
fn the_private_cluster_comes_back_from_any_kill_with_what_was_acknowledged() {
    let folder = tempfile::tempdir().unwrap();
    // Closed to the user that runs Postgres for root, and too long for a socket's path.
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)).unwrap();
    let state = folder.path().join("a long name ".repeat(12)).join("état");
    // As an operator's `mkdir` leaves it. Whoever can reach the socket needs no password.
    fs::create_dir_all(state.join("postgres")).unwrap();
    fs::set_permissions(state.join("postgres"), fs::Permissions::from_mode(0o755)).unwrap();
    let start = || Served::start(serve(BERTH, &state), &state);
    let rules = json!({"rules": [{"kind": "alone", "level": "rack", "projects": []}]});

    let berth = start();
    berth.call("PUT", RULES, &rules);
    let token = fs::read_to_string(state.join("admin.token")).unwrap();
    assert_eq!(fs::metadata(state.join("admin.token")).unwrap().mode() & 0o777, 0o600);
    assert_eq!(fs::metadata(state.join("postgres")).unwrap().mode() & 0o777, 0o700);
    drop(berth);

    let berth = start();
    assert_eq!(berth.call("GET", RULES, &Value::Null), rules);
    let killed = berth.postmaster();
    signal("KILL", &killed);
    let deadline = Instant::now() + Duration::from_secs(90);
    while fs::read_to_string(berth.pid_file())
        .map_or(true, |now| !now.contains("ready") || now.starts_with(&killed))
    {
        assert!(Instant::now() < deadline, "Postgres was not started again");
        std::thread::sleep(Duration::from_millis(50));
    }
    assert_eq!(berth.call("GET", RULES, &Value::Null), rules);
    signal("KILL", format!("{} {}", berth.postmaster(), berth.process.id()));
    drop(berth);

    let mut berth = start();
    assert_eq!(berth.call("GET", RULES, &Value::Null), rules);
    assert_eq!(fs::read_to_string(state.join("admin.token")).unwrap(), token);
    signal("TERM", berth.process.id());
    assert!(berth.process.wait().unwrap().success());
    assert!(!berth.pid_file().exists(), "Postgres did not stop cleanly");
}

#[test]
fn an_ordinary_user_can_run_it_and_rotate_its_token() {
    let folder = tempfile::tempdir().unwrap();
    let (state, mut program) = (folder.path().join("state"), PathBuf::from(BERTH));
    let is_root = fs::metadata(&folder).unwrap().uid() == 0;
    if is_root {
        std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        program = folder.path().join("berth");
        // By another process, so that no child of this one inherits it open for writing.
        assert!(Command::new("cp").arg(BERTH).arg(&program).status().unwrap().success());
    }
    let start = || {
        let mut command = serve(&program, &state);
        if is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        Served::start(command, &state)
    };
    drop(start());
    let old = fs::read_to_string(state.join("admin.token")).unwrap();
    fs::remove_file(state.join("admin.token")).unwrap();

    let berth = start();
    assert_eq!(berth.call("GET", RULES, &Value::Null), json!({"rules": []}));
    let with_old =
        reqwest::Client::builder().no_proxy().build().unwrap().get(format!("{}{RULES}", berth.url));
    let reply = async { with_old.header("X-Auth-Token", old.trim()).send().await };
    assert_eq!(tokio::runtime::Runtime::new().unwrap().block_on(reply).unwrap().status(), 401);
}

#[test]
fn a_faulty_configuration_stops_it_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let (config, clouds) = (folder.path().join("berth.toml"), folder.path().join("clouds.yaml"));
    let auth = "{auth_url: 'http://127.0.0.1:1', username: berth, password: s3cret}";
    fs::write(&clouds, format!("clouds:\n  prod.eu:\n    auth: {auth}\n")).unwrap();
    let cases = [
        ("lissen = '127.0.0.1:1'", "lissen"),
        ("[cloud]\nsync_intervall_s = 1", "sync_intervall_s"),
        ("[decisions]\nhold_wait_s = -1", "hold_wait_s"),
        ("[cloud]\npage_size = 0", "page_size"),
        ("[cloud", "berth.toml"),
        ("[tls]\ncert_file = 'gone.crt'\nkey_file = 'gone.key'", "gone.crt"),
        ("database_url = 'mysql:s3cret'", "postgres://"),
        ("\ndatabase_url = postgres://berth:s3cret@127.0.0.1:1/berth", "line 2"),
        ("[cloud]\nname = 'prod'", "prod.eu"),
        ("\u{feff}[cloud]\r\nname = 'prod.eu'\r\n", "project_name"),
    ];
    for (text, cause) in cases {
        fs::write(&config, text).unwrap();
        let mut command = serve(BERTH, &folder.path().join("state"));
        let output = command
            .env("OS_CLIENT_CONFIG_FILE", &clouds)
            .arg("--config")
            .arg(&config)
            .output()
            .unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(cause), "{text}: {message}");
        assert!(!message.contains("s3cret"), "{message}");
    }
}

#[test]
fn the_sample_configuration_is_accepted_with_every_key_uncommented() {
    let sample =
        include_str!("../../../config/berth.toml").replace("\n#", "\n").replace("\n ", "\n# ");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, sample).unwrap();
    let settings = berth_server::settings::Settings::from_file(file.path()).unwrap();
    assert_eq!(settings.cloud.name.as_deref(), Some("berth"));
}

#[test]
fn beyond_loopback_it_wants_tls_or_leave_to_do_without() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(BERTH);
    command.env_clear().args(["serve", "--listen", "0.0.0.0:0", "--state-dir"]).arg(folder.path());
    // Should the guard fail, this stops it before it listens.
    let output = command.env("DATABASE_URL", "none").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("allow_plain_http"));
}

#[test]
fn it_speaks_tls_and_logs_json_with_novas_request_id_and_no_token() {
    let folder = tempfile::tempdir().unwrap();
    let sign = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert \
                -subj /CN=berth -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let signed =
        Command::new("openssl").args(sign.split_whitespace()).current_dir(&folder).output();
    assert!(signed.unwrap().status.success());
    let config = "log_format = 'json'\n[tls]\ncert_file = 'cert'\nkey_file = 'key'";
    fs::write(folder.path().join("berth.toml"), config).unwrap();
    let state = folder.path().join("state");
    let mut command = serve(BERTH, &state);
    command.current_dir(&folder).env("RUST_LOG", "debug").args(["--config", "berth.toml"]);
    let mut berth = Served::start(command, &state);
    assert!(berth.url.starts_with("https://"));

    // A client that says nothing must hold up nobody.
    let _silent = std::net::TcpStream::connect(&berth.url["https://".len()..]).unwrap();
    let round = json!({
        "request": "req-42", "instance": "00000000-0000-4000-8000-000000000001", "project": "shop",
        "vcpus": 1, "ram_mib": 512, "candidates": [],
    });
    assert_eq!(berth.call("POST", "/v1/decisions", &round)["hosts"], json!([]));
    signal("TERM", berth.process.id());

    let log = berth.log.take().unwrap().join().unwrap();
    let lines: Vec<Value> = log.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    let refusal = lines.iter().find(|line| line["message"] == "refused").unwrap();
    assert_eq!(refusal["span"]["request_id"], "req-42");
    assert!(!log.concat().contains(fs::read_to_string(state.join("admin.token")).unwrap().trim()));
}
