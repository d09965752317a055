//! What Berth refuses, and how it says so.

use serde_json::{Value, json};

use crate::harness::*;

async fn everything(berth: &Berth) -> Vec<Value> {
    // Until then the hosts' advised ratios can change by themselves.
    eventually("every host is planned", async || berth.get("/v1/ratios").await["pending"] == false)
        .await;
    let mut all = Vec::new();
    for path in ["hosts", "isolation", "groups", "policy", "holds", "decisions"] {
        all.push(berth.get(&format!("/v1/{path}")).await);
    }
    all
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_names_the_field_and_changes_nothing() {
    let berth = Berth::start().await;
    berth.set_fleet(2, &[resident("bank", 1)]).await;
    berth.set_rule("bank", "alone", "host", &[]).await;
    let before = everything(&berth).await;

    let round = |fields| ("POST", "/v1/decisions", with(boot("shop", 2), fields));
    let rule = |rule| {
        let rules = json!({"rules": [{"kind": "alone", "level": "zone"}, rule]});
        ("PUT", "/v1/projects/bank/isolation", rules)
    };
    let policy = |policy| ("PUT", "/v1/policy", policy);
    let fleet = |second: Value, vm: Value| {
        let (second, vm) = (with(host(2), second), with(resident("shop", 2), vm));
        ("PUT", "/v1/inventory", json!({"hosts": [host(7), second], "instances": [vm]}))
    };
    let cases = [
        (round(json!({"vcpus": 0})), "vcpus"),
        (round(json!({"vcpus": -1})), "vcpus"),
        (round(json!({"ram_mib": "4096"})), "ram_mib"),
        (round(json!({"ram_mib": 1e30})), "ram_mib"),
        (round(json!({"count": 0})), "count"),
        (round(json!({"count": 1_000_000})), "count"),
        (round(json!({"project": ""})), "project"),
        (round(json!({"request": "a\0b"})), "request"),
        (round(json!({"candidates": [uuid(1), "h2"]})), "candidates[1]"),
        (round(json!({"extra_specs": {"berth:cpu_level": "0.5"}})), "extra_specs.berth:cpu_level"),
        (round(json!({"extra_specs": {"berth:cpu_levl": "1"}})), "extra_specs.berth:cpu_levl"),
        (round(json!({"group": {"id": uuid(1)}})), "group.policy"),
        (round(json!({"vcpu": 1})), "vcpu"),
        (("POST", "/v1/decisions", json!({})), "request"),
        (rule(json!({"kind": "lonely", "level": "host"})), "rules[1].kind"),
        (rule(json!({"kind": "alone", "level": "row"})), "rules[1].level"),
        (rule(json!({"kind": "alone"})), "rules[1].level"),
        (
            rule(json!({"kind": "alone", "level": "host", "projects": ["shop"]})),
            "rules[1].projects",
        ),
        (rule(json!({"kind": "enemies", "level": "host"})), "rules[1].projects"),
        (rule(json!({"kind": "enemies", "level": "host", "groups": ["x"]})), "rules[1].groups"),
        (("PUT", "/v1/projects/bank/isolation", json!({})), "rules"),
        (policy(json!({"serch": "FF"})), "serch"),
        (policy(json!({"search": "quick"})), "search"),
        (policy(json!({"weights": {"bestfit": 1}})), "weights.bestfit"),
        (policy(json!({"weights": {"failures": -1}})), "weights.failures"),
        (policy(json!({"ratios": {"mod": "apply"}})), "ratios.mod"),
        (policy(json!({"hierarchy": ["host", "rack"]})), "hierarchy"),
        (fleet(json!({"uuid": uuid(7)}), json!({})), "hosts[1].uuid"),
        (fleet(json!({"vcpus": 0}), json!({})), "hosts[1].vcpus"),
        (fleet(json!({"domains": {"rak": "r1"}}), json!({})), "hosts[1].domains.rak"),
        (fleet(json!({}), json!({"host": uuid(1)})), "instances[0].host"),
        (fleet(json!({}), json!({"ram_mib": 0})), "instances[0].ram_mib"),
    ];
    for ((method, path, body), field) in cases {
        let (status, reply) = berth.send(method, path, &body).await;
        assert_eq!(
            (status.as_u16(), &reply["error"]["field"]),
            (422, &json!(field)),
            "{body}: {reply}"
        );
    }
    assert_eq!(everything(&berth).await, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_error_has_the_same_shape() {
    let berth = Berth::start().await;
    let nested = format!("{{\"weights\": {}", "[".repeat(100_000));
    let cases = [
        ("PUT", "/v1/policy".to_owned(), "", 400),
        ("PUT", "/v1/policy".into(), "[]", 400),
        ("PUT", "/v1/policy".into(), "{\"search\": ", 400),
        ("PUT", "/v1/policy".into(), "{} {}", 400),
        ("PUT", "/v1/policy".into(), &nested, 422),
        ("PUT", "/v1/policy".into(), &" ".repeat((16 << 20) + 1), 413),
        ("GET", "/v1/hosts/h1".into(), "", 400),
        ("GET", "/v1/decisions?instance=vm1".into(), "", 400),
        ("GET", "/v1/decisions?limit=0".into(), "", 422),
        ("GET", format!("/v1/hosts/{}", uuid(1)), "", 404),
        ("GET", format!("/v1/decisions/{}", uuid(1)), "", 404),
        ("DELETE", format!("/v1/decisions/{}/hold", uuid(1)), "", 404),
        ("GET", "/v1/nothing".into(), "", 404),
        ("DELETE", "/v1/policy".into(), "", 405),
    ];
    for (method, path, body, expected) in cases {
        let (status, reply) = berth.send(method, &path, body).await;
        assert_eq!(status, expected, "{method} {path}: {reply}");
        assert!(
            reply["error"]["code"].is_string() && reply["error"]["message"].is_string(),
            "{reply}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_call_under_v1_needs_a_token_and_no_other_does() {
    let berth = Berth::start().await;
    for (method, template) in berth.routes().await {
        let path = template.replace("{id}", &uuid(1)).replace("{uuid}", &uuid(1));
        let wrong = berth.request(&method, &path).header("X-Auth-Token", &berth.token[1..]);
        for request in [berth.request(&method, &path), wrong] {
            let expected = if path.starts_with("/v1") { 401 } else { 200 };
            assert_eq!(request.send().await.unwrap().status(), expected, "{method} {path}");
        }
    }
    let api = berth.description().await;
    let text = api.to_string();
    for reference in text.split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(api["components"]["schemas"].get(name).is_some(), "no schema {name}");
    }
}
