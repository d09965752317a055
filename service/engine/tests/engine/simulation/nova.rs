//! Nova's API and compute services: what users do to VMs, and how builds and moves unfold.

use std::sync::Arc;

use berth_engine::decide::GroupPolicy;
use berth_engine::size::Size;

use super::checker::{fits_placement, fits_pools};
use super::{Mishap, Verdict, World};
use crate::random::PROJECTS;

/// Each project has one server group of each kind, with its most members to a host.
pub const GROUPS: [(GroupPolicy, u32); 4] = [
    (GroupPolicy::Affinity, 1),
    (GroupPolicy::AntiAffinity, 1),
    (GroupPolicy::AntiAffinity, 2),
    (GroupPolicy::SoftAntiAffinity, 1),
];

pub fn cell_of(host: usize) -> usize {
    usize::from(host % 4 == 3)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    Boot,
    Resize,
    ColdMigration,
    LiveMigration,
    Evacuation,
    Unshelve,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Scheduling(Task),
    /// Placement has its claim, and the host has yet to hear.
    Claimed(Task),
    /// The server shows its new host, and the task is still running.
    Landed(Task),
    Revertible,
    Reverting,
    /// Active, in error or shelved, with a host or without.
    Settled,
    SoftDeleted,
    Deleted,
}

/// Leave to be on one host.
#[derive(Clone, Debug)]
pub struct Stay {
    pub host: usize,
    pub size: Arc<Size>,
    /// The edition of the rules under which Berth gave it.
    pub edition: u32,
    pub retry: bool,
}

#[derive(Clone, Debug)]
pub struct Vm {
    pub project: usize,
    pub group: Option<usize>,
    /// The flavor that the API shows.
    pub size: Arc<Size>,
    pub stage: Stage,
    /// The host that the API shows.
    pub at: Option<Stay>,
    pub claim: Option<Stay>,
    /// Where a move began.
    pub source: Option<Stay>,
    /// Where Nova may send it without another call.
    pub alternates: Vec<Stay>,
    /// `os-resetState` has hidden its task.
    pub reset: bool,
    pub shelved: bool,
    /// Booted with `az:host`, past the scheduler.
    pub forced: bool,
}

impl Vm {
    pub fn stays(&self) -> impl Iterator<Item = &Stay> {
        [&self.at, &self.claim, &self.source].into_iter().flatten()
    }

    pub fn most_to_a_host(&self) -> Option<u32> {
        let (policy, most) = GROUPS[self.group?];
        (policy == GroupPolicy::AntiAffinity).then_some(most)
    }

    pub fn give_up(&mut self) {
        (self.stage, self.claim, self.source, self.reset) = (Stage::Settled, None, None, false);
        self.alternates.clear();
        self.size = self.at.as_ref().map_or(&self.size, |at| &at.size).clone();
    }
}

