//! Promises 1 and 2 by brute force. Promise 1 is judged on where VMs really are, which the engine
//! never sees. Promise 2 is judged on the plain records, since Berth can only act on what it read.

use std::collections::BTreeSet;

use berth_engine::audit::Audit;
use berth_engine::decide::{Decision, GroupPolicy};
use berth_engine::hold::Operation;
use berth_engine::instance::Belonging;
use berth_engine::size::Size;

use super::nova::{GROUPS, Vm};
use super::reads::vm_number;
use super::scheduler::Message;
use super::{Verdict, World};
use crate::cloud::{host_id, number, reasons, shortlist};
use crate::law::too_close;
use crate::random::{PROJECTS, project};
use crate::records::Records;

/// A project on a host.
type Spot = (usize, usize);

/// Every pair of spots, judged once for each edition of the rules.
pub struct Law {
    pub edition: u32,
    hosts: usize,
    objects: Vec<bool>,
}

impl Law {
    pub fn of(records: &Records, edition: u32) -> Self {
        let mut objects = Vec::new();
        for (p, q) in (0..PROJECTS).flat_map(|p| (0..PROJECTS).map(move |q| (p, q))) {
            let levels = records.keeps_away(&project(p), &project(q));
            for a in records.hosts.values() {
                objects.extend(records.hosts.values().map(|b| too_close(&levels, a, b)));
            }
        }
        Self { edition, hosts: records.hosts.len(), objects }
    }

    fn objects(&self, (p, a): Spot, (q, b): Spot) -> bool {
        self.objects[((p * PROJECTS + q) * self.hosts + a) * self.hosts + b]
    }

    fn forbids(&self, a: Spot, b: Spot) -> bool {
        self.objects(a, b) || self.objects(b, a)
    }
}

/// The model's hosts: 32 vCPUs, 16 GiB and 100 GB in Placement.
pub fn fits_placement(sizes: &[&Size]) -> bool {
    let sum = |of: fn(&Size) -> u64| sizes.iter().map(|size| of(size)).sum::<u64>();
    sum(|size| size.vcpus.0.into()) <= 32
        && sum(|size| size.ram_mib.0.into()) <= 16 * 1024
        && sum(|size| size.resources.values().sum()) <= 100
}

/// And 8 cores, for pools at 1:1 and 3:1.
pub fn fits_pools(sizes: &[&Size]) -> bool {
    let pool = |level: f64| {
        let members = sizes.iter().filter(move |size| size.cpu_level.map(f64::from) == Some(level));
        members.map(|size| size.vcpus.0)
    };
    let shared = pool(3.0).sum::<u32>().div_ceil(3).max(pool(3.0).max().unwrap_or(0));
    pool(1.0).sum::<u32>() + shared <= 8
}

fn require(holds: bool, fault: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(fault()) }
}

/// One VM that the records put on a host.
struct Occupant<'a> {
    spot: Spot,
    size: &'a Size,
    /// Another member of the caller's server group.
    member: bool,
}

