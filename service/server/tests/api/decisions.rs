//! Deciding, holding and explaining.

use std::time::Duration;

use berth_server::settings::Seconds;
use serde_json::{Value, json};
use sqlx::Executor;

use crate::harness::*;

fn path(answer: &Value) -> String {
    format!("/v1/decisions/{}", answer["id"].as_str().unwrap())
}

fn landed(round: &Value, host: u64) -> Value {
    with(resident(round["project"].as_str().unwrap(), host), json!({"uuid": round["instance"]}))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_keeps_every_shortlisted_host_until_an_inventory_lists_its_instance() {
    let berth = Berth::start().await;
    berth.set_fleet(3, &[]).await;
    berth.set_rule("bank", "alone", "host", &[]).await;
    let round = boot("bank", 3);
    let answer = berth.decide(&round).await;
    assert_eq!(shortlist(&answer), [1, 2, 3]);
    assert_eq!(berth.decide(&boot("shop", 3)).await["rejected"], json!({"held": 3}));

    assert_eq!(berth.set_fleet(3, &[]).await["holds_ended"], 0);
    assert_eq!(berth.set_fleet(3, &[landed(&round, 2)]).await["holds_ended"], 1);
    assert_eq!(berth.lawful("shop", 3).await, [1, 3]);
    let explanation = berth.get(&path(&answer)).await;
    assert_eq!(explanation["hold"]["state"], "ended");
    assert_eq!(explanation["landed_on"], uuid(2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_vm_keeps_its_level_when_an_inventory_lists_it_without_one() {
    let berth = Berth::start().await;
    berth.set_fleet(1, &[]).await;
    let level = |level| json!({"vcpus": 6, "extra_specs": {"berth:cpu_level": level}});
    let mut instances = Vec::new();
    for _ in 0..4 {
        let round = with(boot("shop", 1), level("3"));
        assert_eq!(shortlist(&berth.decide(&round).await), [1]);
        instances.push(with(landed(&round, 1), json!({"vcpus": 6})));
        berth.set_fleet(1, &instances).await;
    }
    assert_eq!(berth.get(&format!("/v1/hosts/{}", uuid(1))).await["used"]["pool_cores"], 8);
    let one_more = with(with(boot("shop", 1), level("3")), json!({"vcpus": 1}));
    assert_eq!(berth.decide(&one_more).await["rejected"], json!({"cpu": 1}));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_that_only_a_hold_blocks_is_served_once_it_is_released() {
    let berth = Berth::start_with(|settings| {
        settings.decisions.hold_wait_s = Seconds::new(120);
        settings.decisions.hold_alert_s = Seconds(Duration::ZERO);
    })
    .await;
    berth.set_fleet(1, &[]).await;
    berth.set_rule("bank", "alone", "host", &[]).await;
    let abandoned = berth.decide(&boot("bank", 1)).await;
    assert_eq!(berth.get("/v1/holds").await["holds"][0]["overdue"], true);
    assert_eq!(berth.metric("berth_holds_overdue").await, 1.0);
    let hurried = with(boot("shop", 1), json!({"wait_ms": 50}));
    assert_eq!(berth.decide(&hurried).await["rejected"], json!({"held": 1}));

    let patient = boot("shop", 1);
    let release = async {
        eventually("it waits", async || berth.metric("berth_decisions_waiting").await == 1.0).await;
        berth.ok("DELETE", &format!("{}/hold", path(&abandoned)), "").await
    };
    let (answer, _) = tokio::join!(berth.decide(&patient), release);
    assert_eq!(shortlist(&answer), [1]);
    let hold = berth.get(&path(&abandoned)).await["hold"].take();
    assert_eq!(hold["state"], "released");
    assert!(hold["released_by"].as_str().unwrap().starts_with("token:admin@"), "{hold}");
}

#[tokio::test(flavor = "multi_thread")]
async fn repeating_a_call_gives_the_same_hosts_and_no_second_hold() {
    let berth = Berth::start().await;
    berth.set_fleet(6, &[resident("shop", 4)]).await;
    let round = boot("shop", 6);
    let (first, again) = (berth.decide(&round).await, berth.decide(&round).await);
    assert_eq!(shortlist(&first)[0], 4);
    assert_eq!(shortlist(&first), shortlist(&again));
    assert_eq!(berth.metric("berth_holds").await, 1.0);

    berth.ok("DELETE", &format!("{}/hold", path(&again)), "").await;
    assert_eq!(berth.metric("berth_holds").await, 0.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_explanation_outlives_the_fleet_the_rules_and_the_policy() {
    let berth = Berth::start().await;
    berth.set_fleet(6, &[resident("bank", 1), resident("shop", 3)]).await;
    berth.set_rule("bank", "enemies", "rack", &["shop"]).await;
    berth.ok("PUT", "/v1/policy", json!({"weights": {"best_fit": 7}})).await;
    let candidates = [1, 2, 3, 4, 5, 99].map(uuid);
    let round = with(boot("shop", 0), json!({"candidates": candidates, "spares": 0}));
    let answer = berth.decide(&round).await;
    assert_eq!(answer["rejected"], json!({"isolation": 2, "unknown_host": 1}));

    berth.ok("PUT", "/v1/policy", "{}").await;
    berth.ok("PUT", "/v1/projects/bank/isolation", json!({"rules": []})).await;
    berth.set_fleet(0, &[]).await;
    let berth = berth.restart().await;

    for key in ["instance", "request"] {
        let found =
            berth.get(&format!("/v1/decisions?{key}={}", round[key].as_str().unwrap())).await;
        assert_eq!(found["decisions"], json!([berth.get(&path(&answer)).await]));
    }
    let explanation = berth.get(&path(&answer)).await;
    assert_eq!(explanation["policy_version"], 1);
    let best = &explanation["hosts"][0];
    assert_eq!(best["terms"]["best_fit"]["weight"], 7.0);
    let terms = best["terms"].as_object().unwrap().values();
    let sum: f64 =
        terms.map(|t| t["value"].as_f64().unwrap() * t["weight"].as_f64().unwrap()).sum();
    assert!((sum - answer["hosts"][0]["score"].as_f64().unwrap()).abs() < 1e-9);

    let verdict =
        async |n| berth.get(&format!("{}?host={}", path(&answer), uuid(n))).await["host"].take();
    let rejected = verdict(2).await;
    assert_eq!(
        (&rejected["owner"], &rejected["kind"], &rejected["level"]),
        (&json!({"project": "bank"}), &json!("enemies"), &json!("rack"))
    );
    assert_eq!(verdict(3).await, json!({"verdict": "shortlisted", "rank": 1}));
    assert_eq!(verdict(5).await["verdict"], "outranked");
    assert_eq!(verdict(6).await["verdict"], "not_offered");
    assert_eq!(verdict(99).await["reason"], "unknown_host");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_decision_notes_a_candidate_list_that_stops_at_novas_limit() {
    let berth = Berth::start().await;
    berth.set_fleet(30, &[]).await;
    for (offered, limit, noted) in [(20, 20, true), (19, 20, true), (5, 20, false), (30, 30, false)]
    {
        let answer =
            berth.decide(&with(boot("shop", offered), json!({"candidate_limit": limit}))).await;
        let notes = berth.get(&path(&answer)).await["notes"].to_string();
        assert_eq!(notes.contains("max_placement_results"), noted, "{offered} of {limit}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn decisions_are_paged_and_pruned_except_those_of_an_open_hold() {
    let berth = Berth::start().await;
    berth.set_fleet(1, &[]).await;
    let mut answers = Vec::new();
    for _ in 0..3 {
        answers.push(berth.decide(&boot("shop", 1)).await);
    }
    let page = berth.get("/v1/decisions?limit=2").await;
    assert_eq!(page["decisions"][0]["id"], answers[2]["id"]);
    let rest = berth
        .get(&format!("/v1/decisions?limit=2&marker={}", page["next"].as_str().unwrap()))
        .await;
    assert_eq!((&rest["decisions"][0]["id"], &rest["next"]), (&answers[0]["id"], &Value::Null));

    for released in [&answers[0], &answers[2]] {
        berth.ok("DELETE", &format!("{}/hold", path(released)), "").await;
    }
    // An id starts with its time, so this moves the first two back to 1970.
    let age = "UPDATE decisions SET id = overlay(id::text PLACING '00000000' FROM 1)::uuid
               WHERE id IN (SELECT id FROM decisions ORDER BY id LIMIT 2)";
    berth.database().await.execute(age).await.unwrap();
    let berth = berth.restart().await;
    let kept = async || {
        let page = berth.get("/v1/decisions").await;
        page["decisions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|found| found["id"].clone())
            .collect::<Vec<_>>()
    };
    eventually("pruning", async || kept().await.len() < 3).await;
    assert_eq!(kept().await, [answers[2]["id"].clone(), answers[1]["id"].clone()]);
}
