//! The open pool: where protected projects may not go, and what a scheduler's grant allows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_engine::audit::Audit;
use berth_engine::decide::{Request, place};
use berth_engine::fleet::Change;
use berth_engine::ids::{DecisionId, ProjectId};
use berth_engine::isolation::{Kind, Owner};
use berth_engine::open_pool::{Offer, OutageBoot, Terms, Ticket, pending};
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use uuid::Uuid;

use crate::cloud::*;

/// Three racks of two. Host 0 is the pool.
fn cloud() -> Cloud {
    let mut cloud = Cloud::of(&["z/a", "z/a", "z/b", "z/b", "z/c", "z/c"]);
    cloud.edit_policy(|policy| policy.open_pool = Some(id("open")));
    set_open(&mut cloud, 0, true);
    cloud
}

fn set_open(cloud: &mut Cloud, host: usize, is_open: bool) {
    cloud.edit_host(host, |host| {
        host.aggregates = is_open.then(|| id("open")).into_iter().collect()
    });
}

type Grant = (Uuid, Terms);

/// Berth's side of one call. The reply may never arrive.
fn call_in(cloud: &mut Cloud, scheduler: u128, has: Option<Uuid>) -> Grant {
    let (key, serial) =
        (Uuid::from_u128(scheduler), Uuid::from_u128(cloud.fleet.version().0.into()));
    let offer = Offer { terms: Terms::of(&cloud.fleet), digest: 0, serial };
    let old = cloud.fleet.tickets().get(&key).map(|ticket| &**ticket);
    let ticket = Ticket::renewed(old, id("ctl"), has, offer);
    cloud.apply(Change::Ticket(key, Some(Arc::new(ticket.clone()))));
    (ticket.serial, ticket.latest)
}

#[test]
fn a_protected_project_keeps_away_from_the_pool_as_far_as_its_rule_reaches() {
    let mut cloud = cloud();
    cloud.rule("bank", Kind::Alone, "host", &[]);
    cloud.rule("army", Kind::Enemies, "rack", &["shop"]);
    assert_eq!(cloud.open_to("shop"), [0, 1, 2, 3, 4, 5]);
    assert_eq!(cloud.open_to("bank"), [1, 2, 3, 4, 5]);
    assert_eq!(cloud.open_to("army"), [2, 3, 4, 5]);
    let request = cloud.request("bank", size(1, 1));
    assert_eq!(reasons(&cloud.ask(&request))[&0], "open_pool");
    assert_eq!(place(&cloud.fleet, &request), Some(host_id(1)), "it is no twin of the pool's host");
}

#[test]
fn a_host_that_leaves_the_pool_stays_closed_until_the_scheduler_confirms() {
    let mut cloud = cloud();
    cloud.rule("bank", Kind::Alone, "host", &[]);
    let (first, _) = call_in(&mut cloud, 1, None);
    set_open(&mut cloud, 0, false);
    let (second, terms) = call_in(&mut cloud, 1, Some(first));
    assert!(terms.hosts.is_empty() && !cloud.open_to("bank").contains(&0));
    call_in(&mut cloud, 1, Some(second));
    assert!(cloud.open_to("bank").contains(&0));
}

#[derive(Default)]
struct Scheduler {
    grant: Option<Grant>,
    untold: Vec<OutageBoot>,
    /// The calls that it has made. The network may deliver any of them again.
    sent: Vec<Option<Uuid>>,
}

