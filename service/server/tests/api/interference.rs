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

    assert_eq!(report(now() - 700, 3.0).await["source"], "measured_contention");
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

/// The counters are synthetic.
#[tokio::test(flavor = "multi_thread")]
async fn an_agents_counters_turn_a_sensitive_image_away_once_the_policy_predicts() {
    let berth = Berth::start().await;
    let noisy = resident("a", 1);
    berth.set_fleet(2, &[noisy.clone(), resident("a", 1), resident("a", 2)]).await;
    let model =
        |misses: f64| json!({"intercept": 1, "own": [0, 0, 0, 0], "neighbour": [0, 0, 0, misses]});
    let touchy = with(profile(json!({"images": ["db"]})), json!({"slowdown": model(1.0)}));
    berth.ok("PUT", "/v1/interference/profiles/db", touchy).await;
    let predict = json!({"interference": {"predict": true, "slowdown": model(0.0)}});
    berth.ok("PATCH", "/v1/policy", predict).await;

    let wanted = json!({"name": "h01", "scope": "samples", "host": uuid(1)});
    let token = berth.ok("POST", "/v1/tokens", wanted).await["token"].take();
    let counters = json!({
        "instructions": 1e9, "cache_references": 1e7, "cache_misses": 1e7, "branches": 1e8,
        "branch_misses": 1e6, "llc_loads": 1e6, "llc_load_misses": 1e5, "llc_stores": 1e5,
        "llc_store_misses": 1e4,
    });
    let cores: Vec<String> = (0..8).map(|cpu| cpu.to_string()).collect();
    let report = json!({
        "version": "1", "interval_s": 300, "pins": false, "isolates": false,
        "machine": {"shared": "0-7", "sockets": ["0-7"], "nodes": ["0-7"], "cores": cores},
        "layout": {"fit": "whole", "pools": []},
        "guests": [{"instance": noisy["uuid"], "seconds": 10, "cpu_cores": 4, "counters": counters}],
    });
    let request = berth.request("PUT", "/v1/agent").header("X-Auth-Token", token.as_str().unwrap());
    assert_eq!(request.json(&report).send().await.unwrap().status(), 200);

    let counted = berth.get(&format!("/v1/interference/hosts/{}", uuid(1))).await;
    assert!(counted["guests"][0]["indices"]["misses"].as_f64() > Some(0.99), "{counted}");
    for (image, host, note) in [("db", 2, "h02 has no counters"), ("web", 1, "the counters of h01")]
    {
        let fields = json!({"image": image, "shim": {"mode": "shadow"}, "spares": 0});
        let id = berth.decide(&with(boot("a", 2), fields)).await["id"].take();
        let decision = berth.get(&format!("/v1/decisions/{}", id.as_str().unwrap())).await;
        assert_eq!(shortlist(&decision), [host]);
        assert!(decision["notes"].to_string().contains(note), "{decision}");
    }
}
