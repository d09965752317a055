use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::{Berth, HOSTS, has_line, stranded, uuid};

#[test]
fn hosts_print_safely_in_every_format_and_tokens_keep_to_their_scope() {
    let berth = Berth::start();
    let user = &berth.user;
    let (table, csv) = (user.ok("hosts list"), user.ok("hosts list -f csv"));
    assert!(has_line(&table, &["=h3\\u{202e}", "zone=z"]), "{table}");
    assert!(csv.lines().nth(1).unwrap().starts_with("'=h3"), "{csv}");
    let yaml: Value = serde_yaml::from_str(&user.ok("hosts -f yaml list --empty")).unwrap();
    assert_eq!([&yaml["hosts"][0]["name"], &yaml["hosts"][1]["name"]], [HOSTS[2], "h2"]);
    assert_eq!(user.json("hosts show h1")["uuid"], uuid(1));
    assert!(has_line(&user.ok(&format!("hosts show {}", uuid(1))), &[&uuid(11), "bank"]));
    user.exits(3, "hosts show h1&empty=false");
    for (filter, hosts) in [("--zone z", 3), ("--zone z --rack r1", 2), ("--zone r1", 0)] {
        assert_eq!(user.ok(&format!("hosts list {filter} -f csv")).lines().count(), 1 + hosts);
    }
    assert!(user.ok("status -f csv").contains("\nhosts,3\n"));
    assert!(user.ok("ratios list -f csv").starts_with("host,resource,mode"));

    assert!(!user.ok("tokens create a/b --scope read --out t").contains(&read(user, "t")));
    assert_eq!(user.home.path().join("t").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    user.exits(5, "tokens create other --scope read --out t");
    assert!(!user.ok("tokens list").contains("other"));
    user.ok("status --token-file t");
    user.write("notepad", &format!("\u{feff}{}\r\n", read(user, "t")));
    user.ok("status --token-file notepad");
    user.write("empty", "");
    assert!(user.exits(4, "status --token-file empty").err.contains("one word"));
    user.exits(4, "policy set ratios.mode apply --token-file t");
    user.ok("tokens revoke a/b");
    user.exits(4, "status --token-file t");
    user.exits(2, "tokens revoke ..");
    assert_eq!(user.json("tokens create agent --scope samples --host h2")["host"], uuid(2));
}

fn read(user: &crate::harness::User, name: &str) -> String {
    std::fs::read_to_string(user.home.path().join(name)).unwrap().trim().into()
}

#[test]
fn rules_are_edited_explained_and_shown_as_not_enforced() {
    let berth = Berth::start();
    let user = &berth.user;
    user.ok("violations");
    assert!(user.exits(0, "isolation add bank friends a").err.contains("already break"));
    user.ok("groups set partners x y");
    assert!(has_line(&user.ok("groups list"), &["partners", "x, y"]));
    let joined =
        json!({"kind": "friends", "level": "host", "projects": ["a", "b"], "groups": ["partners"]});
    assert_eq!(user.json("isolation add bank friends b group:partners")["rules"], json!([joined]));
    user.exits(5, "groups delete partners");
    user.write("rules.yaml", &user.ok("isolation show bank -f yaml"));
    let friendless = json!([{"kind": "friends", "level": "host", "projects": []}]);
    assert_eq!(user.json("isolation remove bank friends a b group:partners")["rules"], friendless);
    user.exits(3, "isolation remove bank friends --level rack");
    assert_eq!(user.json("isolation remove bank friends")["rules"], json!([]));
    assert_eq!(user.json("isolation set bank rules.yaml")["rules"], json!([joined]));
    user.exits(2, "isolation add bank alone --level row");
    assert!(has_line(&user.exits(7, "violations").out, &["bank", "friends", "h1", "shop"]));

    let decision = berth.boot(21, "other", "enforce");
    for subject in [uuid(21), "req-21".into(), decision.clone()] {
        let told = user.ok(&format!("explain {subject} --host h1"));
        assert!(has_line(&told, &["h1 was rejected", "`friends` rule of project bank"]), "{told}");
        assert!(has_line(&told, &["chosen", "h2"]), "{told}");
    }
    user.exits(3, &format!("explain {}", uuid(99)));
    assert!(has_line(&user.ok("holds list --host h2"), &[&decision, "other", "h2"]));
    user.ok(&format!("holds release {decision}"));
    assert_eq!(user.json("holds list")["holds"], json!([]));
    assert_eq!(user.json("what-if --project other --vcpus 1 --ram 16384")["fit"], 4);
    assert!(user.exits(7, "what-if --project other --vcpus 1 --ram 65536").out.contains("RAM"));
    assert!(user.ok("isolation list -f csv").ends_with(",operator,yes\n"));

    berth.boot(22, "other", "shadow");
    berth.set_fleet(&[(11, "bank", 1), (22, "other", 1)]);
    let listed = user.exits(0, "isolation list -f csv");
    assert!(listed.out.ends_with(",NO\n") && listed.err.contains("NOT ENFORCED"), "{listed:?}");
    let report = user.ok("shadow");
    assert!(has_line(&report, &[&uuid(22), "h1", "h2", "would break"]), "{report}");
}

#[test]
fn simultaneous_edits_are_all_kept() {
    let berth = Berth::start();
    let user = &berth.user;
    user.ok("groups set partners first");
    std::thread::scope(|scope| {
        for n in 0..10 {
            scope.spawn(move || user.ok(&format!("isolation add bank enemies p{n}")));
            scope.spawn(move || user.ok(&format!("groups add partners p{n}")));
        }
    });
    let all: Value = (0..10).map(|n| format!("p{n}")).collect();
    assert_eq!(user.json("isolation show bank")["rules"][0]["projects"], all);
    assert_eq!(user.json("groups remove partners first")["projects"], all);

    let shown = user.exits(0, "isolation show bank -f yaml");
    let version = shown.err.trim().trim_start_matches("This is version ").trim_end_matches('.');
    user.write("rules.yaml", &shown.out);
    let set = format!("isolation set bank rules.yaml --if-match {version}");
    user.ok(&set);
    user.ok("isolation add bank alone");
    user.exits(5, &set);
    assert_eq!(user.json("isolation show bank")["rules"][1]["kind"], "alone");
}

#[test]
fn a_typo_is_named_and_never_reads_as_an_answer() {
    let berth = Berth::start();
    let user = &berth.user;
    user.ok("groups set partners x y");
    let rules = user.json("isolation add bank friends a b --level rack")["rules"].take();
    user.write("blank.yaml", "search:\n");
    for (code, line, told) in [
        (2, "violations --level rak", "level: must be one of"),
        (2, "what-if --project a --vcpus 1 --ram 1 --zone y", "zone: no host"),
        (2, "what-if --project a --vcpus 1 --ram 1 --aggregate y", "aggregate: no host"),
        (2, "isolation add bank enemies bank", "server group"),
        (3, "isolation remove bank friends a", "--level rack"),
        (3, "isolation remove bank friends a c --level rack", "does not list c"),
        (3, "groups remove partners x z", "z is not in"),
        (3, "ratios resume h9", "no host"),
        (2, "policy apply blank.yaml", "search: must be a word"),
        (2, "policy set ratios.risk 1%", "expected f64\n"),
        (2, "policy set overrides [{,}]", "not valid JSON"),
        (0, "policy set overrides [{\"zone\":\"y\"}] --dry-run", "zone = y` matches no host"),
        (0, "policy set ratios.risk 0.02 --dry-run", "stay as they are"),
        (0, "policy set ratios.aggregates.gpu.mode advise", "gpu` matches no host"),
    ] {
        let ran = user.exits(code, line);
        assert!(ran.err.contains(told), "{line}: {ran:?}");
    }
    assert!(!user.exits(0, "policy set ratios.hosts.h1.mode advise").err.contains("h1"));
    assert!(has_line(&user.run("doctor").out, &["warning", "ratios.aggregates.gpu"]));
    assert_eq!(user.json("isolation show bank")["rules"], rules);
    assert_eq!(user.json("groups show partners")["projects"], json!(["x", "y"]));
}

#[test]
fn the_policy_is_tried_changed_and_rolled_back() {
    let berth = Berth::start();
    let user = &berth.user;
    let default = user.json("policy show");
    berth.boot(21, "shop", "enforce");
    let tried = user.ok("policy set overrides [{\"zone\":\"z\",\"spread\":true}] --dry-run");
    assert!(has_line(&tried, &[&uuid(21), "h1", "h2"]), "{tried}");
    assert_eq!(user.json("status")["policy_version"], 0);

    assert!(has_line(
        &user.ok("policy set ratios.risk 0.0005"),
        &["ratios.risk", "0.01", "0.0005"]
    ));
    user.exits(5, "policy set ratios.risk 0.02 --if-match 0");
    user.exits(2, "policy set ratios.riks 0.02");
    user.ok("policy set ratios.hosts.cn1\\.example.cpu.max 8 --if-match 1");
    let edited = user.json("policy show");
    assert_eq!(edited["ratios"]["hosts"]["cn1.example"]["cpu"]["max"], 8.0);
    user.write("saved.yaml", &format!("\u{feff}{}", user.ok("policy show -f yaml")));
    for (name, text) in [("empty", "# nothing\n"), ("twice", "spares: {}\nspares: {}\n")] {
        user.write(name, text);
        user.exits(2, &format!("policy apply {name}"));
    }
    user.ok("policy rollback 0");
    assert_eq!(user.json("policy show"), default);
    user.ok("policy apply saved.yaml");
    assert_eq!(user.json("policy show"), edited);
    assert_eq!(user.ok("policy diff 0 1 -f csv"), "key,from,to\nratios.risk,0.01,0.0005\n");
    assert!(has_line(&user.ok("policy history"), &["admin@", "ratios.risk=0.0005"]));
    user.exits(3, "policy rollback 99");
}

#[test]
fn without_a_service_there_is_an_exit_code_and_still_completion() {
    let (user, _port) = stranded();
    assert!(!user.exits(6, "status").err.contains(&user.token));
    let script = user.ok("completions bash");
    assert!(script.contains("what-if") && script.contains("--os-cloud"));
    assert!(user.ok("status --help").starts_with("Show what Berth knows"));
}
