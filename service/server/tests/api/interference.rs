//! Contention from samples, and profiles.

use serde_json::{Value, json};

use crate::harness::*;
use crate::samples::{now, post};

fn profile(attached_to: Value) -> Value {
    let series = json!({"cores": 4, "period_s": 5, "samples": [{"cpu": 0.5, "misses": 0.9}]});
    json!({"series": series, "attached_to": attached_to})
}

#[tokio::test(flavor = "multi_thread")]
async fn a_contended_host_is_avoided_on_every_replica_and_the_decision_says_why() {
    let berth = Berth::start().await;
    berth.set_fleet(2, &[resident("a", 1), resident("a", 1), resident("a", 2)]).await;
    let probe = async |berth: &Berth| {
        let round = with(boot("a", 2), json!({"shim": {"mode": "shadow"}, "spares": 0}));
        let id = berth.decide(&round).await["id"].as_str().unwrap().to_owned();
        berth.get(&format!("/v1/decisions/{id}")).await
    };
    let report = async |at: i64, wait: f64| {
        let sample =
            json!({"host": uuid(1), "at": at, "cpu_cores": 1, "signals": {"cpu_wait": wait}});
        post(&berth, &[sample]).await;
        let listed = async || berth.get("/v1/interference/hosts").await["hosts"][0].clone();
        eventually("the host is judged", async || listed().await.is_null() == (wait == 0.0)).await;
        listed().await
    };
    assert_eq!(shortlist(&probe(&berth).await), [1]);

    assert_eq!(report(now() - 700, 0.6).await["source"], "measured_contention");
    let decision = probe(&berth.replica().await).await;
    assert_eq!(shortlist(&decision), [2]);
    assert!(decision["notes"].to_string().contains("marked down 1 of"), "{decision}");

    report(now(), 0.0).await;
    assert_eq!(shortlist(&probe(&berth).await), [1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn profiles_are_checked_attached_once_and_kept() {
    let berth = Berth::start().await;
    let at = |name| format!("/v1/interference/profiles/{name}");
    let flavor = json!({"flavors": ["m1"]});
    for _ in 0..2 {
        berth.ok("PUT", &at("db"), profile(flavor.clone())).await;
    }
    let series = |samples| json!({"series": {"cores": 4, "period_s": 5, "samples": samples}});
    let negative =
        json!({"slowdown": {"intercept": 1, "own": [0, 0, 0, -1], "neighbour": [0, 0, 0, 0]}});
    for (body, status, field) in [
        (profile(flavor), 409, "attached_to.flavors"),
        (series(json!([])), 422, "series.samples"),
        (series(json!([{"cpu": 2}])), 422, "series.samples[0]"),
        (with(profile(json!({})), negative), 422, "slowdown.own"),
    ] {
        let (got, reply) = berth.send("PUT", &at("web"), body).await;
        assert_eq!((got.as_u16(), &reply["error"]["field"]), (status, &json!(field)));
    }
    let (_, reply) =
        berth.send("PATCH", "/v1/policy", json!({"interference": {"predict": true}})).await;
    assert_eq!(reply["error"]["field"], "interference.slowdown");

    let berth = berth.restart().await;
    assert_eq!(berth.get("/v1/interference/profiles").await["profiles"][0]["mean"]["misses"], 0.9);
    berth.ok("DELETE", &at("db"), "").await;
    assert_eq!(berth.send("GET", &at("db"), "").await.0, 404);
}
