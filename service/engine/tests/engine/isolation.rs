//! Rules of each kind, level and owner, in the filter and in the audit.

use berth_engine::audit::Audit;
use berth_engine::decide::Cause;
use berth_engine::fleet::Change;
use berth_engine::isolation::Kind::{Alone, Enemies, Friends};
use berth_engine::isolation::{Kind, Owner, Project, Rule};

use crate::cloud::*;

const ANYWHERE: &[usize] = &[0, 1, 2, 3];

/// Each host is one level further from host 0.
fn cloud() -> Cloud {
    Cloud::of(&["z1/r1", "z1/r1", "z1/r2", "z2/r3"])
}

fn with_resident(cloud: &Cloud, project: &str) -> Cloud {
    let mut cloud = cloud.clone();
    cloud.run(project, size(1, 1), 0);
    cloud
}

#[track_caller]
fn assert_both_ways(cloud: &Cloud, (a, b): (&str, &str), open: &[usize]) {
    assert_eq!(with_resident(cloud, a).open_to(b), open, "{b} joins {a}");
    assert_eq!(with_resident(cloud, b).open_to(a), open, "{a} joins {b}");
}

#[test]
fn each_kind_holds_at_each_level_in_both_directions() {
    let kinds: [(Kind, &[&str], &[&str]); 3] = [
        // kind, lists, keeps away
        (Alone, &[], &["listed", "other"]),
        (Friends, &["listed"], &["other"]),
        (Enemies, &["listed"], &["listed"]),
    ];
    let levels: [(&str, &[usize]); 6] = [
        ("zone", &[3]),
        ("rack", &[2, 3]),
        ("host", &[1, 2, 3]),
        ("socket", &[1, 2, 3]),
        ("numa", &[1, 2, 3]),
        ("core", &[1, 2, 3]),
    ];
    for (kind, listed, away) in kinds {
        for (level, far_enough) in levels {
            let mut cloud = cloud();
            cloud.rule("owner", kind, level, listed);
            for other in ["owner", "listed", "other"] {
                let open = if away.contains(&other) { far_enough } else { ANYWHERE };
                assert_both_ways(&cloud, ("owner", other), open);
            }
        }
    }
}

/// `a1` and `a2` are both a Keystone domain and a named group.
fn with_parties() -> Cloud {
    let mut cloud = cloud();
    for (project, domain) in [("a1", "a"), ("a2", "a"), ("b", "b")] {
        let known = Project { domain: Some(id(domain)), ..Project::default() };
        cloud.apply(Change::Project(id(project), known));
    }
    cloud.apply(Change::Group(id("a"), Some([id("a1"), id("a2")].into())));
    cloud
}

#[test]
fn a_domain_or_a_group_that_owns_a_rule_is_one_party() {
    for owner in [Owner::Domain(id("a")), Owner::Group(id("a"))] {
        let mut cloud = with_parties();
        cloud.apply(Change::Rules(owner, Some(vec![Rule::new(Alone, id("rack"), [])])));
        assert_both_ways(&cloud, ("a1", "a2"), ANYWHERE);
        assert_both_ways(&cloud, ("a2", "b"), &[2, 3]);
        assert_both_ways(&cloud, ("b", "never-seen"), ANYWHERE);
    }
}

#[test]
fn a_rule_can_list_a_domain_or_a_group() {
    for (kind, of_a, of_b) in [(Enemies, &[2, 3][..], ANYWHERE), (Friends, ANYWHERE, &[2, 3])] {
        let bare = Rule::new(kind, id("rack"), []);
        let by_domain = Rule { domains: [id("a")].into(), ..bare.clone() };
        for rule in [by_domain, Rule { groups: [id("a")].into(), ..bare }] {
            let mut cloud = with_parties();
            cloud.apply(Change::Rules(Owner::Project(id("owner")), Some(vec![rule])));
            assert_both_ways(&cloud, ("owner", "a2"), of_a);
            assert_both_ways(&cloud, ("owner", "b"), of_b);
        }
    }
}

#[test]
fn a_project_that_joins_a_group_is_bound_where_it_already_runs() {
    let mut cloud = with_resident(&cloud(), "late");
    let alone = Some(vec![Rule::new(Alone, id("host"), [])]);
    cloud.apply(Change::Rules(Owner::Group(id("g")), alone));
    assert_eq!(cloud.open_to("other"), ANYWHERE);
    cloud.apply(Change::Group(id("g"), Some([id("late")].into())));
    assert_eq!(cloud.open_to("other"), [1, 2, 3]);
    cloud.apply(Change::Group(id("g"), None));
    assert_eq!(cloud.open_to("other"), ANYWHERE);
}

