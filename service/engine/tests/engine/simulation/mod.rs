//! The engine and the hold logic against a model of Nova, with a brute-force checker watching.
//! docs/proof.md says what is modelled and what is checked.

pub mod checker;
mod nova;
mod reads;
mod scheduler;
mod service;

use std::collections::BTreeMap;

use berth_engine::fleet::Change;
use berth_engine::ids::Timestamp;
use berth_engine::policy::{Policy, Spares};

use self::checker::Law;
use self::nova::{Stage, Vm};
use self::reads::Read;
use self::scheduler::{Job, Message};
use self::service::Service;
use crate::random::Dice;

const STEPS_PER_CLOUD: u64 = 2_500;

/// The promise that was broken, and how.
type Verdict = Result<(), String>;

/// How often each kind of event has happened.
type Tally = BTreeMap<&'static str, u64>;

/// What an operator does to a cloud besides using it. docs/proof.md says why never both.
#[derive(Clone, Copy, PartialEq)]
enum Mishap {
    CellOutages,
    StateResets,
}

struct World<'a> {
    dice: Dice,
    now: Timestamp,
    hosts: usize,
    /// VMs to a host, past which users boot no more.
    crowding: usize,
    /// Whether its flavors have a `berth:cpu_level`.
    with_levels: bool,
    mishap: Mishap,
    cell_down: Option<usize>,
    vms: Vec<Vm>,
    /// The VMs that are not deleted.
    live: Vec<usize>,
    jobs: Vec<Job>,
    /// Calls that the shim has given up on, which a replica may yet receive.
    late: Vec<Message>,
    reads: Vec<Read>,
    service: Service,
    law: Law,
    serial: u64,
    tally: &'a mut Tally,
}

impl<'a> World<'a> {
    fn new(seed: u64, keeps_holds: bool, tally: &'a mut Tally) -> Self {
        let mut dice = Dice::new(seed);
        let hosts = 3 + dice.below(18);
        let mut service = Service::new(keeps_holds);
        service.commit((0..hosts).map(|n| dice.host(n).into()).collect());
        service.commit((0..12).map(|_| dice.change_of_law()).collect());
        // With no margin asked for, Berth hands out spares under contention too.
        if dice.one_in(2) {
            let mut policy = Policy::clone(&service.records.policy);
            policy.spares = Spares { plenty_of_domains: 0, plenty_of_room: 0 };
            service.commit(vec![Change::Policy(0, policy.into())]);
        }
        Self {
            now: Timestamp(0),
            hosts,
            crowding: dice.pick(&[1, 2, 4]),
            with_levels: dice.one_in(2),
            mishap: dice.pick(&[Mishap::CellOutages, Mishap::StateResets]),
            cell_down: None,
            vms: Vec::new(),
            live: Vec::new(),
            jobs: Vec::new(),
            late: Vec::new(),
            reads: Vec::new(),
            law: Law::of(&service.records, 0),
            service,
            serial: 0,
            dice,
            tally,
        }
    }

    fn note(&mut self, event: &'static str) {
        *self.tally.entry(event).or_default() += 1;
    }

    fn run(&mut self) -> Verdict {
        // Some clouds are read so slowly that a VM moves more than once before Berth looks.
        let reading = self.dice.pick(&[20, 80, 200]);
        let mut steps = 0;
        while steps < STEPS_PER_CLOUD {
            let acted = match self.dice.below(100 + reading) {
                0..2 => self.boot(),
                2..16 => self.use_a_vm()?,
                16..55 => self.schedule()?,
                55..96 => self.compute()?,
                96..98 => self.deliver_late_call()?,
                98..100 => self.disturb(),
                _ => self.read(),
            };
            steps += u64::from(acted);
            self.now.0 += i64::from(acted && self.dice.one_in(4));
        }
        self.come_to_rest()
    }

    fn disturb(&mut self) -> bool {
        match self.dice.below(8) {
            0 | 1 => {
                let change = if self.dice.one_in(8) {
                    let n = self.dice.below(self.hosts);
                    self.dice.host(n).into()
                } else {
                    self.dice.change_of_law()
                };
                self.service.commit(vec![change]);
                self.law = Law::of(&self.service.records, self.law.edition + 1);
                self.note("rule change");
            }
            2 => {
                self.service.crash(&mut self.dice);
                self.note("crash");
            }
            3 => self.service.take_snapshot(),
            4 if self.mishap == Mishap::CellOutages => {
                self.cell_down = Some(self.dice.below(2));
                self.note("cell down");
            }
            _ => return self.cell_down.take().is_some(),
        }
        true
    }

    /// Lets all that is under way finish, and Berth read each server and hold once more.
    fn come_to_rest(&mut self) -> Verdict {
        self.cell_down = None;
        while self.schedule()? | self.compute()? | self.deliver_late_call()? {}
        while self.advance_a_read() {}
        self.read_everything();
        let revertible = self.live.iter().any(|vm| self.vms[*vm].stage == Stage::Revertible);
        self.note(if revertible { "rest with a resize unconfirmed" } else { "rest" });
        self.check_at_rest()
    }
}

#[test]
fn the_promises_hold_through_races_moves_and_crashes() {
    let setting = |name, default: u64| std::env::var(name).map_or(default, |n| n.parse().unwrap());
    let (operations, first) = (setting("PROOF_OPERATIONS", 500_000), setting("PROOF_SEED", 0));
    let mut tally = Tally::new();
    for seed in first..first + operations.div_ceil(STEPS_PER_CLOUD) {
        let mut world = World::new(seed, true, &mut tally);
        if let Err(fault) = world.run() {
            world.live.iter().for_each(|vm| println!("VM {vm}: {:?}", world.vms[*vm]));
            world.service.log.iter().for_each(|change| println!("{change:?}"));
            panic!("PROOF_SEED={seed}: {fault}");
        }
    }
    println!("{operations} operations: {tally:#?}");
    let expected = "boot, multi-create, forced boot, retry, resize, cold migration, \
        live migration, evacuation, unshelve, confirm, revert, failed move, state reset, \
        soft delete, restore, delete during build, decision, refusal, wait, pause, lost answer, \
        late call, hold ended, outdated read, cell down, rule change, crash, violation audited";
    for event in expected.split(", ") {
        assert!(tally.contains_key(event), "the run was too short to see one {event}");
    }
}

#[test]
fn without_holds_enemies_end_up_together() {
    let outcomes = (0..40).map(|seed| World::new(seed, false, &mut Tally::new()).run());
    let faults: Vec<String> = outcomes.filter_map(Result::err).collect();
    let broken_rules = faults.iter().filter(|fault| fault.starts_with("promise 1")).count();
    println!("{} of 40 clouds failed, {broken_rules} first on promise 1", faults.len());
    assert!(faults.len() >= 30 && broken_rules >= 10, "{faults:#?}");
}
