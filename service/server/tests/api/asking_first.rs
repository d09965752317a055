//! Rounds that come with a scope, before Nova has any candidates.

use serde_json::{Value, json};

use crate::harness::*;

fn first(project: &str, scope: Value) -> Value {
    with(boot(project, 0), json!({"candidates": null, "scope": scope, "spares": 0}))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scope_offers_the_enabled_hosts_that_placement_would() {
    let berth = Berth::start().await;
    let hosts = [
        with(host(1), json!({"traits": ["COMPUTE_STATUS_DISABLED", "AVX"]})),
        with(host(2), json!({"aggregates": ["east"]})),
        with(host(3), json!({"aggregates": ["east", "gold"], "traits": ["AVX"]})),
        with(host(4), json!({"aggregates": ["west", "gold"]})),
    ];
    berth.ok("PUT", "/v1/inventory", json!({"hosts": hosts, "instances": []})).await;
    let facts = json!({"cell": uuid(100), "facts": {uuid(4): {"cell": uuid(200)}}});
    for (scope, expected) in [
        (json!({}), &[2, 3, 4][..]),
        (json!({"traits": ["AVX"]}), &[3]),
        (json!({"forbidden_traits": ["AVX"]}), &[2, 4]),
        (json!({"aggregates": [["east", "west"], ["gold"]]}), &[3, 4]),
        (json!({"forbidden_aggregates": ["gold"]}), &[2]),
        (json!({"ignored_hosts": ["H02"]}), &[3, 4]),
        (json!({"cell": uuid(100)}), &[2, 3]),
        (json!({"cell": uuid(200)}), &[4]),
    ] {
        let answer = berth.decide(&with(first("shop", scope.clone()), facts.clone())).await;
        let mut offered = Vec::new();
        for n in 1..=4 {
            let path = format!("/v1/decisions/{}?host={}", answer["id"].as_str().unwrap(), uuid(n));
            offered
                .extend((berth.get(&path).await["host"]["verdict"] != "not_offered").then_some(n));
        }
        assert_eq!(offered, expected, "{scope}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn too_little_room_in_a_scope_is_no_refusal_and_holds_nothing() {
    let berth = Berth::start().await;
    berth.set_fleet(1, &[]).await;
    let answer = berth.decide(&with(first("shop", json!({})), json!({"count": 9}))).await;

    assert_eq!(answer["hosts"], json!([]));
    assert_eq!(berth.get("/v1/decisions").await["decisions"], json!([]));
    assert_eq!(berth.metric("berth_holds").await, 0.0);
    assert_eq!(berth.metric("berth_decisions_total{outcome=\"declined\"}").await, 1.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scope_goes_by_the_failed_builds_that_nova_last_told_of() {
    let berth = Berth::start().await;
    berth.set_fleet(2, &[]).await;
    let failing = json!({"facts": {uuid(1): {"failed_builds": 2}}, "shim": {"mode": "shadow"}});
    berth.decide(&with(boot("shop", 2), failing)).await;

    for _ in 0..2 {
        assert_eq!(shortlist(&berth.decide(&first("shop", json!({}))).await), [2]);
    }
    let answer = berth.decide(&first("shop", json!({"ignored_hosts": ["h02"]}))).await;
    assert_eq!(answer["hosts"][0]["failed_builds"], 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_its_own_request_withdraws_a_hold_and_a_late_repeat_frees_nothing() {
    let berth = Berth::start().await;
    berth.set_fleet(3, &[]).await;
    berth.set_rule("bank", "alone", "host", &[]).await;
    let round = first("bank", json!({}));
    let proposal = berth.decide(&round).await;
    assert_eq!(shortlist(&proposal), [1]);
    let withdraws = json!({"withdraws": proposal["id"]});

    let stranger = berth.decide(&with(boot("shop", 1), withdraws.clone())).await;
    assert_eq!(stranger["rejected"], json!({"held": 1}));

    let round = with(with(round, withdraws), json!({"scope": null}));
    berth.decide(&with(round.clone(), json!({"candidates": [uuid(2)]}))).await;
    assert_eq!(berth.lawful("shop", 3).await, [1, 3]);
    berth.decide(&with(round, json!({"candidates": [uuid(3)]}))).await;
    assert_eq!(berth.lawful("shop", 3).await, [1]);
    let explanation =
        berth.get(&format!("/v1/decisions/{}", proposal["id"].as_str().unwrap())).await;
    assert_eq!(explanation["hold"]["state"], "released");
}
