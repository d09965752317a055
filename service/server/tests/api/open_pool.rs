//! Grants of the open pool, as a scheduler asks for them.

use serde_json::{Value, json};

use crate::harness::*;

/// Hosts 1 and 2 of 4 are the pool.
async fn set_pool(berth: &Berth, instances: &[Value]) {
    let in_pool = |n| json!({"aggregates": if n <= 2 { vec!["open"] } else { vec![] }});
    let hosts: Vec<Value> = (1..=4).map(|n| with(host(n), in_pool(n))).collect();
    let projects = json!([{"id": "bank"}, {"id": "shop"}]);
    let inventory = json!({"hosts": hosts, "instances": instances, "projects": projects});
    berth.ok("PUT", "/v1/inventory", inventory).await;
    berth.ok("PATCH", "/v1/policy", json!({"open_pool": "open"})).await;
}

async fn sync(berth: &Berth, scheduler: u64, fields: Value) -> Value {
    let call = json!({"id": uuid(scheduler), "name": format!("ctl{scheduler}")});
    berth.ok("POST", "/v1/open-pool/sync", with(call, fields)).await["grant"].take()
}

async fn catch_up(berth: &Berth, scheduler: u64) -> Value {
    let grant = sync(berth, scheduler, json!({})).await;
    assert_eq!(sync(berth, scheduler, json!({"has": grant["serial"]})).await, Value::Null);
    grant
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_is_pending_until_every_scheduler_confirms_it_or_is_retired() {
    let berth = Berth::start().await;
    set_pool(&berth, &[resident("bank", 1)]).await;
    assert_eq!(catch_up(&berth, 1).await["projects"], json!(["bank", "shop"]));
    catch_up(&berth, 2).await;

    assert_eq!(berth.set_rule("bank", "alone", "host", &[]).await["pending"], true);
    assert_eq!(berth.lawful("bank", 4).await, [3, 4]);
    let berth = berth.restart().await;
    let waiting_for = async || berth.get("/v1/open-pool").await["pending"][0]["schedulers"].take();
    sync(&berth, 1, json!({})).await;
    assert_eq!(waiting_for().await, json!(["ctl1", "ctl2"]), "the reply may have been lost");
    let grant = catch_up(&berth, 1).await;
    assert_eq!((&grant["projects"], &grant["hosts"]), (&json!(["shop"]), &json!([uuid(2)])));
    assert_eq!(
        (waiting_for().await, berth.metric("berth_rules_pending").await),
        (json!(["ctl2"]), 1.0)
    );

    berth.ok("DELETE", &format!("/v1/open-pool/schedulers/{}", uuid(2)), "").await;
    assert_eq!(berth.get("/v1/projects/bank/isolation").await["pending"], Value::Null);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_vm_placed_in_an_outage_keeps_its_hosts_closed_until_it_is_seen() {
    let berth = Berth::start().await;
    set_pool(&berth, &[]).await;
    berth.set_rule("bank", "alone", "host", &[]).await;
    catch_up(&berth, 1).await;
    berth.ok("PATCH", "/v1/policy", json!({"open_pool": null})).await;
    assert_eq!(berth.lawful("bank", 4).await, [3, 4], "the grant is still out there");

    let vm = resident("shop", 2);
    let boot = json!({
        "id": uuid(9), "request": "req-1", "instance": vm["uuid"], "project": "shop",
        "operation": "boot", "hosts": [uuid(1), uuid(2)],
    });
    assert_eq!(sync(&berth, 1, json!({"leaving": true, "boots": [boot]})).await, Value::Null);
    assert_eq!(berth.lawful("bank", 4).await, [3, 4], "the VM may land on either");
    berth.set_fleet(4, &[vm]).await;
    assert_eq!(berth.lawful("bank", 4).await, [1, 3, 4]);
}
