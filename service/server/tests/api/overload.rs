//! More callers than a replica can serve.

use futures_util::future::join_all;
use serde_json::json;
use sqlx::Executor;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_full_lane_is_refused_at_once_and_stops_no_other() {
    let berth = Berth::start().await;
    berth.set_fleet(4, &[]).await;
    let mut database = berth.database().await;
    database.execute("BEGIN; SELECT FROM head FOR UPDATE").await.unwrap();
    // Each takes 33 of the lane's 1,024 places, so 31 get in, and they wait for the lock.
    let padded = || format!("{}{}", boot("shop", 4), " ".repeat(8 << 20));
    let calls = join_all((0..35).map(|_| berth.send("POST", "/v1/decisions", padded())));
    let watch = async {
        let shed = async || berth.metric("berth_requests_shed_total{lane=\"decisions\"}").await;
        eventually("four are refused", async || shed().await == 4.0).await;
        assert_eq!(berth.get("/v1/decisions").await["decisions"], json!([]));
        database.execute("COMMIT").await.unwrap();
    };

    let (answers, ()) = tokio::join!(calls, watch);

    let refused: Vec<_> = answers.iter().filter(|(status, _)| *status != 200).collect();
    assert_eq!(refused.len(), 4, "{refused:?}");
    assert_eq!(
        (refused[0].0.as_u16(), &refused[0].1["error"]["code"]),
        (503, &json!("service_unavailable"))
    );
    assert!(berth.send("POST", "/v1/decisions", padded()).await.0.is_success());
}

#[tokio::test(flavor = "multi_thread")]
async fn inventories_that_race_leave_one_of_them_whole() {
    let berth = Berth::start().await;
    let other = berth.replica().await;
    let lists: Vec<Vec<_>> =
        (1..=8).map(|host| (0..20).map(|_| resident("shop", host)).collect()).collect();
    let replicas = [&berth, &other].into_iter().cycle();

    join_all(replicas.zip(&lists).map(|(replica, vms)| replica.set_fleet(8, vms))).await;

    let status = berth.get("/v1/status").await;
    assert_eq!(status["instances"], 20, "{status}");
    assert_eq!(berth.metric("berth_hosts_in_use").await, 1.0);
}
