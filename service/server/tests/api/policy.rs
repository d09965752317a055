//! The policy's history, and the ways to try a change before making it.

use serde_json::{Value, json};

use crate::harness::*;

/// Boots VMs in turn, each landing on `landing` of its answer, and returns the inventory.
async fn boot_in_turn(
    berth: &Berth,
    rounds: Vec<Value>,
    landing: impl Fn(usize, &Value) -> u64,
) -> Vec<Value> {
    let mut vms = Vec::new();
    for (n, round) in rounds.into_iter().enumerate() {
        let host = landing(n, &berth.decide(&round).await);
        vms.push(with(
            resident(round["project"].as_str().unwrap(), host),
            json!({"uuid": round["instance"]}),
        ));
        berth.set_fleet(4, &vms).await;
    }
    vms
}

#[tokio::test(flavor = "multi_thread")]
async fn each_change_is_a_version_that_can_be_compared_and_restored() {
    let berth = Berth::start().await;
    let original = berth.get("/v1/policy").await;
    berth.ok("PATCH", "/v1/policy", json!({"search": "FF"})).await;
    berth.ok("PATCH", "/v1/policy", json!({"search": "FF"})).await;
    let patched = berth.ok("PATCH", "/v1/policy", json!({"weights": {"pci": 9}})).await;
    assert_eq!(
        (&patched["search"], &patched["weights"]["cell"]),
        (&json!("FF"), &original["weights"]["cell"])
    );
    let (_, refusal) = berth.send("PATCH", "/v1/policy", json!({"ratios": {"mod": "apply"}})).await;
    assert_eq!(refusal["error"]["field"], "ratios.mod");

    let page = berth.get("/v1/policy/versions?limit=2").await;
    let change = json!([{"key": "weights.pci", "from": original["weights"]["pci"], "to": 9.0}]);
    assert_eq!((&page["versions"][0]["changes"], &page["next"]), (&change, &json!(1)));
    assert!(page["versions"][0]["author"].as_str().unwrap().starts_with("token:admin@"));
    assert_eq!(berth.get("/v1/policy/versions?marker=1").await["versions"][0]["version"], 0);
    assert_eq!(
        berth.get("/v1/policy/versions/2?from=0").await["changes"].as_array().unwrap().len(),
        2
    );

    assert_eq!(berth.ok("POST", "/v1/policy/rollback", json!({"version": 0})).await, original);
    berth.ok("POST", "/v1/policy/rollback", json!({"version": 1})).await;
    assert_eq!(berth.ok("PATCH", "/v1/policy", json!({"search": null})).await, original);
    assert_eq!(berth.get("/v1/status").await["policy_version"], 5);
    assert_eq!(berth.send("POST", "/v1/policy/rollback", json!({"version": 6})).await.0, 404);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_from_a_stale_read_is_refused() {
    let berth = Berth::start().await;
    let call = |method| berth.request(method, "/v1/policy").header("X-Auth-Token", &berth.token);
    let etag = call("GET").send().await.unwrap().headers()["etag"].clone();
    for (search, expected) in [("FF", 200), ("BF", 412)] {
        let change = call("PUT").header("If-Match", &etag).json(&json!({"search": search}));
        assert_eq!(change.send().await.unwrap().status(), expected);
    }
    assert_eq!(berth.get("/v1/policy").await["search"], "FF");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_zone_or_flavor_can_spread_while_the_rest_packs() {
    let berth = Berth::start().await;
    let edge =
        |n| with(host(n), json!({"domains": {"zone": "edge"}, "aggregates": ["small sites"]}));
    let inventory = json!({"hosts": [host(1), host(2), edge(3), edge(4)], "instances": [resident("shop", 1), resident("shop", 3)]});
    berth.ok("PUT", "/v1/inventory", inventory).await;
    let goes_to = async |zone, flavor| {
        let question =
            json!({"project": "shop", "vcpus": 1, "ram_mib": 4096, "zone": zone, "flavor": flavor});
        berth.ok("POST", "/v1/what-if", question).await["host"]["uuid"].take()
    };
    for (selector, expected) in [
        (json!({"zone": "edge"}), [1, 4, 1]),
        (json!({"aggregate": "small sites"}), [1, 4, 1]),
        (json!({"flavor": "hpc"}), [1, 3, 2]),
    ] {
        let overrides = [with(selector, json!({"spread": true}))];
        berth.ok("PATCH", "/v1/policy", json!({"overrides": overrides})).await;
        let found =
            [goes_to("z", "web").await, goes_to("edge", "web").await, goes_to("z", "hpc").await];
        assert_eq!(found, expected.map(uuid), "{overrides:?}");
    }
    let (_, refusal) = berth
        .send("PATCH", "/v1/policy", json!({"overrides": [{"zone": "z", "weights": {"x": 1}}]}))
        .await;
    assert_eq!(refusal["error"]["field"], "overrides[0].weights.x");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_if_counts_lawful_room_and_holds_nothing() {
    let berth = Berth::start().await;
    berth.set_fleet(3, &[resident("bank", 1), resident("shop", 2)]).await;
    berth.set_rule("bank", "alone", "host", &[]).await;
    let question = json!({"project": "shop", "vcpus": 2, "ram_mib": 2048});
    let prospect = berth.ok("POST", "/v1/what-if", question).await;
    // RAM allows 14 and 16, and the cores 3 and 4.
    assert_eq!((&prospect["fit"], &prospect["fit_within_forecast"]), (&json!(30), &json!(7)));
    assert_eq!(
        (&prospect["host"]["uuid"], &prospect["rejections"][0]["hosts"]),
        (&json!(uuid(2)), &json!([uuid(1)]))
    );
    assert_eq!(berth.get("/v1/status").await["holds"], 0);
    assert_eq!(berth.get("/v1/decisions").await["decisions"], json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dry_run_shows_what_would_move_or_be_refused_and_changes_nothing() {
    let berth = Berth::start().await;
    berth.set_fleet(4, &[]).await;
    berth.set_rule("bank", "alone", "host", &[]).await;
    let rounds = ["shop", "shop", "shop", "shop", "bank"].map(|project| boot(project, 4)).into();
    boot_in_turn(&berth, rounds, |_, answer| shortlist(answer)[0]).await;
    let before = berth.get("/v1/hosts").await;

    assert_eq!(berth.ok("POST", "/v1/policy/dry-run", "{}").await["changed"], json!([]));
    let spread = json!({"patch": {"overrides": [{"zone": "z", "spread": true}]}});
    let run = berth.ok("POST", "/v1/policy/dry-run", spread).await;
    assert_eq!(run["current"], json!({"refused": 0, "hosts_in_use": 2}));
    assert_eq!(run["proposed"], json!({"refused": 1, "hosts_in_use": 4}));
    let refused = run["changed"].as_array().unwrap().last().unwrap();
    assert_eq!((&run["newly_refused"], &refused["project"]), (&json!(1), &json!("bank")));
    assert_eq!(berth.get("/v1/status").await["policy_version"], 0);
    let used = |hosts: Value| {
        hosts["hosts"].as_array().unwrap().iter().map(|h| h["used"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(used(berth.get("/v1/hosts").await), used(before));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_shadow_report_compares_nova_with_berth_and_rules_show_as_not_enforced() {
    let berth = Berth::start().await;
    berth.set_fleet(4, &[]).await;
    assert_eq!(berth.set_rule("bank", "alone", "host", &[]).await["not_enforced"], Value::Null);
    let scheduler = |name, enforcement| {
        json!({"scheduler": {
            "name": name, "shim_version": "1", "enforcement": enforcement, "on_outage": "refuse",
            "filters": [], "weighers": [], "max_placement_results": 1000,
        }})
    };
    let shadow = |project| {
        with(with(boot(project, 4), scheduler("a", "shadow")), json!({"shim": {"mode": "shadow"}}))
    };
    boot_in_turn(&berth, ["shop", "shop", "shop", "bank"].map(shadow).into(), |n, _| {
        [1, 2, 3, 1][n]
    })
    .await;

    let report = berth.get("/v1/shadow").await;
    assert_eq!((&report["boots"], &report["same_host"]), (&json!(4), &json!(1)));
    assert_eq!(report["objections"], json!({"isolation": 1}));
    assert_eq!(
        (&report["hosts_in_use"], &report["with_berth"]["hosts_in_use"]),
        (&json!(3), &json!(2))
    );
    let rules = berth.get("/v1/projects/bank/isolation").await;
    assert!(rules["not_enforced"].as_str().unwrap().contains("shadow"));
    berth.ok("PUT", "/v1/projects/bank/isolation", rules).await;

    for (name, expected) in [("b", "partial"), ("a", "enforced")] {
        berth.decide(&with(boot("shop", 4), scheduler(name, "enforced"))).await;
        assert_eq!(berth.get("/v1/status").await["enforcement"], expected);
    }
    assert_eq!(berth.get("/v1/isolation").await["not_enforced"], Value::Null);
}

#[tokio::test(flavor = "multi_thread")]
async fn lists_can_be_filtered_and_paged() {
    let berth = Berth::start().await;
    berth.set_fleet(5, &[resident("bank", 1), resident("shop", 1), resident("shop", 4)]).await;
    berth.set_rule("bank", "enemies", "host", &["shop"]).await;
    berth.set_rule("shop", "alone", "host", &[]).await;
    berth.decide(&with(boot("blog", 2), json!({"spares": 0}))).await;
    berth.decide(&boot("blog", 1)).await;
    eventually("every host is planned", async || berth.get("/v1/ratios").await["pending"] == false)
        .await;
    for (list, query, expected) in [
        ("ratios", "status=no_samples", 5),
        ("ratios", "mode=apply", 0),
        ("hosts", "", 5),
        ("hosts", "domain=r2", 2),
        ("hosts", "project=shop&empty=false", 2),
        ("hosts", "name=h03", 1),
        ("violations", "", 2),
        ("violations", "project=blog", 0),
        ("isolation", "project=shop", 2),
        ("isolation", "project=bank", 1),
        ("holds", &format!("host={}", uuid(2)), 1),
        ("holds", "overdue=true", 0),
        ("decisions", "project=blog", 2),
        ("decisions", "refused=true", 1),
    ] {
        let (mut seen, mut marker) = (Vec::new(), None::<String>);
        loop {
            let request = berth
                .request("GET", &format!("/v1/{list}?{query}&limit=1"))
                .query(&[("marker", marker)]);
            let page: Value = request
                .header("X-Auth-Token", &berth.token)
                .send()
                .await
                .unwrap()
                .json()
                .await
                .unwrap();
            let key = match list {
                "isolation" => "owners",
                "ratios" => "hosts",
                _ => list,
            };
            seen.extend(page[key].as_array().unwrap().clone());
            marker = page["next"].as_str().map(Into::into);
            if marker.is_none() {
                break;
            }
        }
        seen.dedup();
        assert_eq!(seen.len(), expected, "{list}?{query}");
    }
    assert_eq!(berth.send("GET", "/v1/hosts?rack=r1", "").await.1["error"]["field"], "rack");
}
