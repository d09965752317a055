//! `berth interference`, `berth dedicated` and `berth open-pool`.

use crate::harness::{Berth, has_line};

#[test]
fn runs_become_profiles_and_rules_become_statements() {
    let berth = Berth::start();
    let user = &berth.user;
    user.write("runs.csv", include_str!("../../../sim/src/interference/measured.csv"));
    user.exits(2, "policy set interference.predict true");
    assert!(user.exits(0, "interference learn runs.csv --apply").err.contains("weights stay"));
    user.ok("interference fit runs.csv --apply");
    user.ok("policy set interference.predict true");
    let profiles = user.ok("interference set xz runs.csv --flavor m1 --project bank");
    assert!(has_line(&profiles, &["xz", "true", "m1", "bank"]), "{profiles}");
    user.exits(5, "interference set sort runs.csv --flavor m1");
    assert!(user.exits(2, "interference set db runs.csv").err.contains("bzip2"));
    user.ok("interference delete xz");
    user.exits(3, "interference show xz");
    user.exits(3, "interference record h1 --seconds 0");

    user.exits(2, "isolation add bank enemies shop --max-hosts 2");
    let preview = user.json("isolation add bank alone --preview");
    let figures = ["violations", "violations_after", "hosts_in_use", "hosts_in_use_after"];
    assert_eq!(figures.map(|key| preview[key].as_u64()), [1, 0, 1, 2].map(Some), "{preview}");
    assert_eq!(user.json("status")["rules"], 0);
    user.ok("isolation add bank alone --max-hosts 2");
    assert!(user.ok("dedicated list -f csv").contains("\nbank,alone,host,1,2,1,"));
    user.ok("isolation remove bank alone --max-hosts 2");
    assert!(user.ok("dedicated list -f csv").contains("\nbank,alone,host,1,,1,"));
    let statement = user.ok("dedicated export bank --from 2020-01-01 -f csv");
    assert!(statement.contains("\nnot_watching,") && !statement.contains("shop"), "{statement}");
    user.exits(2, "dedicated export bank --from yesterday");
    assert!(user.exits(0, "open-pool show").err.contains("no open pool"));
    user.exits(3, "open-pool retire ctl1");
}
