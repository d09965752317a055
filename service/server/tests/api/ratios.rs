//! The ratio loop, on a fleet with no cloud behind it.

use serde_json::{Value, json};
use sqlx::Executor;

use crate::harness::*;
use crate::samples::{DAY, now, post};

/// Host 1, full at 1:1 with 8 VMs, and host 2, empty.
async fn set_full_host(berth: &Berth, cpu_ratio: f64, vms: u64) {
    let ratios = json!({"cpu_ratio": cpu_ratio, "ram_ratio": 1.0});
    let small = |n: u64| json!({"uuid": uuid(100 + n), "ram_mib": 1024});
    let instances: Vec<Value> = (0..vms).map(|n| with(resident("p", 1), small(n))).collect();
    let hosts = [1, 2].map(|n| with(host(n), ratios.clone()));
    berth.ok("PUT", "/v1/inventory", json!({"hosts": hosts, "instances": instances})).await;
}

/// Samples of host 1, every 10 minutes, in which each VM uses `cores`.
fn usage(from: i64, to: i64, cores: f64) -> Vec<Value> {
    let vm = |n: u64| json!({"instance": uuid(100 + n), "cpu_cores": cores, "ram_used_mib": 300});
    let vms: Vec<Value> = (0..8).map(vm).collect();
    let sample = |at| json!({"host": uuid(1), "at": at, "cpu_cores": 8.0 * cores, "ram_used_mib": 2400, "vms": vms});
    (from..=to).step_by(600).map(sample).collect()
}

async fn planned(berth: &Berth) -> Value {
    eventually("a pass", async || berth.get("/v1/ratios").await["pending"] == false).await;
    berth.get(&format!("/v1/hosts/{}", uuid(1))).await
}

/// Brings on a whole pass, with a change of policy that has no bearing on ratios.
async fn planned_again(berth: &Berth) -> Value {
    let mut policy = berth.get("/v1/policy").await;
    let room = &mut policy["spares"]["plenty_of_room"];
    *room = json!(room.as_u64().unwrap() + 1);
    berth.ok("PUT", "/v1/policy", policy).await;
    planned(berth).await
}

/// A VM that came this very second is not in the forecast yet.
async fn next_second() {
    let start = now();
    eventually("the next second", async || now() > start).await;
}

async fn quiet_host() -> Berth {
    let berth = Berth::start().await;
    set_full_host(&berth, 1.0, 8).await;
    next_second().await;
    post(&berth, &usage(now() - 5 * DAY - 60, now() - 60, 0.1)).await;
    planned(&berth).await;
    berth
}

async fn oversold_host() -> Berth {
    let berth = quiet_host().await;
    berth.ok("PUT", "/v1/policy", json!({"ratios": {"mode": "apply"}})).await;
    assert_eq!(planned(&berth).await["cpu_ratio"], 1.5);
    berth
}