/// Rules, the pool and its hosts change; calls are lost and repeated; schedulers place VMs that Berth
/// hears of late. A VM placed after a rule stopped being pending must never break it.
#[test]
fn no_placement_breaks_a_rule_that_was_not_pending() {
    const PROJECTS: [&str; 4] = ["a", "b", "c", "d"];
    let (mut judged, mut in_outage) = (0, 0);
    for seed in 0..300 {
        let (mut random, mut cloud) = (Pcg64Mcg::seed_from_u64(seed), cloud());
        let mut schedulers: [Scheduler; 2] = Default::default();
        // Each VM on its way, with its host and its hold.
        let mut flying: Vec<(Request, usize, DecisionId)> = Vec::new();
        // When each VM was placed, and since when each rule has been in force.
        let (mut placed, mut in_force) = (BTreeMap::new(), BTreeMap::<Owner, u32>::new());
        for step in 0..120 {
            let (project, n) = (PROJECTS[random.random_range(0..4)], random.random_range(0..2));
            let (scheduler, request) = (&mut schedulers[n], cloud.request(project, size(1, 1)));
            let hold = DecisionId(request.instance.0);
            match random.random_range(0..20) {
                0 => {
                    cloud.rule(project, Kind::Alone, ["host", "rack"][n], &[]);
                    in_force.remove(&Owner::Project(id(project)));
                }
                1 => cloud.apply(Change::Rules(Owner::Project(id(project)), None)),
                2 | 3 => set_open(&mut cloud, random.random_range(0..6), n == 0),
                4..=8 => {
                    let holds = scheduler.untold.drain(..).filter_map(|boot| boot.hold(NOW));
                    let holds = holds.filter(|hold| flying.iter().any(|vm| vm.2 == hold.id));
                    cloud.fleet.apply(holds.map(Change::from));
                    let has = scheduler.grant.as_ref().map(|grant| grant.0);
                    scheduler.sent.push(has);
                    let reply = call_in(&mut cloud, n as u128, has);
                    scheduler.grant =
                        Some(reply).filter(|_| random.random_bool(0.8)).or(scheduler.grant.take());
                }
                9 => {
                    if let Some(has) = scheduler.sent.iter().choose(&mut random) {
                        call_in(&mut cloud, n as u128, *has);
                    }
                }
                10..=12 => {
                    let Some((_, terms)) = &scheduler.grant else { continue };
                    let project: ProjectId = id(project);
                    let host = terms.hosts.iter().choose(&mut random);
                    let Some(host) = host.filter(|_| !terms.excluded.contains(&project)) else {
                        continue;
                    };
                    scheduler.untold.push(OutageBoot {
                        id: hold,
                        request: call(&request).request,
                        instance: request.instance,
                        project,
                        operation: Default::default(),
                        hosts: terms.hosts.clone(),
                    });
                    in_outage += 1;
                    placed.insert(request.instance, step);
                    flying.push((request, number(*host), hold));
                }
                13..=15 => {
                    let hosts = shortlist(&cloud.answer(&request, &call(&request)));
                    placed.insert(request.instance, step);
                    flying.extend(
                        hosts.into_iter().choose(&mut random).map(|at| (request, at, hold)),
                    );
                }
                16..=18 if !flying.is_empty() => {
                    let (request, host, hold) = flying.remove(random.random_range(0..flying.len()));
                    cloud.settle(&request, host);
                    cloud.apply(Change::Hold(hold, None));
                }
                _ => {
                    let oldest = cloud.fleet.instances().map(|vm| vm.uuid).min();
                    cloud.fleet.apply(oldest.map(|id| Change::Instance(id, None)));
                }
            }
            let waiting = pending(&cloud.fleet);
            let owners: BTreeSet<Owner> = cloud.fleet.rules().map(|(it, _)| it.clone()).collect();
            in_force.retain(|owner, _| owners.contains(owner));
            for owner in owners.into_iter().filter(|owner| !waiting.contains_key(owner)) {
                in_force.entry(owner).or_insert(step);
            }
            for broken in Audit::gather(&cloud.fleet, None).run().violations {
                let Some(since) = in_force.get(&broken.owner) else { continue };
                let is_own =
                    |vm| cloud.fleet.instance(vm).unwrap().belonging.project == broken.project;
                let first = |own| {
                    broken
                        .instances
                        .iter()
                        .filter(|vm| is_own(**vm) == own)
                        .map(|vm| placed[vm])
                        .min()
                };
                judged += 1;
                assert!(first(true).max(first(false)) <= Some(*since), "seed {seed}: {broken:?}");
            }
        }
    }
    assert!(judged > 100 && in_outage > 1000, "{judged} {in_outage}");
}
