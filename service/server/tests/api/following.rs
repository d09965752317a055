//! Following a cloud through events that a real Nova cannot be made to stage. The cloud here has one
//! host and one VM, and `tests/` has the real one.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use axum::{Json, Router};
use berth_server::settings::Seconds;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sqlx::Executor;
use tokio::net::TcpListener;

use crate::harness::*;

const SYNC_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone)]
struct Cloud {
    url: String,
    /// The number of the host's uuid.
    host: u64,
    lists_stall: bool,
    lists_fail: bool,
}

async fn answer(
    State(cloud): State<Arc<Mutex<Cloud>>>,
    uri: Uri,
    headers: HeaderMap,
) -> impl IntoResponse {
    // Asked for uptimes, Nova waits for every host.
    let asks_hosts =
        uri.path().contains("hypervisors") && headers["OpenStack-API-Version"] != "compute 2.87";
    assert!(!asks_hosts);
    while uri.path() == "/servers/detail" && cloud.lock().lists_stall {
        tokio::time::sleep(SYNC_INTERVAL).await;
    }
    let Cloud { url, host, lists_fail, .. } = cloud.lock().clone();
    let server = json!({
        "id": uuid(99), "status": "ACTIVE", "tenant_id": "bank", "flavor": {"vcpus": 1, "ram": 1},
        "OS-EXT-SRV-ATTR:hypervisor_hostname": "h", "OS-EXT-STS:task_state": null,
        "OS-EXT-STS:vm_state": "active", "updated": "2020-05-01T12:00:00Z",
    });
    let stock = json!({"total": 8192, "reserved": 0, "allocation_ratio": 1.0});
    let endpoints = json!([{"interface": "public", "region": "r", "url": url}]);
    let catalog = ["compute", "placement", "identity"]
        .map(|service| json!({"type": service, "endpoints": endpoints}));
    let is_filtered = |by| uri.query().is_some_and(|query| query.contains(by));
    let body = match uri.path().rsplit('/').next().unwrap() {
        "tokens" => json!({"token": {"expires_at": "2999-01-01T00:00:00Z", "catalog": catalog}}),
        "projects" => json!({"projects": [{"id": "bank", "name": "bank", "domain_id": "default"}]}),
        "bank" => json!({"project": {"id": "bank", "name": "bank", "domain_id": "default"}}),
        "os-services" => json!({"services": [{"host": "h", "status": "enabled", "zone": "z"}]}),
        "os-aggregates" => json!({"aggregates": []}),
        "os-migrations" => json!({"migrations": []}),
        "resource_providers" => {
            json!({"resource_providers": [{"uuid": uuid(host), "name": "h", "generation": 1}]})
        }
        "inventories" => json!({
            "resource_provider_generation": 1, "inventories": {"VCPU": stock, "MEMORY_MB": stock},
        }),
        "traits" => json!({"traits": []}),
        "detail" if uri.path().contains("hypervisors") => json!({
            "hypervisors": [{"id": uuid(host), "hypervisor_version": 1, "service": {"host": "h"}}],
        }),
        "detail" if lists_fail => json!("no list"),
        "detail" if is_filtered("changes-since") || is_filtered("deleted") => {
            json!({"servers": []})
        }
        "detail" => json!({"servers": [server]}),
        _ => json!({"server": server}),
    };
    (StatusCode::OK, [("X-Subject-Token", "token")], Json(body))
}

async fn is_ready(berth: &Berth) -> bool {
    berth.request("GET", "/readyz").send().await.unwrap().status() == 200
}

