//! A customer's statement, from the history that commits leave.

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::{Value, json};

use crate::harness::*;

fn stamp(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Micros, true)
}

/// Up to now, once the leader has looked again.
async fn statement(berth: &Berth, query: &str, from: DateTime<Utc>) -> Value {
    let to = stamp(Utc::now());
    let path = format!("/v1/dedicated/statement?{query}&from={}&to={to}", stamp(from));
    let reaches = |found: Value| found["to"].as_str().and_then(|end| end.parse().ok()).map(stamp);
    let is_whole = async || reaches(berth.send("GET", &path, "").await.1) == Some(to.clone());
    eventually("the leader looks", is_whole).await;
    berth.get(&path).await
}

fn column(list: &Value, keys: &[&str]) -> Vec<String> {
    let line = |row: &Value| {
        keys.iter().map(|key| row[key].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    list.as_array().unwrap().iter().map(line).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_judges_each_moment_by_its_own_rules_and_names_nobody_else() {
    let (from, berth) = (Utc::now(), Berth::start().await);
    let (own, rival, service) = (resident("bank", 1), resident("rival", 2), resident("octavia", 1));
    berth.set_fleet(4, &[own.clone(), rival.clone()]).await;
    berth.ok("PATCH", "/v1/policy", json!({"exempt_projects": ["octavia"]})).await;
    berth.set_rule("bank", "friends", "host", &["partner"]).await;
    berth
        .set_fleet(4, &[own.clone(), rival.clone(), service.clone(), resident("partner", 1)])
        .await;
    berth.set_fleet(4, &[own.clone(), rival.clone()]).await;
    // The rival has been in the rack all along, and only this makes that a violation.
    berth.set_rule("bank", "alone", "rack", &[]).await;
    // In one commit they swap racks, and so never meet in the new one.
    let moved = with(own.clone(), json!({"host": uuid(3)}));
    berth.set_fleet(4, &[moved, with(rival.clone(), json!({"host": uuid(1)}))]).await;

    let found = statement(&berth, "project=bank", from).await;
    let sharing = column(&found["sharing"], &["what", "host", "level"]);
    assert_eq!(sharing, ["exempt_vm host-1 host", "violation host-1 rack"], "{found}");
    assert_eq!(column(&found["rules"], &["kind"]), ["friends", "alone"]);
    assert_eq!(column(&found["vms"], &["host"]), ["host-1", "host-2"]);
    let hours = |value: &Value| value.as_f64().unwrap();
    let (vms, rules) = (&found["vms"], &found["rules"]);
    let used = hours(&vms[0]["hours"]) + hours(&vms[1]["hours"]);
    let dedicated = hours(&rules[0]["hours"]) + hours(&vms[1]["hours"]);
    assert!((hours(&found["host_hours"]) - used).abs() < 1e-12, "{found}");
    assert!((hours(&found["dedicated_host_hours"]) - dedicated).abs() < 1e-12, "{found}");
    let theirs = [&rival, &service].map(|vm| vm["uuid"].as_str().unwrap());
    for secret in ["rival", "octavia", "partner", "h01", &uuid(1), theirs[0], theirs[1]] {
        assert!(!found.to_string().contains(secret), "{secret} in {found}");
    }

    berth.ok("PUT", "/v1/groups/banks", json!({"projects": ["bank"]})).await;
    let of_group = statement(&berth, "group=banks&host_names=true", from).await;
    assert_eq!(column(&of_group["hosts"], &["host"]), ["h03"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_and_shadow_mode_are_gaps() {
    let berth = Berth::start().await;
    berth.set_fleet(1, &[resident("bank", 1)]).await;
    let mut database = berth.database().await;
    let mut watches = async || -> i64 {
        let count = sqlx::query_scalar("SELECT count(*) FROM watches");
        count.fetch_one(&mut database).await.unwrap()
    };
    eventually("the leader looks", async || watches().await == 1).await;
    let from = Utc::now();
    assert_eq!(statement(&berth, "project=bank", from).await["gaps"], json!([]));

    let berth = berth.restart().await;
    eventually("the next leader looks", async || watches().await == 2).await;
    let scheduler = json!({
        "name": "ctl", "shim_version": "1", "enforcement": "shadow", "on_outage": "refuse",
        "filters": [], "weighers": [], "max_placement_results": 1000,
    });
    berth.decide(&with(boot("shop", 1), json!({"scheduler": scheduler}))).await;
    eventually("it notices", async || watches().await == 3).await;
    let found = statement(&berth, "project=bank", from).await;
    assert_eq!(column(&found["gaps"], &["what"]), ["not_watching", "not_enforcing"], "{found}");

    for query in ["from=2020-01-01T00:00:00Z", "project=bank&from=2999-01-01T00:00:00Z"] {
        assert_eq!(berth.send("GET", &format!("/v1/dedicated/statement?{query}"), "").await.0, 422);
    }
}
