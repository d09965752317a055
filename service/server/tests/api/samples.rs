//! Taking samples in, and keeping their table bounded.

use serde_json::{Value, json};

use crate::harness::*;

pub const DAY: i64 = 86_400;

pub fn now() -> i64 {
    chrono::Utc::now().timestamp()
}

pub async fn post(berth: &Berth, samples: &[Value]) -> Value {
    berth.ok("POST", "/v1/samples", json!({ "samples": samples })).await
}

fn sample(host: u64, at: i64, cpu_cores: f64) -> Value {
    json!({"host": uuid(host), "at": at, "cpu_cores": cpu_cores})
}

/// The times and CPU use of host 1.
async fn stored(berth: &Berth) -> Vec<(i64, f64)> {
    let listed = berth.get(&format!("/v1/hosts/{}/samples?since=0", uuid(1))).await;
    let pair = |s: &Value| (s["at"].as_i64().unwrap(), s["cpu_cores"].as_f64().unwrap());
    listed["samples"].as_array().unwrap().iter().map(pair).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_sample_is_named_and_nothing_of_its_batch_is_stored() {
    let berth = Berth::start().await;
    berth.set_fleet(1, &[]).await;
    let (good, vm) = (sample(1, now(), 1.0), json!({"instance": uuid(9), "cpu_cores": 1}));
    for (fault, field) in [
        (json!({"cpu_cores": -1}), "cpu_cores"),
        (json!({"cpu_cores": "NaN"}), "cpu_cores"),
        (json!({"cpu_cores": null}), "cpu_cores"),
        (json!({"ram_used_mib": 8e9}), "ram_used_mib"),
        (json!({"at": now() + 3600}), "at"),
        (json!({"at": now() * 1000}), "at"),
        (json!({"host": "h01"}), "host"),
        (json!({"cpu": 1}), "cpu"),
        (json!({"signals": {"oom_kills": -1}}), "signals.oom_kills"),
        (json!({"vms": [{"instance": uuid(9), "cpu_cores": -1}]}), "vms[0].cpu_cores"),
        (json!({"vms": [vm, vm]}), "vms"),
    ] {
        let body = json!({"samples": [good, with(good.clone(), fault)]});
        let (status, reply) = berth.send("POST", "/v1/samples", body).await;
        assert_eq!(status, 422, "{reply}");
        assert_eq!(reply["error"]["field"], format!("samples[1].{field}"));
    }
    for (useless, field) in [(sample(2, now(), 1.0), "host"), (sample(1, i64::MIN, 1.0), "at")] {
        let (_, reply) = berth.send("POST", "/v1/samples", json!({"samples": [useless]})).await;
        assert_eq!(reply["error"]["field"], format!("samples[0].{field}"));
    }
    let nan = json!({"samples": [good]}).to_string().replace("1.0", "NaN");
    assert_eq!(berth.send("POST", "/v1/samples", nan).await.0, 400);
    assert_eq!(stored(&berth).await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn unknown_hosts_and_expired_samples_cost_the_rest_nothing() {
    let berth = Berth::start().await;
    berth.set_fleet(1, &[]).await;
    let at = now();
    let batch = [sample(1, at, 2.0), sample(7, at, 1.0), sample(1, at - 8 * DAY, 1.0)];
    let taken = post(&berth, &batch).await;
    assert_eq!(taken, json!({"stored": 1, "expired": 1, "unknown_hosts": [uuid(7)]}));
    post(&berth, &[sample(1, at, 2.0), sample(1, at - 60, 3.0)]).await;
    assert_eq!(stored(&berth).await, [(at - 60, 3.0), (at, 2.0)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn past_hours_are_rolled_up_and_expired_ones_dropped() {
    let berth = Berth::start().await;
    berth.set_fleet(1, &[]).await;
    let (at, hour) = (now(), (now() - DAY) / 3600 * 3600);
    for minute in 1..=10 {
        post(&berth, &[sample(1, hour + 60 * minute, minute as f64)]).await;
    }
    post(&berth, &[sample(1, at - 2 * DAY, 1.0), sample(1, at - 1, 1.0), sample(1, at, 2.0)]).await;
    let age = sqlx::query("UPDATE samples SET last_at = 1 WHERE last_at = $1").bind(at - 2 * DAY);
    age.execute(&mut berth.database().await).await.unwrap();

    // A new leader begins with the upkeep.
    let berth = berth.restart().await;
    let expected = [(hour + 300, 3.0), (hour + 600, 8.0), (at - 1, 1.0), (at, 2.0)];
    eventually("the roll-up", async || stored(&berth).await == expected).await;
}
