//! Exposure, preferences, the secret key and seekers, through the API.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::*;

/// Host `n` has `cpu=gen<n>`, and hosts 1 and 2 the trait `CUSTOM_NEW`.
async fn set_labelled(berth: &Berth, instances: &[Value]) {
    let labelled = |n: u64| {
        let traits = if n <= 2 { vec!["CUSTOM_NEW"] } else { vec![] };
        with(host(n), json!({"metadata": {"cpu": format!("gen{n}")}, "traits": traits}))
    };
    let hosts: Vec<Value> = (1..=4).map(labelled).collect();
    berth.ok("PUT", "/v1/inventory", json!({"hosts": hosts, "instances": instances})).await;
}

/// The first host and the explanation, with nothing held.
async fn probe(berth: &Berth, project: &str, fields: Value) -> (u64, Value) {
    let round = with(with(boot(project, 4), json!({"shim": {"mode": "shadow"}})), fields);
    let answer = berth.decide(&round).await;
    let id = answer["id"].as_str().unwrap();
    (shortlist(&answer)[0], berth.get(&format!("/v1/decisions/{id}")).await)
}

#[tokio::test(flavor = "multi_thread")]
async fn labels_are_measured_preferred_and_hidden() {
    let berth = Berth::start().await;
    assert_eq!(berth.get("/v1/exposure").await["heteroscore"], 0.0);
    set_labelled(&berth, &[]).await;
    let found = berth.get("/v1/exposure?target=0.3").await;
    assert_eq!((&found["heteroscore"], &found["hide"]["labels"]), (&json!(0.5), &json!(["cpu"])));
    assert_eq!(berth.send("GET", "/v1/exposure?threshold=NaN", "").await.0, 422);

    let hint = json!({"prefer": {"cpu": ["gen3"], "": ["x"]}});
    let (host, why) = probe(&berth, "p", hint.clone()).await;
    assert_eq!(host, 1, "metadata is the operator's own until it is opened");
    assert!(why["notes"][1].as_str().unwrap().contains("exposure.open_metadata"));
    berth.ok("PATCH", "/v1/policy", json!({"exposure": {"open_metadata": ["cpu"]}})).await;
    let (host, why) = probe(&berth, "p", hint.clone()).await;
    assert_eq!(host, 3);
    assert_eq!(why["preferences"], json!([{"label": "cpu", "values": ["gen3"], "hidden": false}]));
    assert!(why["notes"][0].as_str().unwrap().starts_with("Preferences left out: 1."));
    let flavor = with(hint.clone(), json!({"extra_specs": {"berth:prefer:cpu": "gen4"}}));
    assert_eq!(probe(&berth, "p", flavor).await.0, 4);

    let (status, refusal) =
        berth.send("PATCH", "/v1/policy", json!({"exposure": {"hide": {"cpu": 2}}})).await;
    assert_eq!((status.as_u16(), &refusal["error"]["field"]), (422, &json!("exposure.hide.cpu")));
    berth.ok("PATCH", "/v1/policy", json!({"exposure": {"hide": {"cpu": 1}}})).await;
    let (host, why) = probe(&berth, "p", hint).await;
    assert_eq!((host, &why["preferences"][0]["hidden"]), (1, &json!(true)));
    assert_eq!(berth.get("/v1/exposure").await["after_hiding"], 0.0);

    berth.ok("PATCH", "/v1/policy", json!({"search": "RR-MCF"})).await;
    for turn in 0..3 {
        assert_eq!(probe(&berth, "p", json!({})).await.1["seed"], turn);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_share_a_key_that_nothing_shows_and_another_cloud_lacks() {
    let choices = async |berth: &Berth| {
        let mut choices = Vec::new();
        for project in 0..24 {
            choices.push(probe(berth, &format!("p{project}"), json!({})).await.0);
        }
        choices
    };
    let (first, stranger) = (Berth::start().await, Berth::start().await);
    for berth in [&first, &stranger] {
        berth.set_fleet(4, &[]).await;
        berth.ok("PUT", "/v1/policy", berth.get("/v1/policy/hardened").await).await;
    }
    let chosen = choices(&first).await;
    assert!(chosen.iter().collect::<BTreeSet<_>>().len() > 1);
    assert_eq!(choices(&first.replica().await).await, chosen);
    assert_ne!(choices(&stranger).await, chosen);

    let query = "SELECT secret, (SELECT string_agg(changes, '') FROM log) FROM placement_key";
    let row = sqlx::query_as(query).fetch_one(&mut first.database().await).await;
    let (secret, mut shown): (uuid::Uuid, String) = row.unwrap();
    for (_, path) in first.routes().await.iter().filter(|(method, _)| method == "GET") {
        let request = first.request("GET", path).header("X-Auth-Token", &first.token);
        shown += &request.send().await.unwrap().text().await.unwrap();
    }
    assert!(shown.contains("keyed_choice"));
    for form in [secret.to_string(), secret.simple().to_string(), secret.as_u128().to_string()] {
        assert!(!shown.contains(&form));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn deletions_are_remembered_across_a_restart() {
    let berth = Berth::start().await;
    let (status, _) =
        berth.send("PATCH", "/v1/policy", json!({"seeking": {"defence": "share"}})).await;
    assert_eq!(status, 422);
    let seeking = json!({"label": "CUSTOM_NEW", "defence": "project"});
    berth.ok("PATCH", "/v1/policy", json!({"seeking": seeking})).await;
    let kept = resident("p", 1);
    set_labelled(&berth, &[kept.clone(), resident("p", 3)]).await;
    set_labelled(&berth, &[kept]).await;

    let berth = berth.restart().await;
    let found = berth.get("/v1/seekers?all=true").await;
    assert_eq!((&found["better_hosts"], &found["seeking"]), (&json!(2), &json!(0)));
    assert_eq!(found["projects"][0]["ordinary"], json!({"launches": 1, "discarded": 1, "vms": 0}));
    assert_eq!(found["projects"][0]["better"], json!({"launches": 1, "discarded": 0, "vms": 1}));
    assert_eq!(berth.get("/v1/seekers").await["projects"], json!([]));
    let (host, why) = probe(&berth, "p", json!({})).await;
    assert_eq!(why["hardware"]["class"], if host <= 2 { "better" } else { "ordinary" });
}
