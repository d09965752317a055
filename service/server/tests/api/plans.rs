//! Plans, the reserve and the emergency mode, with no cloud. The cloud tests run plans.

use serde_json::{Value, json};
use sqlx::Executor;

use crate::harness::*;

fn large(project: &str, host: u64) -> Value {
    with(resident(project, host), json!({"ram_mib": 32768}))
}

fn column<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_drain_is_proposed_stored_and_moves_nothing() {
    let berth = Berth::start().await;
    let vms = [resident("shop", 1), large("shop", 1), resident("bank", 2), resident("shop", 3)];
    berth.set_fleet(3, &vms).await;
    berth.set_rule("bank", "alone", "host", &[]).await;
    let before = berth.get("/v1/hosts").await["hosts"][0]["used"].clone();

    let plan = berth.ok("POST", "/v1/plans", json!({"drain": [uuid(1)]})).await;

    assert_eq!(
        (column(&plan["moves"], "to"), &plan["moves"][0]["instance"]),
        (vec![&*uuid(3)], &vms[0]["uuid"])
    );
    assert_eq!(plan["blocked"][0]["instance"], vms[1]["uuid"]);
    assert!(
        column(&plan["blocked"], "message")[0].contains("`alone` rule of project bank"),
        "{plan}"
    );
    assert_eq!(berth.get("/v1/hosts").await["hosts"][0]["used"], before);
    assert_eq!(berth.get("/v1/holds").await["holds"], json!([]));

    let (berth, at) =
        (berth.restart().await, format!("/v1/plans/{}", plan["id"].as_str().unwrap()));
    assert_eq!(berth.get(&at).await, plan);
    assert_eq!(berth.send("POST", &format!("{at}/apply"), "").await.0, 409);
    assert_eq!(berth.ok("POST", &format!("{at}/cancel"), "").await["state"], "cancelled");
    let later = berth.ok("POST", "/v1/plans", json!({"rebalance": {}})).await;
    let first = berth.get("/v1/plans?limit=1").await;
    let second = berth.get(&format!("/v1/plans?marker={}", first["next"].as_str().unwrap())).await;
    assert_eq!([&first["plans"][0]["id"], &second["plans"][0]["id"]], [&later["id"], &plan["id"]]);

    for (body, field) in [
        (json!({}), "drain"),
        (json!({"drain": []}), "drain"),
        (json!({"drain": [uuid(1), uuid(9)]}), "drain[1]"),
        (json!({"drain": [uuid(1)], "rebalance": {}}), "drain"),
        (json!({"rebalance": {"budget": 0}}), "rebalance.budget"),
        (json!({"rebalance": {"goals": ["tidy"]}}), "rebalance.goals[0]"),
    ] {
        let (status, reply) = berth.send("POST", "/v1/plans", body).await;
        assert_eq!((status.as_u16(), &reply["error"]["field"]), (422, &json!(field)), "{reply}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_keeps_to_the_server_groups_and_cells_that_decisions_told_of() {
    let berth = Berth::start().await;
    berth.set_fleet(4, &[]).await;
    let mut vms = vec![resident("shop", 3)];
    for host in [1, 2] {
        let told = json!({
            "group": {"id": uuid(7), "policy": "anti-affinity"},
            "cell": uuid(100), "facts": {uuid(3): {"cell": uuid(200)}},
        });
        let round = with(boot("shop", 4), told);
        berth.decide(&round).await;
        vms.push(with(resident("shop", host), json!({"uuid": round["instance"]})));
        berth.set_fleet(4, &vms).await;
    }

    eventually("the plan avoids the group's host and the other cell", async || {
        let plan = berth.ok("POST", "/v1/plans", json!({"drain": [uuid(1)]})).await;
        column(&plan["moves"], "to") == [uuid(4)]
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reserve_refuses_boots_is_rehearsed_and_shows_when_it_is_lost() {
    let berth = Berth::start().await;
    let mut vms = vec![large("shop", 1), large("shop", 2)];
    berth.set_fleet(4, &vms).await;
    assert_eq!(berth.get("/v1/reserve").await["spare_hosts"], 2);
    berth.ok("PATCH", "/v1/policy", json!({"reserves": [{"one": "rack"}]})).await;
    let rehearse =
        async || berth.ok("POST", "/v1/reserve/what-if", json!({"lose": [uuid(1), uuid(2)]})).await;

    assert_eq!(berth.decide(&boot("shop", 4)).await["rejected"], json!({"ram": 2, "reserve": 2}));
    let shown = berth.get("/v1/reserve").await;
    assert_eq!(
        (&shown["spare_hosts"], &shown["reserves"][0]["standby"]),
        (&json!(0), &json!([uuid(3), uuid(4)]))
    );
    assert_eq!(
        (berth.metric("berth_reserves_lost").await, &rehearse().await["survives"]),
        (0.0, &json!(true))
    );

    vms.push(resident("forced", 3));
    berth.set_fleet(4, &vms).await;

    assert_eq!(
        (berth.metric("berth_reserves_lost").await, &rehearse().await["survives"]),
        (1.0, &json!(false))
    );
    assert_eq!(berth.get("/v1/status").await["reserves_lost"], 1);
    assert_eq!(berth.get("/v1/plans").await["plans"], json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_emergency_raises_ratios_for_evacuations_alone_and_is_on_the_record() {
    let berth = Berth::start().await;
    let [stranded, resident] = [1, 2].map(|host| with(resident("shop", host), json!({"vcpus": 8})));
    let hosts = [with(host(1), json!({"down": true})), with(host(2), json!({"cpu_ratio": 1}))];
    berth
        .ok("PUT", "/v1/inventory", json!({"hosts": hosts, "instances": [&stranded, resident]}))
        .await;
    berth.ok("PATCH", "/v1/policy", json!({"ratios": {"mode": "apply"}})).await;
    let only_2 = || with(boot("shop", 2), json!({"candidates": [uuid(2)]}));
    let evacuation =
        || with(only_2(), json!({"instance": stranded["uuid"], "vcpus": 8, "operation": "move"}));
    let ratio =
        async || berth.get(&format!("/v1/hosts/{}", uuid(2))).await["cpu_ratio"].as_f64().unwrap();
    assert_eq!(berth.decide(&evacuation()).await["rejected"], json!({"cpu": 1}));
    let too_long = json!({"reason": "fire", "minutes": 1441});
    assert_eq!(berth.send("PUT", "/v1/emergency", too_long).await.0, 422);

    berth.ok("PUT", "/v1/emergency", json!({"reason": "rack 7 is on fire"})).await;
    berth.ok("PUT", "/v1/policy", json!({"ratios": {"mode": "apply"}})).await;

    eventually("the ratio is raised", async || ratio().await == 16.0).await;
    assert_eq!(berth.decide(&only_2()).await["rejected"], json!({"cpu": 1}));
    assert_eq!(shortlist(&berth.decide(&evacuation()).await), [2]);
    assert_eq!(
        [berth.metric("berth_emergency").await, berth.metric("berth_instances_stranded").await],
        [1.0; 2]
    );
    let record = berth.get("/v1/policy/versions").await.to_string();
    assert!(record.contains("rack 7 is on fire") && record.contains("token:"), "{record}");

    assert_eq!(berth.ok("DELETE", "/v1/emergency", "").await["active"], false);
    berth.ok("POST", "/v1/policy/rollback", json!({"version": 2})).await;
    assert_eq!(berth.get("/v1/emergency").await["active"], false);
    eventually("the ratio falls to what is allocated", async || ratio().await < 2.01).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_emergency_raises_no_ratio_that_the_filter_does_not_guard() {
    let berth = Berth::start().await;
    let hosts = [(1, "usual"), (2, "open")]
        .map(|(n, aggregate)| with(host(n), json!({"cpu_ratio": 1, "aggregates": [aggregate]})));
    berth.ok("PUT", "/v1/inventory", json!({"hosts": hosts, "instances": []})).await;
    berth.decide(&boot("shop", 1)).await;
    let policy = json!({"ratios": {"mode": "apply"}, "open_pool": "open"});
    berth.ok("PATCH", "/v1/policy", policy).await;
    let ratio = async |n| berth.get(&format!("/v1/hosts/{}", uuid(n))).await["cpu_ratio"].clone();
    let declare = async |reason| {
        berth.ok("PUT", "/v1/emergency", json!({"reason": reason})).await;
        eventually("the pass", async || berth.get("/v1/ratios").await["pending"] == false).await;
    };

    declare("fire").await;
    assert_eq!([ratio(1).await, ratio(2).await], [16.0, 1.0]);

    // One doubtful decision counts, however many good ones follow it.
    berth.decide(&with(boot("shop", 1), json!({"shim": {"on_outage": "pass"}}))).await;
    berth.decide(&boot("shop", 1)).await;
    let flood = "INSERT INTO decisions (id, request, instance, project, refused, doc, hosts)
                 SELECT overlay(id::text PLACING to_hex(n) FROM 33)::uuid, request, instance, project,
                        refused, doc, hosts
                 FROM (SELECT * FROM decisions ORDER BY id DESC LIMIT 1) AS last,
                      generate_series(4096, 6000) AS n ON CONFLICT DO NOTHING";
    berth.database().await.execute(flood).await.unwrap();
    declare("flood").await;
    assert_eq!(berth.get("/v1/ratios").await["guarded"], false);
    assert!(ratio(1).await.as_f64().unwrap() < 16.0);
}
