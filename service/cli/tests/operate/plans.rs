//! `berth drain`, `rebalance`, `plans`, `reserve` and `emergency`.

use crate::harness::*;

#[test]
fn an_operator_plans_by_name_and_is_told_what_blocks_it() {
    let berth = Berth::start();
    let user = &berth.user;

    let shown = user.ok("drain h1");
    assert!(has_line(&shown, &[&uuid(11), "h1", "h2", "drain"]), "{shown}");
    assert_eq!(user.json("drain rack:r1")["drain"], serde_json::json!([uuid(1), uuid(2)]));
    user.exits(3, "drain r9");

    user.ok("isolation add bank alone");
    let ran = user.exits(7, "drain r1");
    assert!(has_line(&ran.out, &[&uuid(12), "`alone` rule of project bank"]), "{ran:?}");
    let plan = user.json("rebalance --budget 5");
    let id = plan["id"].as_str().unwrap();
    assert!(has_line(&user.ok(&format!("plans show {id}")), &["violations", "1", "0"]));
    assert!(user.exits(5, &format!("plans apply {id}")).err.contains("follows no cloud"));
    user.ok(&format!("plans cancel {id}"));
    assert!(has_line(&user.ok("plans list"), &[id, "rebalance", "cancelled"]));

    user.ok(r#"policy set reserves [{"hosts":1}]"#);
    assert!(has_line(&user.ok("reserve show"), &["hosts=1", "kept"]));
    user.ok("reserve what-if h1");
    assert!(user.exits(7, "reserve what-if r1").err.contains("1 of 2 VMs"));

    assert_eq!(user.json("emergency start --reason fire --minutes 5")["active"], true);
    assert!(has_line(&user.ok("status"), &["emergency.active", "true"]));
    assert_eq!(user.json("emergency end")["active"], false);
}