fn causes(host: &Value) -> Vec<&str> {
    let changes = host["ratios"]["changes"].as_array().unwrap().iter();
    let of_cpu = changes.filter(|change| change["resource"] == "cpu");
    of_cpu.map(|change| change["cause"].as_str().unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn advice_changes_nothing_until_the_policy_says_apply() {
    let berth = quiet_host().await;
    let advised = planned(&berth).await;
    let cpu = &advised["ratios"]["cpu"];
    assert!(cpu["advised"].as_f64() > Some(1.5) && cpu["quiet"] == true, "{advised:#}");
    assert_eq!((&advised["cpu_ratio"], &cpu["applied"]), (&json!(1.0), &Value::Null));
    assert_eq!(berth.get("/v1/hosts").await["hosts"][0]["advised_cpu_ratio"], cpu["advised"]);
    assert!(shortlist(&berth.decide(&boot("p", 1)).await).is_empty());

    berth.ok("PUT", "/v1/policy", json!({"ratios": {"mode": "apply"}})).await;
    let applied = planned(&berth).await;
    let (cpu, change) = (&applied["ratios"]["cpu"], &applied["ratios"]["changes"][0]);
    assert_eq!([&cpu["original"], &cpu["applied"], &applied["cpu_ratio"]], [1.0, 1.5, 1.5]);
    assert_eq!(causes(&applied), ["applied", "advised"]);
    assert_eq!([&change["from"], &change["to"], &change["inputs"]["allocated"]], [1.0, 1.5, 8.0]);
    assert_eq!(shortlist(&berth.decide(&boot("p", 1)).await), [1]);
    assert_eq!(berth.get("/v1/hosts").await["hosts"][1]["cpu_ratio"], 1.0, "it has no samples");
    assert_eq!(berth.metric(r#"berth_ratio_hosts{resource="cpu",status="measured"}"#).await, 1.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_overload_signal_lowers_the_ratio_without_waiting_for_the_interval() {
    let berth = oversold_host().await;
    post(&berth, &[json!({"host": uuid(1), "signals": {"cpu_wait": 0.5}})]).await;
    let host = planned(&berth).await;
    assert_eq!(host["cpu_ratio"], 1.0);
    assert_eq!(host["ratios"]["changes"][0]["inputs"]["distress"]["signal"], "cpu_wait");
}

#[tokio::test(flavor = "multi_thread")]
async fn going_back_to_advice_leaves_no_raised_ratio_behind() {
    let berth = oversold_host().await;
    berth.ok("PUT", "/v1/policy", json!({})).await;
    assert_eq!(planned(&berth).await["cpu_ratio"], 1.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_order_of_batches_and_their_repeats_make_no_difference() {
    let end = now() - 60;
    let days = [(3, 0.1), (2, 0.6), (1, 0.1)]
        .map(|(ago, cores)| usage(end - ago * DAY + 600, end - (ago - 1) * DAY, cores));
    let mut forecasts = Vec::new();
    for order in [&[0, 1, 2][..], &[2, 0, 1, 2, 0]] {
        let berth = Berth::start().await;
        set_full_host(&berth, 1.0, 8).await;
        next_second().await;
        for day in order {
            post(&berth, &days[*day]).await;
            planned(&berth).await;
        }
        forecasts
            .push(planned(&berth).await["ratios"]["plan"]["cpu"]["basis"]["expected"].as_f64());
    }
    let [in_order, shuffled] = [forecasts[0].unwrap(), forecasts[1].unwrap()];
    assert!(in_order > 1.0, "the busy day counts: {in_order}");
    assert!((in_order - shuffled).abs() < 0.02 * in_order, "{in_order} and {shuffled}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_leader_carries_on_even_if_it_cannot_read_the_checkpoints() {
    let mut berth = oversold_host().await;
    let before = planned(&berth).await["ratios"].take();
    for damage in ["SELECT", "UPDATE ratio_histories SET doc = '[]'"] {
        berth.database().await.execute(damage).await.unwrap();
        berth = berth.restart().await;
        let after = planned_again(&berth).await["ratios"].take();
        for key in ["status", "original", "applied", "current", "overwritten"] {
            assert_eq!(after["cpu"][key], before["cpu"][key], "{key}");
        }
        assert_eq!(after["changes"], before["changes"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_backfill_taught_the_fleet_survives_a_restart_straight_after_it() {
    let berth = quiet_host().await;
    let before = planned(&berth).await["ratios"]["plan"]["cpu"]["forecast"].take();
    let after = planned_again(&berth.restart().await).await;
    assert_eq!(after["ratios"]["plan"]["cpu"]["forecast"], before);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_inventory_keeps_an_applied_ratio_unless_it_names_another() {
    let berth = oversold_host().await;
    set_full_host(&berth, 1.0, 8).await;
    assert_eq!(planned(&berth).await["cpu_ratio"], 1.5);

    set_full_host(&berth, 1.25, 8).await;
    let host = planned_again(&berth).await;
    assert_eq!([&host["cpu_ratio"], &host["ratios"]["cpu"]["overwritten"]["found"]], [1.25, 1.25]);
    assert_eq!(causes(&host)[0], "overwritten");

    berth.ok("POST", "/v1/ratios/resume", json!({})).await;
    let host = planned(&berth).await;
    assert_eq!([&host["ratios"]["cpu"]["original"], &host["cpu_ratio"]], [1.25, 1.75]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_asked_of_any_replica_finishes_when_the_host_has_room() {
    let berth = oversold_host().await;
    let other = berth.replica().await;
    set_full_host(&berth, 1.0, 10).await;

    let (status, reply) = other.send("POST", "/v1/ratios/restore", json!({"hosts": ["h1"]})).await;
    assert_eq!((status.as_u16(), &reply["error"]["field"]), (422, &json!("hosts[0]")));
    other.ok("POST", "/v1/ratios/restore", json!({"hosts": ["h01"]})).await;
    let host = planned(&other).await;
    assert_eq!(
        (&host["cpu_ratio"], &host["ratios"]["cpu"]["too_full"]),
        (&json!(1.25), &json!(true))
    );
    assert_eq!(berth.get("/v1/ratios").await["hosts"][1]["cpu"]["mode"], "apply");

    set_full_host(&berth, 1.0, 8).await;
    post(&berth, &usage(now(), now(), 0.1)).await;
    let host = planned(&other).await;
    assert_eq!(
        (&host["cpu_ratio"], &host["ratios"]["cpu"]["applied"]),
        (&json!(1.0), &Value::Null)
    );
    assert_eq!(causes(&host)[..3], ["restored", "restored", "applied"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_shim_counts_as_guarding_only_on_evidence_with_none_against() {
    for doubt in [json!({"mode": "shadow"}), json!({"on_outage": "pass"})] {
        let berth = Berth::start().await;
        berth.set_fleet(2, &[]).await;
        let mut guarded = Vec::new();
        for shim in [None, Some(json!({})), Some(doubt), Some(json!({}))] {
            if let Some(shim) = shim {
                berth.decide(&with(boot("p", 2), json!({"shim": shim}))).await;
            }
            planned_again(&berth).await;
            guarded.push(berth.get("/v1/ratios").await["guarded"].take());
        }
        assert_eq!(guarded, [false, true, false, false]);
    }
}
