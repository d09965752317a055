//! More callers than a replica can serve.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::*;

/// A call that takes 64 of its lane's 1,024 places, and never sends its body.
fn stalled(berth: &Berth) -> TcpStream {
    let mut stream = TcpStream::connect(berth.url.trim_start_matches("http://")).unwrap();
    let (token, length) = (&berth.token, (16 << 20) - 1);
    let headers =
        format!("X-Auth-Token: {token}\r\nContent-Length: {length}\r\nExpect: 100-continue");
    write!(stream, "POST /v1/decisions HTTP/1.1\r\nHost: berth\r\n{headers}\r\n\r\n").unwrap();
    let mut reply = String::new();
    BufReader::new(&stream).read_line(&mut reply).unwrap();
    assert!(reply.contains("100 Continue"), "{reply}");
    stream
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_lane_is_refused_at_once_and_stops_no_other() {
    let berth = Berth::start().await;
    let decide = async || berth.send("POST", "/v1/decisions", boot("shop", 4)).await;
    let mut callers: Vec<_> = (0..16).map(|_| stalled(&berth)).collect();

    let (status, reply) = decide().await;

    assert_eq!((status.as_u16(), &reply["error"]["code"]), (503, &json!("service_unavailable")));
    assert_eq!(berth.metric("berth_requests_shed_total{lane=\"decisions\"}").await, 1.0);
    berth.set_fleet(4, &[]).await;
    callers.pop();
    eventually("the place is free again", async || decide().await.0 == 200).await;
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