#[test]
fn all_of_a_projects_rules_hold_at_once() {
    let mut cloud = cloud();
    let rules = vec![Rule::new(Alone, id("host"), []), Rule::new(Enemies, id("zone"), [id("foe")])];
    cloud.apply(Change::Rules(Owner::Project(id("owner")), Some(rules)));
    assert_both_ways(&cloud, ("owner", "other"), &[1, 2, 3]);
    assert_both_ways(&cloud, ("owner", "foe"), &[3]);
}

#[test]
fn friendship_does_not_override_the_friends_own_rule() {
    let mut cloud = cloud();
    cloud.rule("owner", Friends, "host", &["loner"]);
    cloud.rule("loner", Alone, "host", &[]);
    assert_both_ways(&cloud, ("owner", "loner"), &[1, 2, 3]);
}

#[test]
fn an_exempt_project_is_bound_by_its_own_rules_only() {
    let mut cloud = cloud();
    cloud.rule("owner", Alone, "zone", &[]);
    cloud.edit_policy(|policy| policy.exempt_projects = [id("octavia")].into());
    assert_both_ways(&cloud, ("owner", "octavia"), ANYWHERE);
    cloud.rule("octavia", Alone, "host", &[]);
    assert_both_ways(&cloud, ("owner", "octavia"), &[1, 2, 3]);
}

#[test]
fn a_host_in_two_racks_counts_in_both() {
    let mut cloud = Cloud::of(&["z/r1+r2", "z/r1", "z/r2", "z/r3"]);
    cloud.rule("owner", Alone, "rack", &[]);
    assert_both_ways(&cloud, ("owner", "other"), &[3]);
    cloud.run("other", size(1, 1), 2);
    assert_eq!(cloud.open_to("owner"), [1, 3]);
}

#[test]
fn a_host_in_no_rack_is_withheld_and_reported_while_a_rack_rule_exists() {
    let mut cloud = Cloud::of(&["z/", "z/", "z/r1"]);
    let unlabelled = |cloud: &Cloud| Audit::gather(&cloud.fleet, None).run().unlabelled_hosts.len();
    assert_eq!(unlabelled(&cloud), 0);
    cloud.rule("owner", Alone, "rack", &[]);
    assert_eq!(unlabelled(&cloud), 2);
    let request = cloud.request("owner", size(1, 1));
    let withheld = [(0, "unlabelled_host"), (1, "unlabelled_host")];
    assert_eq!(reasons(&cloud.ask(&request)), withheld.into());
    // A VM that was there before the rule still has the host to itself.
    assert_eq!(with_resident(&cloud, "owner").open_to("other"), [1, 2]);
}

#[test]
fn a_rejection_names_the_rule_its_owner_and_its_level() {
    let mut cloud = with_resident(&cloud(), "owner");
    cloud.rule("owner", Enemies, "rack", &["foe"]);
    let request = cloud.request("foe", size(1, 1));
    let (why, hosts) = cloud.ask(&request).rejected.pop_first().unwrap();
    let owner = Owner::Project(id("owner"));
    assert_eq!(why.cause, Cause::Isolation { owner, kind: Enemies, level: id("rack") });
    assert_eq!((why.held, hosts), (false, vec![host_id(0), host_id(1)]));
}

#[test]
fn the_audit_names_who_shares_what() {
    let mut cloud = cloud();
    let vms = [("owner", 0), ("foe", 1), ("other", 1), ("foe", 2)]
        .map(|(project, host)| cloud.run(project, size(1, 1), host).instance);
    cloud.rule("owner", Enemies, "rack", &["foe"]);
    let [found] = &Audit::gather(&cloud.fleet, None).run().violations[..] else { panic!() };
    assert_eq!((found.domain.as_str(), found.project.as_str()), ("r1", "owner"));
    assert_eq!((&found.others[..], &found.instances[..]), (&[id("foe")][..], &vms[..2]));
    let of_another = Audit::gather(&cloud.fleet, Some(&Owner::Project(id("foe"))));
    assert_eq!(of_another.run().violations, []);
}

#[test]
fn a_level_that_leaves_the_hierarchy_is_enforced_and_audited_at_the_widest() {
    let mut cloud = with_resident(&cloud(), "owner");
    cloud.rule("owner", Alone, "rack", &[]);
    cloud.edit_policy(|policy| policy.hierarchy = vec![id("zone"), id("host")].try_into().unwrap());
    assert_eq!(cloud.open_to("other"), [3]);
    cloud.run("other", size(1, 1), 2);
    assert_eq!(Audit::gather(&cloud.fleet, None).run().violations.len(), 1);
}
