//! Loses the fullest rack of a full, oversold cloud, and evacuates its VMs in no particular order,
//! as Nova's own tools do. Each goes through a decision and a hold, and then boots.

mod cloud;

use std::collections::BTreeMap;

use berth_engine::Invalid;
use berth_engine::audit::Audit;
use berth_engine::decide::{self, Call, Request};
use berth_engine::fleet::{Change, Fleet};
use berth_engine::hold::Operation;
use berth_engine::host::Host;
use berth_engine::ids::{DecisionId, HostId, InstanceId, Timestamp};
use berth_engine::moves::{self, Constraints, Needs};
use berth_engine::recovery::Emergency;
use berth_engine::reserve::{self, ReserveState};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;
use serde::Serialize;

use self::cloud::{APART, Cloud};
use crate::DAY_S;
use crate::report::Table;

/// A host rebuilds ten VMs at a time, which is Nova's default, and each takes a minute.
const BUILDS_AT_ONCE: usize = 10;
const BUILD_S: i64 = 60;

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub racks: u32,
    pub rack_hosts: u32,
    /// How long the cloud is filled and watched first.
    pub days: u32,
    pub has_reserve: bool,
    /// How many evacuations the operator keeps in flight.
    pub at_once: u32,
    pub seed: u64,
}

