//! Berth reading Nova: migrations first, then servers, then the commit, with anything at all
//! happening in between and many reads overtaking each other.

use berth_engine::evidence::{self, Migration, Phase, ReadStart, Server, Sighting};
use berth_engine::ids::{DecisionId, InstanceId};

use super::World;
use super::nova::{Stage, Task, Vm, cell_of};
use crate::cloud::host_id;
use crate::random::project;

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Hold(DecisionId),
    ById,
    /// An entry of the server list, which shows no migration.
    Listed,
}

pub struct Read {
    purpose: Purpose,
    start: ReadStart,
    vms: Vec<usize>,
    migrations: Vec<Option<Migration>>,
    sightings: Vec<(InstanceId, Sighting)>,
}

pub fn vm_number(id: InstanceId) -> usize {
    id.0.as_u128() as usize
}

impl World<'_> {
    fn is_hidden(&self, vm: &Vm) -> bool {
        vm.stays().any(|stay| Some(cell_of(stay.host)) == self.cell_down)
    }

    fn migration(&self, vm: &Vm) -> Option<Migration> {
        let (source, destination) = match vm.stage {
            Stage::Scheduling(task) | Stage::Claimed(task) | Stage::Landed(task)
                if matches!(task, Task::Boot | Task::Unshelve) =>
            {
                return None;
            }
            // The destination is null while alternates are tried.
            Stage::Scheduling(_) | Stage::Claimed(Task::Resize | Task::ColdMigration) => {
                (&vm.at, &None)
            }
            Stage::Claimed(_) => (&vm.at, &vm.claim),
            Stage::Landed(_) | Stage::Revertible | Stage::Reverting => {
                vm.source.as_ref()?;
                (&vm.source, &vm.at)
            }
            Stage::Settled | Stage::SoftDeleted | Stage::Deleted => return None,
        };
        let [source, destination] =
            [source, destination].map(|end| end.as_ref().map(|stay| host_id(stay.host)));
        let running = vm.stage != Stage::Revertible;
        (!self.is_hidden(vm)).then_some(Migration { source, destination, running })
    }

    fn sighting(&self, vm: &Vm, migration: Option<Migration>) -> Sighting {
        let phase = match vm.stage {
            Stage::Deleted => return Sighting::Deleted,
            _ if self.is_hidden(vm) => return Sighting::Unknown,
            Stage::Scheduling(Task::Boot) | Stage::Claimed(Task::Boot) => Phase::Building,
            Stage::Landed(Task::Boot) => Phase::Building,
            // ACTIVE comes before the migration is `completed`.
            Stage::Settled | Stage::SoftDeleted | Stage::Landed(Task::LiveMigration) => {
                Phase::Settled
            }
            _ if vm.reset => Phase::Settled,
            Stage::Revertible => Phase::Revertible,
            _ => Phase::Busy,
        };
        let host = vm.at.as_ref().map(|stay| host_id(stay.host));
        let (project, size) = (project(vm.project), vm.size.clone());
        Sighting::Seen(Server { project, host, size, phase, migration })
    }

    fn start_read(&mut self, purpose: Purpose, vms: Vec<usize>) {
        let version = self.service.version_at(self.dice.below(2));
        let start = ReadStart { version, time: self.now };
        let migrations = vec![None; if purpose == Purpose::Listed { vms.len() } else { 0 }];
        self.reads.push(Read { purpose, start, vms, migrations, sightings: Vec::new() });
    }

    fn start_reading_hold(&mut self, id: DecisionId) {
        let held = self.service.records.holds[&id].instances.iter();
        self.start_read(Purpose::Hold(id), held.map(|held| vm_number(held.uuid)).collect());
    }

    pub fn read(&mut self) -> bool {
        if self.reads.len() > 5 || !self.dice.one_in(3) {
            return self.advance_a_read();
        }
        let records = &self.service.records;
        let holds: Vec<DecisionId> = records.holds.keys().copied().collect();
        if !holds.is_empty() && !self.dice.one_in(3) {
            let hold = self.dice.pick(&holds);
            self.start_reading_hold(hold);
        } else if !self.live.is_empty() {
            let recorded: Vec<usize> = records.instances.keys().copied().map(vm_number).collect();
            // Those that the list no longer shows are read by id.
            let gone = recorded.iter().filter(|vm| !self.live.contains(vm)).copied().collect();
            let page = (0..3).map(|_| self.dice.pick(&self.live)).collect();
            self.start_read(Purpose::ById, gone);
            self.start_read(Purpose::Listed, page);
        }
        true
    }

    pub fn advance_a_read(&mut self) -> bool {
        if self.reads.is_empty() {
            return false;
        }
        // The oldest read is often a straggler.
        let straggles = self.reads.len() > 1 && !self.dice.one_in(10);
        let skipped = usize::from(straggles);
        let at = skipped + self.dice.below(self.reads.len() - skipped);
        let mut read = self.reads.remove(at);
        let next = read.sightings.len();
        if read.migrations.len() < read.vms.len() {
            read.migrations = read.vms.iter().map(|vm| self.migration(&self.vms[*vm])).collect();
        } else if next < read.vms.len() {
            for at in (next..read.vms.len()).take(1 + self.dice.below(4)) {
                let sighting = self.sighting(&self.vms[read.vms[at]], read.migrations[at]);
                read.sightings.push((InstanceId::numbered(read.vms[at] as u64), sighting));
            }
        } else {
            self.commit_read(read);
            return true;
        }
        self.reads.insert(at, read);
        true
    }

    fn commit_read(&mut self, Read { purpose, start, sightings, .. }: Read) {
        let replica = self.dice.below(2);
        if let Purpose::Hold(id) = purpose {
            let fleet = self.service.caught_up(replica);
            if let Some(changes) = evidence::end_hold(fleet, id, &sightings, start) {
                self.service.commit(changes);
                return self.note("hold ended");
            }
        }
        let mut unclear = Vec::new();
        for (id, sighting) in &sightings {
            let fleet = self.service.caught_up(replica);
            if let (Purpose::Listed, Sighting::Seen(server)) = (purpose, sighting)
                && evidence::has_moved(fleet, *id, server)
            {
                unclear.push(vm_number(*id));
                continue;
            }
            match evidence::record(fleet, *id, sighting, start) {
                Ok(change) => self.service.commit(Vec::from_iter(change)),
                Err(evidence::Outdated) => self.note("outdated read"),
            }
        }
        if !unclear.is_empty() {
            self.start_read(Purpose::ById, unclear);
        }
    }

    /// One unhurried read of each hold, then one of each server.
    pub fn read_everything(&mut self) {
        let holds: Vec<DecisionId> = self.service.records.holds.keys().copied().collect();
        for hold in holds.into_iter().map(Some).chain([None]) {
            (0..2).for_each(|replica| _ = self.service.caught_up(replica));
            match hold {
                Some(hold) => self.start_reading_hold(hold),
                None => self.start_read(Purpose::ById, (0..self.vms.len()).collect()),
            }
            while self.advance_a_read() {}
        }
    }
}
