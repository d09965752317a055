//! What must be true of any fleet, tried on seeded histories.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_engine::audit::Audit;
use berth_engine::decide::{Call, GroupPolicy, Request, decide, place};
use berth_engine::fleet::Change;
use berth_engine::ids::{InstanceId, ProjectId};
use berth_engine::instance::{Instance, Place};

use crate::cloud::*;
use crate::law::too_close;
use crate::random::{Dice, SEARCHES};
use crate::records::Records;

const MOST_HOSTS: usize = 80;

struct History {
    dice: Dice,
    cloud: Cloud,
    records: Records,
    hosts: usize,
}

impl History {
    /// Hosts, VMs, holds and rules come and go, in batches of any size.
    fn new(seed: u64) -> Self {
        let mut dice = Dice::new(seed);
        let hosts = dice.pick(&[2, 8, 16, MOST_HOSTS]);
        let mut history =
            Self { dice, hosts, cloud: Cloud::default(), records: Records::default() };
        let fleet = (0..hosts).map(|n| history.dice.host(n).into()).collect();
        history.apply(fleet);
        for _ in 0..40 {
            let batch = (0..=history.dice.below(5)).filter_map(|_| history.change()).collect();
            history.apply(batch);
        }
        history
    }

    fn apply(&mut self, batch: Vec<Change>) {
        // As the log stores them.
        let batch: Vec<Change> =
            serde_json::from_str(&serde_json::to_string(&batch).unwrap()).unwrap();
        batch.iter().for_each(|change| self.records.apply(change.clone()));
        self.cloud.fleet.apply(batch);
    }

    fn request(&mut self) -> Request {
        let (dice, with_level) = (&mut self.dice, self.cloud.fleet.version().0.is_multiple_of(2));
        let mut request = self.cloud.request(dice.project().as_str(), dice.size(with_level));
        request.seed = dice.below(1000) as u64;
        request.candidates = (dice.one_in(2))
            .then(|| (0..self.hosts).filter(|_| !dice.one_in(4)).map(host_id).collect());
        let policies = [GroupPolicy::AntiAffinity, GroupPolicy::SoftAffinity];
        if dice.one_in(4) { in_group(request, dice.pick(&policies)) } else { request }
    }

    fn change(&mut self) -> Option<Change> {
        let (request, host) = (self.request(), self.dice.below(self.hosts));
        let vm = InstanceId::numbered(10_000 + self.dice.below(2 * self.hosts) as u64);
        Some(match self.dice.below(20) {
            0 => Change::Host(host_id(host), None),
            1 | 2 => self.dice.host(host).into(),
            3..7 => self.dice.change_of_law(),
            7..9 => Change::Instance(vm, None),
            9 => Change::Hold(self.cloud.fleet.holds().next()?.id, None),
            10..12 => {
                let call = Call { count: 1 + self.dice.below(3) as u32, ..call(&request) };
                decide(&self.cloud.fleet, &request, &call).hold?.into()
            }
            roll => {
                let size = Arc::clone(&request.size);
                let at = |host| Place { host: host_id(host), size: size.clone(), since: NOW };
                let mut instance = Instance::new(vm, request.belonging, at(host));
                instance.places.extend((roll == 12).then(|| at(self.dice.below(self.hosts))));
                instance.into()
            }
        })
    }
}

#[test]
fn any_history_decides_as_its_final_records_do() {
    for seed in 0..150 {
        let mut history = History::new(seed);
        let loaded = history.records.load();
        for count in [1, 1, 1, 2, 7] {
            let request = history.request();
            let call = Call { count, ..call(&request) };
            let decided = decide(&history.cloud.fleet, &request, &call);
            assert_eq!(decided, decide(&loaded, &request, &call), "seed {seed}");
        }
    }
}

#[test]
fn no_search_misses_a_lawful_host_and_place_agrees_with_decide() {
    for seed in 0..100 {
        let mut history = History::new(seed);
        let request = history.request();
        let offered = |host: &usize| {
            request.candidates.as_ref().is_none_or(|offered| offered.contains(&host_id(*host)))
        };
        for search in SEARCHES {
            history.cloud.edit_policy(|policy| policy.search = search);
            let decision = history.cloud.ask(&request);
            let mut judged = shortlist(&decision);
            let first = judged.first().copied();
            assert_eq!(place(&history.cloud.fleet, &request).map(number), first, "seed {seed}");
            judged.extend(decision.outranked.iter().copied().map(number));
            judged.extend(reasons(&decision).into_keys());
            judged.sort();
            let mut all: Vec<usize> = (0..history.hosts).filter(offered).collect();
            if request.candidates.is_none() {
                all.retain(|host| history.records.hosts.contains_key(&host_id(*host)));
            }
            assert_eq!(judged, all, "seed {seed}, {search:?}");
        }
    }
}

#[test]
fn the_audit_the_filter_and_the_letter_of_the_rules_agree() {
    let mut verdicts = BTreeSet::new();
    for seed in 0..100 {
        let mut history = History::new(seed);
        history.apply(history.records.holds.keys().map(|id| Change::Hold(*id, None)).collect());
        let project: ProjectId = history.dice.project();
        let request = history.cloud.request(project.as_str(), size(1, 1));
        let reasons = reasons(&history.cloud.ask(&request));
        let records = &history.records;
        let labelled = records.hosts.values().filter(|host| !records.lacks_label(&project, host));
        for host in labelled.take(12) {
            let by_letter = records.instances.values().any(|vm| {
                let other = &vm.belonging.project;
                let levels =
                    [records.keeps_away(&project, other), records.keeps_away(other, &project)];
                let mut theirs = vm.places.iter().filter_map(|at| records.hosts.get(&at.host));
                theirs.any(|theirs| too_close(&levels.concat(), host, theirs))
            });
            let by_filter = reasons.get(&number(host.uuid)) == Some(&"isolation");
            history.cloud.settle(&request, number(host.uuid));
            let violations = Audit::gather(&history.cloud.fleet, None).run().violations;
            let by_audit = violations.iter().any(|v| v.instances.contains(&request.instance));
            assert_eq!((by_filter, by_audit), (by_letter, by_letter), "seed {seed}, {}", host.name);
            verdicts.insert(by_letter);
        }
    }
    assert_eq!(verdicts.len(), 2, "the histories give both lawful and unlawful hosts");
}
