//! Agents' heartbeats, and what they let the service admit.

use serde_json::{Value, json};

use crate::harness::*;

async fn put(berth: &Berth, token: &Value, report: &Value) -> (u16, Value) {
    let request = berth.request("PUT", "/v1/agent").header("X-Auth-Token", token.as_str().unwrap());
    let reply = request.json(report).send().await.unwrap();
    (reply.status().as_u16(), reply.json().await.unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_below_the_host_takes_all_of_it_unless_its_agent_is_alive_and_isolates() {
    let berth = Berth::start().await;
    let specs = json!({"vcpus": 3, "extra_specs": {"berth:cpu_template": "1,6"}});
    let bank = with(resident("bank", 1), specs);
    berth.set_fleet(2, &[bank.clone(), resident("bank", 2)]).await;
    berth.set_rule("bank", "alone", "socket", &[]).await;
    let wanted = json!({"name": "h01", "scope": "samples", "host": uuid(1)});
    let token = berth.ok("POST", "/v1/tokens", wanted).await["token"].clone();
    let cores: Vec<String> = (0..8).map(|cpu| cpu.to_string()).collect();
    let machine =
        json!({"shared": "0-7", "sockets": ["0-3", "4-7"], "nodes": ["0-7"], "cores": cores});
    let report = json!({
        "version": "1", "interval_s": 300, "pins": true, "isolates": true, "machine": machine,
        "layout": {"fit": "whole", "pools": []}, "guests": [],
    });

    let (_, orders) = put(&berth, &token, &with(report.clone(), json!({"isolates": false}))).await;
    let order =
        json!({"instance": bank["uuid"], "vcpus": 3, "cpu_levels": [1.0, 6.0], "enclave": null});
    let flags = json!({"host": uuid(1), "rules_below_host": true, "guarded": true});
    assert_eq!(orders, with(flags, json!({"guests": [order]})));
    assert!(berth.lawful("shop", 2).await.is_empty());

    let crossed = json!({"machine": with(machine, json!({"nodes": ["0-1", "2-7"]}))});
    let (status, error) = put(&berth, &token, &with(report.clone(), crossed)).await;
    assert!(status == 422 && error.to_string().contains("machine.nodes"), "{status} {error}");

    put(&berth, &token, &report).await;
    let berth = berth.restart().await;
    assert_eq!(berth.lawful("shop", 2).await, [1]);
    let host = format!("/v1/hosts/{}", uuid(1));
    let shown = berth.get(&host).await;
    assert_eq!((&shown["agent"]["alive"], &shown["used"]["pool_cores"]), (&json!(true), &json!(3)));

    put(&berth, &token, &with(report, json!({"interval_s": 1}))).await;
    eventually("the agent is silent", async || berth.lawful("shop", 2).await.is_empty()).await;
    assert_eq!(berth.get(&host).await["agent"]["alive"], false);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_template_that_is_malformed_or_set_with_a_level_is_refused() {
    let berth = Berth::start().await;
    let both = json!({"berth:cpu_template": "1,3", "berth:cpu_level": "3"});
    for specs in [json!({"berth:cpu_template": "1;3"}), both] {
        let round = with(boot("shop", 1), json!({"extra_specs": specs}));
        let (status, error) = berth.send("POST", "/v1/decisions", round).await;
        assert!(
            status == 422 && error.to_string().contains("extra_specs.berth:cpu_template"),
            "{error}"
        );
    }
}
