//! Several replicas on one Postgres, and a Postgres that misbehaves.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use serde_json::json;
use sqlx::Executor;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_requests_on_two_replicas_never_get_the_same_host() {
    let first = Berth::start().await;
    let second = first.replica().await;
    first.set_fleet(24, &[]).await;
    let projects: Vec<String> = (0..30).map(|n| format!("p{n}")).collect();
    for project in &projects {
        second.set_rule(project, "alone", "host", &[]).await;
    }
    let rounds: Vec<_> = projects.iter().map(|project| boot(project, 24)).collect();
    let replicas = [&first, &second].into_iter().cycle();
    let answers = join_all(replicas.zip(&rounds).map(|(berth, round)| berth.decide(round))).await;
    let given: Vec<u64> = answers.iter().flat_map(shortlist).collect();
    assert_eq!(given.len(), 24);
    assert_eq!(given.iter().collect::<BTreeSet<_>>().len(), 24);
    // The ratio loop may write its first advice between the two reads.
    eventually("the replicas agree", async || {
        first.get("/v1/hosts").await == second.get("/v1/hosts").await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_replica_leads_and_another_takes_over() {
    let first = Berth::start().await;
    eventually("a leader", async || first.metric("berth_leader").await == 1.0).await;
    let second = first.replica().await;
    let borrowed = second.request("GET", "/v1/policy").header("X-Auth-Token", &first.token);
    assert_eq!(borrowed.send().await.unwrap().status(), 200);
    assert_eq!(second.metric("berth_leader").await, 0.0);
    drop(first);
    eventually("a new leader", async || second.metric("berth_leader").await == 1.0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_whose_commit_fails_is_refused_and_forgotten() {
    let berth = Berth::start().await;
    berth.set_fleet(1, &[]).await;
    berth.set_rule("bank", "alone", "host", &[]).await;
    let mut database = berth.database().await;
    database
        .execute("ALTER TABLE log ADD CONSTRAINT broken CHECK (false) NOT VALID")
        .await
        .unwrap();
    assert_eq!(berth.send("POST", "/v1/decisions", boot("bank", 1)).await.0, 503);
    assert_eq!(berth.send("PUT", "/v1/projects/bank/isolation", json!({"rules": []})).await.0, 503);

    database.execute("ALTER TABLE log DROP CONSTRAINT broken").await.unwrap();
    assert_eq!(shortlist(&berth.decide(&boot("shop", 1)).await), [1]);
    assert_eq!(berth.decide(&boot("bank", 1)).await["rejected"], json!({"held": 1}));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_whose_history_the_database_no_longer_has_loads_it_afresh() {
    let berth = Berth::start().await;
    berth.set_fleet(1, &[resident("bank", 1)]).await;
    berth.set_rule("bank", "alone", "host", &[]).await;
    // The same version in another history, as after restoring a backup.
    let rewrite = "DELETE FROM rules; DELETE FROM log; UPDATE head SET token = gen_random_uuid()";
    berth.database().await.execute(rewrite).await.unwrap();
    assert_eq!(berth.lawful("shop", 1).await, [1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn losing_every_connection_loses_no_hold() {
    let berth = Berth::start().await;
    berth.set_fleet(1, &[]).await;
    berth.set_rule("bank", "alone", "host", &[]).await;
    berth.decide(&boot("bank", 1)).await;
    let cut = "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE application_name = 'berth'";
    berth.database().await.execute(cut).await.unwrap();
    assert_eq!(berth.decide(&boot("shop", 1)).await["rejected"], json!({"held": 1}));
}
