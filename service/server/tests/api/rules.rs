//! Rules, groups and the policy, as operators change them.

use serde_json::json;
use uuid::Uuid;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_applies_at_once_and_its_reply_lists_the_vms_that_break_it() {
    let berth = Berth::start().await;
    let vms = [resident("bank", 1), resident("shop", 2), resident("blog", 3)];
    berth.set_fleet(4, &vms).await;
    assert_eq!(berth.set_rule("bank", "alone", "host", &[]).await["violations"], json!([]));
    assert_eq!(berth.lawful("blog", 4).await, [2, 3, 4]);

    let violations = berth.set_rule("bank", "alone", "rack", &[]).await["violations"].take();
    assert_eq!(
        (&violations[0]["domain"], &violations[0]["others"]),
        (&json!("r1"), &json!(["shop"]))
    );
    assert_eq!(violations[0]["instances"].as_array().unwrap().len(), 2);
    assert_eq!(berth.get("/v1/violations").await["violations"], violations);
    assert_eq!(berth.metric("berth_violations").await, 1.0);
    assert_eq!(berth.lawful("blog", 4).await, [3, 4]);

    berth.ok("PUT", "/v1/policy", json!({"exempt_projects": ["shop"]})).await;
    assert_eq!(berth.metric("berth_violations").await, 0.0);
    assert_eq!(berth.lawful("shop", 4).await, [1, 2, 3, 4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn ids_match_in_any_spelling_in_a_list_of_fifty_thousand() {
    let berth = Berth::start().await;
    let (bank, rival) = (Uuid::new_v4(), Uuid::new_v4());
    berth.set_fleet(2, &[resident(&rival.simple().to_string(), 1)]).await;
    let mut listed: Vec<String> = (0..50_000).map(uuid).collect();
    listed.push(rival.hyphenated().to_string().to_uppercase());
    let listed: Vec<&str> = listed.iter().map(String::as_str).collect();
    berth.set_rule(&bank.hyphenated().to_string(), "enemies", "host", &listed).await;

    let berth = berth.restart().await;
    assert_eq!(berth.lawful(&bank.simple().to_string().to_uppercase(), 2).await, [2]);
    let stored = berth.get(&format!("/v1/projects/{}/isolation", bank.simple())).await;
    assert_eq!(stored["rules"][0]["projects"].as_array().unwrap().len(), 50_001);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_and_a_domain_each_count_as_one_party() {
    let berth = Berth::start().await;
    let projects = ["eu", "us"].map(|id| json!({"id": id, "domain": "acme"}));
    let instances = [resident("dev", 1), resident("eu", 2)];
    let inventory =
        json!({"hosts": [host(1), host(2), host(3)], "instances": instances, "projects": projects});
    berth.ok("PUT", "/v1/inventory", inventory).await;
    let alone = json!({"rules": [{"kind": "alone", "level": "host"}]});
    assert_eq!(berth.send("PUT", "/v1/groups/my team/isolation", &alone).await.0, 404);
    berth.ok("PUT", "/v1/groups/my team", json!({"projects": ["dev"]})).await;
    berth.ok("PUT", "/v1/groups/my team/isolation", &alone).await;
    berth.ok("PUT", "/v1/domains/acme/isolation", &alone).await;

    let berth = berth.restart().await;
    assert_eq!(berth.lawful("prod", 3).await, [3]);
    assert_eq!(berth.lawful("us", 3).await, [2, 3]);
    berth.ok("PUT", "/v1/groups/my team", json!({"projects": ["dev", "prod"]})).await;
    assert_eq!(berth.lawful("prod", 3).await, [1, 3]);
    assert_eq!(berth.get("/v1/isolation").await["owners"].as_array().unwrap().len(), 2);

    assert_eq!(berth.send("DELETE", "/v1/groups/my team", "").await.0, 409);
    berth.ok("PUT", "/v1/groups/my team/isolation", json!({"rules": []})).await;
    berth.ok("DELETE", "/v1/groups/my team", "").await;
    assert_eq!(berth.get("/v1/groups").await["groups"], json!({}));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_hierarchy_can_change_but_not_under_a_rule() {
    let berth = Berth::start().await;
    berth.ok("PUT", "/v1/policy", json!({"hierarchy": ["room", "host"]})).await;
    let rooms = [json!("a"), json!(["a", "b"]), json!("b"), json!("c"), json!(null)];
    let hosts: Vec<_> = (1..)
        .zip(rooms)
        .map(|(n, room)| with(host(n), json!({"domains": {"room": room}})))
        .collect();
    berth
        .ok("PUT", "/v1/inventory", json!({"hosts": hosts, "instances": [resident("shop", 2)]}))
        .await;
    berth.set_rule("bank", "alone", "room", &[]).await;
    assert_eq!(berth.lawful("bank", 5).await, [4]);
    let unlabelled = json!([{"uuid": uuid(5), "name": "h05", "level": "room"}]);
    assert_eq!(berth.get("/v1/violations").await["unlabelled_hosts"], unlabelled);

    let (status, refusal) = berth.send("PUT", "/v1/policy", "{}").await;
    assert_eq!((status.as_u16(), &refusal["error"]["field"]), (409, &json!("hierarchy")));
    let policy = berth.get("/v1/policy").await;
    assert_eq!(berth.ok("PUT", "/v1/policy", &policy).await, policy);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_violation_in_a_crowded_zone_names_its_own_vms_and_a_hundred_others() {
    let berth = Berth::start().await;
    let mut vms = vec![resident("bank", 1), resident("bank", 1)];
    vms.extend((0..100).map(|n| resident(&format!("p{n}"), 2)));
    for cut_short in [false, true] {
        berth.set_fleet(2, &vms).await;
        let found = berth.set_rule("bank", "alone", "zone", &[]).await["violations"][0].take();
        let listed = |field: &str| found[field].as_array().unwrap();
        assert_eq!((listed("others").len(), listed("instances").len()), (100, 102));
        assert!(vms[..2].iter().all(|vm| listed("instances").contains(&vm["uuid"])));
        assert_eq!(found["cut_short"], cut_short);
        vms.extend((0..50).map(|n| resident(&format!("q{n}"), 2)));
    }
}