impl World<'_> {
    pub fn boot(&mut self) -> bool {
        if self.jobs.len() > 3 || self.live.len() > self.crowding * self.hosts {
            return false;
        }
        let mut vm = Vm {
            project: self.dice.below(PROJECTS),
            group: self.dice.one_in(3).then(|| self.dice.below(GROUPS.len())),
            size: Arc::new(self.dice.size(self.with_levels)),
            stage: Stage::Scheduling(Task::Boot),
            at: None,
            claim: None,
            source: None,
            alternates: Vec::new(),
            reset: false,
            shelved: false,
            forced: self.dice.one_in(40),
        };
        let count = if vm.forced { 1 } else { self.dice.pick(&[1, 1, 1, 1, 2, 3, 5]) };
        let new: Vec<usize> = (self.vms.len()..).take(count).collect();
        self.live.extend(&new);
        if vm.forced {
            let host = self.dice.below(self.hosts);
            vm.at = Some(Stay { host, size: vm.size.clone(), edition: 0, retry: false });
            (vm.stage, vm.group) = (Stage::Settled, None);
            self.note("forced boot");
        } else {
            self.note(if count == 1 { "boot" } else { "multi-create" });
            self.start_job(Task::Boot, new, vm.size.clone());
        }
        self.vms.extend(std::iter::repeat_n(vm, count));
        true
    }

    pub fn use_a_vm(&mut self) -> Result<bool, String> {
        if self.live.is_empty() {
            return Ok(false);
        }
        // Half the time a recent one, whose boot Berth may still be following.
        let recent = self.live.len().saturating_sub(if self.dice.one_in(2) { 5 } else { 1000 });
        let n = self.dice.pick(&self.live[recent..]);
        let (vm, roll) = (&mut self.vms[n], self.dice.below(12));
        let mut task = None;
        let event = match (vm.stage, roll) {
            (Stage::Settled, 0 | 1) => return Ok(self.delete(n)),
            (_, 0) if self.dice.one_in(3) => return Ok(self.delete(n)),
            _ if vm.forced => return Ok(false),
            (Stage::Settled, _) if vm.at.is_none() && !vm.shelved => return Ok(self.delete(n)),
            (Stage::Settled, _) if self.jobs.len() > 3 => return Ok(false),
            (Stage::Settled, _) if vm.at.is_none() => {
                (task, vm.shelved) = (Some(Task::Unshelve), false);
                "unshelve"
            }
            (Stage::Settled, 3) => {
                (vm.at, vm.shelved) = (None, true);
                "shelve"
            }
            (Stage::Settled, 4) => {
                vm.stage = Stage::SoftDeleted;
                "soft delete"
            }
            (Stage::Settled, _) => {
                let (kind, event) = self.dice.pick(&[
                    (Task::Resize, "resize"),
                    (Task::ColdMigration, "cold migration"),
                    (Task::LiveMigration, "live migration"),
                    (Task::Evacuation, "evacuation"),
                ]);
                task = Some(kind);
                event
            }
            (Stage::SoftDeleted, _) => {
                vm.stage = Stage::Settled;
                "restore"
            }
            (Stage::Revertible, 1..6) => {
                vm.give_up();
                "confirm"
            }
            (Stage::Revertible, _) => {
                vm.stage = Stage::Reverting;
                "revert"
            }
            (Stage::Scheduling(Task::LiveMigration) | Stage::Claimed(Task::LiveMigration), _)
                if self.mishap == Mishap::StateResets =>
            {
                vm.reset = true;
                "state reset"
            }
            _ => return Ok(false),
        };
        if let Some(task) = task {
            vm.stage = Stage::Scheduling(task);
            let size = match task {
                Task::Resize => Arc::new(self.dice.size(self.with_levels)),
                _ => vm.size.clone(),
            };
            self.start_job(task, vec![n], size);
        }
        self.note(event);
        self.check_vm(n).map(|()| true)
    }

    fn delete(&mut self, n: usize) -> bool {
        let vm = &mut self.vms[n];
        let building = matches!(
            vm.stage,
            Stage::Scheduling(Task::Boot) | Stage::Claimed(Task::Boot) | Stage::Landed(Task::Boot)
        );
        vm.give_up();
        (vm.stage, vm.at) = (Stage::Deleted, None);
        self.live.retain(|other| *other != n);
        self.note(if building { "delete during build" } else { "delete" });
        true
    }

    /// Takes one build or move one step further.
    pub fn compute(&mut self) -> Result<bool, String> {
        let busy = |vm: &usize| {
            matches!(self.vms[*vm].stage, Stage::Claimed(_) | Stage::Landed(_) | Stage::Reverting)
        };
        let busy: Vec<usize> = self.live.iter().copied().filter(busy).collect();
        if busy.is_empty() {
            return Ok(false);
        }
        let (n, fails) = (self.dice.pick(&busy), self.dice.one_in(4));
        let vm = &mut self.vms[n];
        match vm.stage {
            // Some builds queue for long enough that their siblings move first.
            Stage::Claimed(Task::Boot) if n.is_multiple_of(7) && !self.dice.one_in(30) => {}
            Stage::Claimed(_) if fails => self.retry(n),
            Stage::Claimed(task) => {
                (vm.source, vm.at) = (vm.at.take(), vm.claim.take());
                vm.stage = Stage::Landed(task);
                if task != Task::Boot {
                    vm.alternates.clear();
                }
            }
            Stage::Landed(Task::Boot) if fails => {
                vm.at = None;
                self.retry(n);
            }
            Stage::Landed(Task::Resize | Task::ColdMigration) if !fails => {
                // The flavor changes only after the host has.
                vm.size = vm.at.as_ref().unwrap().size.clone();
                vm.stage = Stage::Revertible;
            }
            Stage::Reverting if vm.source.is_some() => vm.at = vm.source.take(),
            // Done, or in error on the destination.
            _ => vm.give_up(),
        }
        self.check_vm(n).map(|()| true)
    }

    /// The next alternate that Placement and the late check of the server group let through. No
    /// filter runs.
    fn retry(&mut self, n: usize) {
        let (Stage::Claimed(task) | Stage::Landed(task)) = self.vms[n].stage else { return };
        self.vms[n].claim = None;
        while let Some(stay) = self.vms[n].alternates.pop() {
            let crowded = self.vms[n]
                .most_to_a_host()
                .is_some_and(|most| self.members_on(n, stay.host) >= most);
            if !crowded && self.placement_accepts(&stay) {
                self.vms[n].claim = Some(Stay { retry: true, ..stay });
                self.vms[n].stage = Stage::Claimed(task);
                return self.note("retry");
            }
        }
        self.vms[n].give_up();
        self.note(if task == Task::Boot { "failed build" } else { "failed move" });
    }

    pub fn stays_on(&self, host: usize) -> impl Iterator<Item = &Stay> {
        self.live.iter().flat_map(|vm| self.vms[*vm].stays()).filter(move |s| s.host == host)
    }

    pub fn placement_accepts(&self, stay: &Stay) -> bool {
        let sizes: Vec<&Size> = self.stays_on(stay.host).chain([stay]).map(|s| &*s.size).collect();
        fits_placement(&sizes)
    }

    /// The other members of a VM's server group on a host.
    pub fn members_on(&self, n: usize, host: usize) -> u32 {
        let group = |vm: usize| (self.vms[vm].project, self.vms[vm].group);
        let others = self.live.iter().filter(|vm| **vm != n && group(**vm) == group(n));
        others.filter(|vm| self.vms[**vm].stays().any(|stay| stay.host == host)).count() as u32
    }

    /// A VM that is resized in place runs at one size or the other, so it counts at its newest.
    pub fn check_room(&self, host: usize) -> Verdict {
        let vms = self.live.iter().map(|vm| &self.vms[*vm]).filter(|vm| !vm.forced);
        let newest = vms.filter_map(|vm| {
            [&vm.claim, &vm.at, &vm.source].into_iter().flatten().find(|stay| stay.host == host)
        });
        let sizes: Vec<&Size> = newest.map(|stay| &*stay.size).collect();
        if fits_placement(&sizes) && fits_pools(&sizes) {
            return Ok(());
        }
        Err(format!("capacity: host {host} carries {sizes:?}"))
    }
}