impl World<'_> {
    fn scheduled_vms(&self) -> impl Iterator<Item = &Vm> {
        self.live.iter().map(|vm| &self.vms[*vm]).filter(|vm| !vm.forced)
    }

    /// Run on each VM that a step touches, since nothing else can bring two together. A pair is
    /// excused only if the rules changed after both had their hosts.
    pub fn check_vm(&self, n: usize) -> Verdict {
        let vm = &self.vms[n];
        for ours in vm.stays() {
            for other in self.scheduled_vms() {
                let breaks = other.stays().any(|theirs| {
                    ours.edition.max(theirs.edition) == self.law.edition
                        && self.law.forbids((vm.project, ours.host), (other.project, theirs.host))
                });
                require(!breaks, || format!("promise 1: {vm:?} is beside {other:?}"))?;
            }
            self.check_room(ours.host)?;
            let apart = vm.most_to_a_host().is_none_or(|most| self.members_on(n, ours.host) < most);
            require(apart, || format!("anti-affinity: {vm:?} has company"))?;
        }
        Ok(())
    }

    pub fn check_decision(&self, message: &Message, decision: &Decision) -> Verdict {
        // With holds off, the run goes on until two VMs really meet.
        if self.service.keeps_holds {
            self.check_shortlist(message, decision)?;
        }
        self.check_refusals(message, decision)
    }

    /// No shortlisted host is near one that another VM is on, or can reach without asking.
    fn check_shortlist(&self, message: &Message, decision: &Decision) -> Verdict {
        let (asker, records) = (self.vms[message.vm].project, &self.service.records);
        for host in shortlist(decision) {
            let unlabelled = records.lacks_label(&project(asker), &records.hosts[&host_id(host)]);
            require(!unlabelled, || format!("promise 1: host {host} lacks a label"))?;
            for other in self.scheduled_vms() {
                let mut reach = other.stays().chain(&other.alternates);
                let breaks =
                    reach.any(|s| self.law.forbids((asker, host), (other.project, s.host)));
                require(!breaks, || format!("promise 1: p{asker} got {host}, near {other:?}"))?;
            }
        }
        Ok(())
    }

    /// Those that the records show, and those that other requests' holds may add.
    fn occupants(&self, Message { request, call, .. }: &Message) -> [Vec<Occupant<'_>>; 2] {
        let group = request.belonging.group;
        let in_group = |of: &Belonging| group.is_some() && of.group == group;
        let (mut residents, mut held) = (Vec::new(), Vec::new());
        for vm in self.service.records.instances.values() {
            let project = self.vms[vm_number(vm.uuid)].project;
            for (nth, place) in vm.places.iter().enumerate() {
                let again = vm.places[..nth].iter().any(|earlier| earlier.host == place.host);
                let member = in_group(&vm.belonging) && vm.uuid != request.instance && !again;
                let spot = (project, number(place.host));
                residents.push(Occupant { spot, size: &place.size, member });
            }
        }
        for hold in self.service.records.holds.values() {
            let its_own_past = call.operation == Operation::Move
                && hold.instances.iter().all(|held| held.uuid == request.instance);
            if hold.request == call.request || its_own_past {
                continue;
            }
            let project = self.vms[vm_number(hold.instances[0].uuid)].project;
            for slot in &hold.slots {
                let (spot, member) = ((project, number(slot.host)), in_group(&hold.belonging));
                held.extend((0..slot.most).map(|_| Occupant { spot, size: &hold.size, member }));
            }
        }
        [residents, held]
    }

    /// What stands between `count` VMs of the request and a host, in the words of a rejection.
    fn obstacles(&self, of: &Message, host: usize, count: u32, with: &[&Occupant]) -> Vec<&str> {
        let (vm, records) = (&self.vms[of.vm], &self.service.records);
        let here = || with.iter().filter(|other| other.spot.1 == host);
        let new = std::iter::repeat_n(&*of.request.size, count as usize);
        let sizes: Vec<&Size> = here().map(|other| other.size).chain(new).collect();
        let members = here().filter(|other| other.member).count() as u32;
        let placed = of.call.placed.iter().flatten().map(|(host, _)| number(*host));
        let breaks_group = match vm.group.map(|group| GROUPS[group]) {
            Some((GroupPolicy::AntiAffinity, most)) => members + count > most,
            Some((GroupPolicy::Affinity, _)) => {
                let others = with.iter().filter(|other| other.member).map(|other| other.spot.1);
                others.chain(placed).any(|other| other != host)
            }
            _ => false,
        };
        let unlabelled =
            records.lacks_label(&of.request.belonging.project, &records.hosts[&host_id(host)]);
        let found = [
            ("isolation", with.iter().any(|o| self.law.forbids((vm.project, host), o.spot))),
            ("unlabelled_host", unlabelled),
            ("room", !fits_placement(&sizes) || !fits_pools(&sizes)),
            ("server_group", breaks_group),
        ];
        found.into_iter().filter(|(_, found)| *found).map(|(word, _)| word).collect()
    }

    /// Every reason given is true, and no VM goes unplaced while there is room for it.
    fn check_refusals(&self, message: &Message, decision: &Decision) -> Verdict {
        let Message { request, call, .. } = message;
        let [residents, held] = self.occupants(message);
        let everyone: Vec<&Occupant> = residents.iter().chain(&held).collect();
        let together = request.group.as_ref().is_some_and(|g| g.policy == GroupPolicy::Affinity);
        let reasons = reasons(decision);
        let told = call.placed.clone().unwrap_or_default();
        // A first round that arrives after later ones is answered to nobody.
        let overtaken = call.placed.is_none()
            && self.service.records.holds.values().any(|hold| {
                hold.request == call.request
                    && hold.instances.iter().any(|i| i.uuid != request.instance)
            });
        if overtaken {
            return Ok(());
        }
        let mut room = 0;
        for host in request.candidates.iter().flatten() {
            let (placed, host) = (told.get(host).copied().unwrap_or(0), number(*host));
            let needed = placed + if together { call.count.max(1) } else { 1 };
            let obstacles = |count, with| self.obstacles(message, host, count, with);
            let is_true = match reasons.get(&host).copied() {
                None => call.count == 0 || !decision.shortlist.is_empty(),
                Some("held") => !obstacles(needed, &everyone).is_empty(),
                Some("cpu" | "ram" | "resource") => {
                    obstacles(needed, &everyone[..residents.len()]).contains(&"room")
                }
                Some(word) => obstacles(needed, &everyone[..residents.len()]).contains(&word),
            };
            require(is_true, || format!("promise 2: host {host}: {decision:?} for {call:?}"))?;
            if decision.unplaced > 0 && !together {
                let fits = |more: &u32| obstacles(placed + more, &everyone).is_empty();
                room += (1..=call.count).take_while(fits).count() as u32;
            }
        }
        let enough = decision.unplaced + room <= call.count;
        require(enough, || format!("promise 2: room for {room}: {decision:?} for {call:?}"))
    }

    /// No hold is left, the records are the truth, and the audit finds all that there is to find.
    pub fn check_at_rest(&mut self) -> Verdict {
        let records = &self.service.records;
        require(records.holds.is_empty(), || format!("holds left: {:?}", records.holds))?;
        let truth: BTreeSet<(usize, usize)> = (self.live.iter())
            .flat_map(|vm| self.vms[*vm].stays().map(|stay| (*vm, stay.host)))
            .collect();
        let recorded: BTreeSet<(usize, usize)> = (records.instances.values())
            .flat_map(|vm| vm.places.iter().map(|at| (vm_number(vm.uuid), number(at.host))))
            .collect();
        require(recorded == truth, || format!("records {recorded:?}, truth {truth:?}"))?;

        let spots = || truth.iter().map(|(vm, host)| (self.vms[*vm].project, *host));
        let broken: BTreeSet<_> = (spots().flat_map(|a| spots().map(move |b| (a, b))))
            .filter(|(a, b)| self.law.objects(*a, *b))
            .map(|(a, b)| (project(a.0), project(b.0)))
            .collect();
        let violations = Audit::gather(self.service.caught_up(0), None).run().violations;
        let audited: BTreeSet<_> = (violations.iter())
            .flat_map(|found| found.others.iter().map(|o| (found.project.clone(), o.clone())))
            .collect();
        violations.iter().for_each(|_| self.note("violation audited"));
        require(audited == broken, || format!("the audit found {audited:?} of {broken:?}"))
    }
}