async fn follow() -> (Berth, Arc<Mutex<Cloud>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let auth = json!({"auth_url": url, "username": "u", "password": "p", "project_name": "admin"});
    let cloud = Arc::new(Mutex::new(Cloud { url, host: 1, lists_stall: false, lists_fail: false }));
    let router = Router::new().fallback(answer).with_state(cloud.clone());
    tokio::spawn(axum::serve(listener, router).into_future());
    let login = serde_json::from_value(json!({"auth": auth})).unwrap();
    let berth = Berth::start_following(Some(login), |settings| {
        settings.cloud.sync_interval_s = Seconds(SYNC_INTERVAL);
        settings.cloud.timeout_s = Seconds::new(600);
    });
    let berth = berth.await;
    eventually("the first read", async || is_ready(&berth).await).await;
    (berth, cloud)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_host_that_returns_under_a_new_uuid_is_not_left_looking_empty() {
    let (berth, cloud) = follow().await;
    cloud.lock().host = 2;
    let path = format!("/v1/hosts/{}", uuid(2));
    let has_its_vm =
        async || berth.send("GET", &path, "").await.1["residents"][0]["uuid"] == uuid(99);
    eventually("its VM is counted", has_its_vm).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_long_stop_berth_decides_nothing_until_it_has_read_what_it_missed() {
    let (berth, cloud) = follow().await;
    cloud.lock().lists_stall = true;
    // The first restart ends any read that was past the list, and would move the cursor.
    let berth = berth.restart().await;
    let age = "UPDATE head SET cloud_cursor = now() - interval '1 day'";
    berth.database().await.execute(age).await.unwrap();
    let berth = berth.restart().await;
    for _ in 0..10 {
        assert_eq!(berth.send("POST", "/v1/decisions", boot("shop", 1)).await.0, 503);
        tokio::time::sleep(SYNC_INTERVAL).await;
    }
    cloud.lock().lists_stall = false;
    eventually("it has caught up", async || is_ready(&berth).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_with_no_credentials_does_not_serve_a_database_that_follows_a_cloud() {
    let berth = Berth::start().await;
    berth.database().await.execute("UPDATE head SET cloud_cursor = now()").await.unwrap();
    assert!(!is_ready(&berth).await);
    assert_eq!(berth.send("POST", "/v1/decisions", boot("shop", 1)).await.0, 503);
    let nothing = json!({"hosts": [], "instances": []});
    assert_eq!(berth.send("PUT", "/v1/inventory", nothing).await.0, 409);
    let refusal = berth.replica_with(None).await.err().unwrap();
    assert!(refusal.to_string().contains("OS_CLOUD"), "{refusal}");
}

#[tokio::test(flavor = "multi_thread")]
async fn backfilled_host_samples_count_for_a_vm_that_was_there_before_berth() {
    let (berth, _cloud) = follow().await;
    let path = format!("/v1/hosts/{}", uuid(1));
    assert_eq!(berth.get(&path).await["residents"][0]["since"], "2020-05-01T12:00:00Z");
    let end = chrono::Utc::now().timestamp() - 60;
    let sample = |age: i64| json!({"host": uuid(1), "at": end - 300 * age, "cpu_cores": 0.05});
    berth
        .ok("POST", "/v1/samples", json!({"samples": (0..864).map(sample).collect::<Vec<_>>()}))
        .await;
    let costs_less = async || berth.get(&path).await["used"]["cores"].as_f64().unwrap() < 1.0;
    eventually("its one vCPU costs less than a core", costs_less).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_waits_for_a_cloud_that_cannot_be_read_and_then_fails() {
    let (berth, cloud) = follow().await;
    let plan = berth.ok("POST", "/v1/plans", json!({"rebalance": {}})).await;
    cloud.lock().lists_fail = true;
    let is_failing = async || {
        let ready: Value =
            berth.request("GET", "/readyz").send().await.unwrap().json().await.unwrap();
        ready["cloud_error"].is_string()
    };
    eventually("a read fails", is_failing).await;
    let step = json!({
        "instance": uuid(99), "from": uuid(1), "to": uuid(2), "purpose": "repair",
        "state": "pending", "attempts": 0, "accepted": false,
    });
    let mut database = berth.database().await;
    let mut set = async |fields: Value| {
        let update =
            sqlx::query("UPDATE plans SET state = 'running', busy = true, doc = doc || $1");
        update.bind(fields).execute(&mut database).await.unwrap();
    };
    let shown = async || berth.get(&format!("/v1/plans/{}", plan["id"].as_str().unwrap())).await;

    set(json!({"state": "running", "moves": [step]})).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(shown().await["state"], "running");
    set(json!({"changed_at": chrono::Utc::now() - chrono::TimeDelta::minutes(6)})).await;

    eventually("the plan fails", async || shown().await["state"] == "failed").await;
    assert!(shown().await["error"].as_str().unwrap().contains("cannot read the whole cloud"));
}
