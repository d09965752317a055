//! Two replicas on one ordered log. A replica catches up before it writes, and not otherwise.

use berth_engine::fleet::{Change, Fleet};
use berth_engine::ids::Version;

use crate::random::Dice;
use crate::records::Records;

pub struct Service {
    /// Off only to show that the checker notices.
    pub keeps_holds: bool,
    pub records: Records,
    pub log: Vec<Change>,
    snapshot: Records,
    replicas: [Fleet; 2],
}

impl Service {
    pub fn new(keeps_holds: bool) -> Self {
        let (records, log, snapshot, replicas) = Default::default();
        Self { keeps_holds, records, log, snapshot, replicas }
    }

    pub fn commit(&mut self, changes: Vec<Change>) {
        for change in changes {
            if self.keeps_holds || !matches!(change, Change::Hold(..)) {
                self.records.apply(change.clone());
                self.log.push(change);
            }
        }
    }

    pub fn caught_up(&mut self, replica: usize) -> &Fleet {
        let fleet = &mut self.replicas[replica];
        fleet.apply(self.log[fleet.version().0 as usize..].iter().cloned());
        fleet
    }

    /// How far a replica has got, which may be behind the log.
    pub fn version_at(&self, replica: usize) -> Version {
        self.replicas[replica].version()
    }

    pub fn take_snapshot(&mut self) {
        self.snapshot = self.records.clone();
    }

    /// A replica starts again from the current records, an old snapshot, or nothing but the log.
    pub fn crash(&mut self, dice: &mut Dice) {
        self.replicas[dice.below(2)] = match dice.below(3) {
            0 => self.records.load(),
            1 => self.snapshot.load(),
            _ => Fleet::default(),
        };
    }
}
