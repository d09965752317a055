//! One replay with attacks. An attacker boots after its victim, with the same size and
//! labels, from a project that the cloud has not seen. Its VMs go before the next tenant's come.

use std::collections::VecDeque;

use berth_engine::decide::Request;
use berth_engine::host::Host;
use berth_engine::ids::{ProjectId, Timestamp};
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde::Serialize;

use super::labelling::Labelling;
use super::{Scheduler, Study};
use crate::neighbours::site::{Placed, Site};
use crate::neighbours::{name, share};
use crate::pack::nova::Weighers;
use crate::pack::{Demand, Ranking, Watch};

const ATTACK_VMS: usize = 10;

#[derive(Clone, Debug, Serialize)]
pub struct Rates {
    /// On victims that were still running.
    pub attacks: usize,
    /// The share of attacks that put a VM on the victim's host.
    pub one_vm: f64,
    pub ten_vms: f64,
    /// With one VM from each of ten projects.
    pub ten_projects: f64,
    /// The share of the labels that tenants asked for and got.
    pub labels_met: Option<f64>,
    /// Over time.
    pub mean_non_empty_hosts: f64,
    pub refused: usize,
}

pub(super) struct Stage<'a> {
    pub study: &'a Study,
    pub demand: &'a Demand,
    pub labelling: &'a Labelling,
    pub watch: &'a dyn Watch,
}

/// What a tenant asks for, and an attacker copies.
#[derive(Clone, Copy)]
struct Wish {
    vm: usize,
    /// It wants the labels of this host.
    like: usize,
    now: Timestamp,
}

impl Stage<'_> {
    pub fn replay(&self, scheduler: &Scheduler) -> Rates {
        let Self { study, demand, labelling, watch } = *self;
        watch.begin(
            scheduler.policy.as_ref().map_or(Ranking::Nova, |_| Ranking::Policy).shared(),
            labelling.hosts,
            demand.len(),
        );
        let layout = study.layout();
        let hosts =
            (0..labelling.hosts).map(|at| Host { metadata: labelling.of(at), ..layout.host(at) });
        let mut site = Site::new(hosts, &scheduler.policy.clone().unwrap_or_default(), study.seed);
        site.nova = scheduler.policy.is_none().then(|| Weighers::new(&site.fleet, 1.0));

        let mut random = Pcg64Mcg::seed_from_u64(study.seed.wrapping_add(1));
        let is_victim = self.victims(&mut random);
        let mut placed: Vec<Option<Placed>> = vec![None; demand.guests.len()];
        let (mut attacks, mut hits, mut refused, mut met) = (0, [0; 3], 0, 0);
        let mut attack_those_due = |site: &mut Site,
                                    waiting: &mut VecDeque<(Wish, Placed)>,
                                    until: i64| {
            while let Some((wish, victim)) =
                waiting.pop_front_if(|(wish, _)| wish.now.0 + study.delay_s <= until)
            {
                if site.fleet.instance(victim.id).is_some() {
                    let copy = Wish { now: Timestamp(wish.now.0 + study.delay_s), ..wish };
                    let project = |n: usize| name(format_args!("attacker-{}-{n}", wish.vm));
                    let alone = self.attack(site, copy, victim.at, |_| project(0));
                    let several = self.attack(site, copy, victim.at, project);
                    let outcomes = [alone == Some(0), alone.is_some(), several.is_some()];
                    hits.iter_mut().zip(outcomes).for_each(|(hits, hit)| *hits += usize::from(hit));
                    attacks += 1;
                }
            }
        };
        let mut waiting = VecDeque::new();
        for event in demand.events.iter() {
            let now = event.at;
            attack_those_due(&mut site, &mut waiting, now.0);
            if !event.arrives {
                if let Some(vm) = placed[event.vm] {
                    site.delete(vm, now);
                }
                continue;
            }
            watch.advance(1);
            let wish = Wish { vm: event.vm, like: random.random_range(0..labelling.hosts), now };
            placed[event.vm] = self.boot(&mut site, &demand.guests[event.vm].project, wish);
            let Some(vm) = placed[event.vm] else {
                refused += 1;
                continue;
            };
            met += labelling.in_common(vm.at, wish.like);
            waiting.extend(is_victim[event.vm].then_some((wish, vm)));
        }
        attack_those_due(&mut site, &mut waiting, demand.span.1.0);
        let [one_vm, ten_vms, ten_projects] = hits.map(|hits| share(hits, attacks));
        let asked = labelling.labels() * (demand.len() - refused);
        let mean_non_empty_hosts = site.mean_in_use(demand.span);
        let labels_met = (asked > 0).then(|| share(met, asked));
        Rates { one_vm, ten_vms, ten_projects, labels_met, mean_non_empty_hosts, attacks, refused }
    }

    /// From the later half of the time in which VMs arrive, when the cloud has its usual holes.
    fn victims(&self, random: &mut impl Rng) -> Vec<bool> {
        let arrivals = || self.demand.events.iter().filter(|event| event.arrives);
        let (first, last) = (self.demand.span.0, arrivals().next_back().map(|event| event.at));
        let middle = first.0.midpoint(last.unwrap_or(first).0);
        let late = arrivals().filter(|event| event.at.0 >= middle);
        let mut is_victim = vec![false; self.demand.guests.len()];
        late.choose_multiple(random, self.study.attacks)
            .iter()
            .for_each(|event| is_victim[event.vm] = true);
        is_victim
    }

    fn boot(&self, site: &mut Site, project: &ProjectId, wish: Wish) -> Option<Placed> {
        let request = site.request(project, &self.demand.guests[wish.vm].size, wish.now);
        let Some(nova) = &site.nova else {
            return site.boot(Request { prefer: self.labelling.of(wish.like), ..request });
        };
        // Nova knows only hard requirements. A tenant who is refused asks again without them.
        let alike = |at| self.labelling.are_alike(at, wish.like);
        let at = nova.choose_among(&site.fleet, &request, alike);
        let at = at.or_else(|| nova.choose(&site.fleet, &request))?;
        Some(site.settle(request, at))
    }

    /// Which of the attacker's VMs was the first on the victim's host.
    fn attack(
        &self,
        site: &mut Site,
        wish: Wish,
        host: usize,
        project: impl Fn(usize) -> ProjectId,
    ) -> Option<usize> {
        let mut booted = Vec::new();
        let hit = (0..ATTACK_VMS).find(|n| {
            let vm = self.boot(site, &project(*n), wish);
            booted.extend(vm);
            vm.is_some_and(|vm| vm.at == host)
        });
        booted.into_iter().for_each(|vm| site.delete(vm, wish.now));
        hit
    }
}