/// Each adds to the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Handling {
    /// Ranked like boots, with ratios that follow the storm.
    AsBoots,
    Spread,
    /// What the service does.
    Default,
    Emergency,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Rescue {
    pub placed: usize,
    pub refused: usize,
    /// The most VMs that were on their way to one host at once.
    pub longest_queue: usize,
    pub minutes: i64,
    pub violations: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct Study {
    pub vms: usize,
    pub stranded: usize,
    /// Just before the loss.
    pub reserve: Option<ReserveState>,
    /// Those that the planner found a place for, just before the loss.
    pub have_a_place: usize,
    pub results: BTreeMap<Handling, Rescue>,
}

impl Scenario {
    pub fn run(&self) -> Result<Study, Invalid> {
        Invalid::unless((2..=50).contains(&self.racks), "racks", "must be from 2 to 50")?;
        Invalid::unless(
            (1..=100).contains(&self.rack_hosts),
            "rack-hosts",
            "must be from 1 to 100",
        )?;
        Invalid::unless((1..=60).contains(&self.days), "days", "must be from 1 to 60")?;
        Invalid::unless(self.at_once > 0, "at-once", "must be at least 1")?;
        let mut cloud = Cloud::filled(self);
        let reserve = reserve::verdicts(&cloud.fleet).first().map(|verdict| verdict.state);
        let racks = cloud.fleet.hosts().chunks(self.rack_hosts as usize);
        let rack =
            racks.max_by_key(|rack| rack.iter().map(|it| it.residents().len()).sum::<usize>());
        let rack = rack.unwrap_or_default();
        let mut stranded: Vec<InstanceId> =
            rack.iter().flat_map(|host| host.residents()).map(|vm| vm.instance).collect();
        stranded.shuffle(&mut Pcg64Mcg::seed_from_u64(self.seed));
        let dead: Vec<Host> =
            rack.iter().map(|it| Host { is_down: true, ..Host::clone(&it.host) }).collect();

        let in_group = |id: &InstanceId| {
            let group = cloud.fleet.instance(*id)?.belonging.group?;
            Some((*id, Needs { group: Some((group, APART)), ..Needs::default() }))
        };
        let vms = stranded.iter().filter_map(in_group).collect();
        let (constraints, uuids) =
            (Constraints { vms, ..Constraints::at(cloud.now) }, dead.iter().map(|host| host.uuid));
        let rehearsal = moves::lose(&mut cloud.fleet, &constraints, &uuids.collect::<Vec<_>>());

        cloud.fleet.apply(dead.into_iter().map(Change::from));
        let handlings =
            [Handling::AsBoots, Handling::Spread, Handling::Default, Handling::Emergency];
        let rescue = |handling| (handling, self.rescue(cloud.clone(), handling, &stranded));
        Ok(Study {
            vms: cloud.fleet.instances().len(),
            stranded: stranded.len(),
            reserve,
            have_a_place: rehearsal.moves.len(),
            results: handlings.into_par_iter().map(rescue).collect(),
        })
    }

    fn rescue(&self, mut cloud: Cloud, handling: Handling, stranded: &[InstanceId]) -> Rescue {
        cloud.watches_recovery = handling >= Handling::Default;
        let until = Timestamp(cloud.now.0 + DAY_S);
        cloud.edit_policy(|policy| match handling {
            Handling::AsBoots => {
                policy.weights = BTreeMap::from([("evacuation".into(), 0.0)]).into()
            }
            Handling::Emergency => {
                policy.emergency =
                    "rack lost".parse().ok().map(|reason| Emergency { until, reason });
            }
            Handling::Spread | Handling::Default => {}
        });
        cloud.pass(BUILD_S);
        let (mut rescue, mut waiting) = (Rescue::default(), stranded.iter());
        let mut queues: BTreeMap<HostId, Vec<Request>> = BTreeMap::new();
        while waiting.len() > 0 || !queues.is_empty() {
            while cloud.fleet.holds().len() < self.at_once as usize
                && let Some(vm) = waiting.next()
            {
                match schedule(&mut cloud.fleet, *vm, cloud.now) {
                    Some((host, request)) => queues.entry(host).or_default().push(request),
                    None => rescue.refused += 1,
                }
            }
            for (host, queue) in &mut queues {
                rescue.longest_queue = rescue.longest_queue.max(queue.len());
                for request in queue.drain(..queue.len().min(BUILDS_AT_ONCE)) {
                    cloud.settle(&request, *host);
                    cloud.fleet.apply([Change::Hold(DecisionId(request.instance.0), None)]);
                    cloud.rebooted.insert(request.instance, cloud.now);
                    rescue.placed += 1;
                }
            }
            queues.retain(|_, queue| !queue.is_empty());
            cloud.pass(BUILD_S);
            rescue.minutes += BUILD_S / 60;
        }
        Rescue { violations: Audit::gather(&cloud.fleet, None).run().violations.len(), ..rescue }
    }
}

fn schedule(fleet: &mut Fleet, id: InstanceId, now: Timestamp) -> Option<(HostId, Request)> {
    let vm = fleet.instance(id)?;
    let up = fleet.hosts().iter().filter(|state| !state.host.is_down);
    let request = Request {
        candidates: Some(up.map(|state| state.host.uuid).collect()),
        group: vm.belonging.group.map(|_| APART),
        ..Request::new(id, vm.belonging.clone(), vm.places[0].size.clone(), now)
    };
    let call = Call::new(DecisionId(id.0), id.to_string().parse().ok()?);
    let decision =
        decide::decide(fleet, &request, &Call { operation: Operation::Move, spares: 0, ..call });
    fleet.apply(decision.hold.map(Change::from));
    Some((decision.shortlist.first()?.host, request))
}

impl Study {
    pub fn summary(&self) -> String {
        let Self { vms, stranded, have_a_place, .. } = self;
        format!(
            "The lost rack had {stranded} of {vms} VMs. The planner had a place for {have_a_place}."
        )
    }

    pub fn table(&self) -> Table {
        let mut table =
            Table::new(["handling", "placed", "refused", "longest queue", "minutes", "violations"]);
        for (handling, it) in &self.results {
            let name = match handling {
                Handling::AsBoots => "as boots",
                Handling::Spread => "spread",
                Handling::Default => "default",
                Handling::Emergency => "emergency",
            };
            let figures =
                [it.placed, it.refused, it.longest_queue, it.minutes as usize, it.violations];
            table.row([name.into()].into_iter().chain(figures.map(|figure| figure.to_string())));
        }
        table
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMALL: Scenario =
        Scenario { racks: 3, rack_hosts: 8, days: 4, has_reserve: true, at_once: 30, seed: 1 };

    #[test]
    fn a_reserve_takes_every_vm_of_a_lost_rack_through_the_boot_storm() {
        let study = SMALL.run().unwrap();
        let [as_boots, spread, default] =
            [Handling::AsBoots, Handling::Spread, Handling::Default].map(|it| &study.results[&it]);

        assert!(study.stranded > 200 && study.have_a_place == study.stranded, "{study:?}");
        assert_eq!((default.placed, default.refused), (study.stranded, 0), "{study:?}");
        assert!(spread.refused > 0, "the storm must be one that would choke it: {study:?}");
        assert!(default.longest_queue < as_boots.longest_queue, "{study:?}");
        assert!(study.results.values().all(|rescue| rescue.violations == 0));
    }

    #[test]
    fn a_thousand_evacuations_at_once_leave_the_empty_hosts_that_alone_projects_need() {
        let study = Scenario { racks: 4, rack_hosts: 25, at_once: 1000, ..SMALL }.run().unwrap();

        assert!(study.have_a_place > 1000, "{study:?}");
        assert_eq!(study.results[&Handling::Default].placed, study.have_a_place);
    }

    #[test]
    fn an_emergency_finds_room_in_a_cloud_with_no_reserve_and_breaks_no_rule() {
        let study = Scenario { has_reserve: false, ..SMALL }.run().unwrap();
        let [default, emergency] =
            [Handling::Default, Handling::Emergency].map(|it| &study.results[&it]);

        assert!(emergency.placed > default.placed + 50, "{study:?}");
        assert_eq!(emergency.violations, 0);
    }
}
