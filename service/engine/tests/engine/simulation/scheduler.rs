//! Nova's scheduler and the shim: N+1 rounds for a multi-create, over a network that loses things.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_engine::decide::{Call, Decision, GroupTerms, HostFacts, Pause, Request, decide};
use berth_engine::fleet::Change;
use berth_engine::hold::Operation;
use berth_engine::ids::{CellId, DecisionId, HostId, InstanceId, RequestId, ServerGroupId};
use berth_engine::instance::Belonging;
use berth_engine::size::Size;

use super::World;
use super::nova::{GROUPS, Stage, Stay, Task, cell_of};
use crate::cloud::{host_id, id, number};
use crate::random::project;

pub struct Job {
    request: RequestId,
    task: Task,
    vms: Vec<usize>,
    size: Arc<Size>,
    spares: u32,
    candidates: Vec<HostId>,
    /// Instances claimed so far.
    round: usize,
    placed: BTreeMap<HostId, u32>,
    /// An answer that Nova has yet to act on.
    answer: Option<Vec<Stay>>,
    pause: Pause,
    /// How many more times Berth may wait for holds to end.
    patience: usize,
}

#[derive(Clone)]
pub struct Message {
    pub vm: usize,
    pub request: Request,
    pub call: Call,
}

impl World<'_> {
    pub fn start_job(&mut self, task: Task, vms: Vec<usize>, size: Arc<Size>) {
        let source = self.vms.get(vms[0]).and_then(|vm| Some(vm.at.as_ref()?.host));
        let offered = (0..self.hosts).filter(|host| match source {
            // A resize may stay on its host if the flavor is another.
            Some(source) if source == *host => {
                task == Task::Resize && size != self.vms[vms[0]].size
            }
            _ => !self.dice.one_in(8),
        });
        let candidates = offered.map(host_id).collect();
        let retries = matches!(task, Task::Boot | Task::Resize | Task::ColdMigration);
        self.serial += 1;
        self.jobs.push(Job {
            request: id(&format!("req-{}", self.serial)),
            task,
            vms,
            size,
            spares: if retries { self.dice.pick(&[0, 2, 2, 2, 4]) } else { 0 },
            candidates,
            round: 0,
            placed: BTreeMap::new(),
            answer: None,
            pause: self.dice.pick(&[Pause::Possible, Pause::Impossible]),
            patience: self.dice.below(6),
        });
    }

    /// Takes one request one step further.
    pub fn schedule(&mut self) -> Result<bool, String> {
        if self.jobs.is_empty() {
            return Ok(false);
        }
        let mut job = self.jobs.swap_remove(self.dice.below(self.jobs.len()));
        let vms = job.vms.clone();
        let goes_on = match job.answer.take() {
            Some(answer) => self.claim(&mut job, answer),
            None => self.ask(&mut job).map(|()| true)?,
        };
        self.jobs.extend(goes_on.then_some(job));
        vms.into_iter().try_for_each(|vm| self.check_vm(vm)).map(|()| true)
    }

    fn message(&mut self, job: &Job) -> Message {
        let n = job.vms[job.round.min(job.vms.len() - 1)];
        let vm = &self.vms[n];
        let group = vm.group.map(|g| ServerGroupId::numbered((vm.project * 10 + g) as u64));
        let belonging = Belonging { group, ..project(vm.project).into() };
        let instance = InstanceId::numbered(n as u64);
        let mut request = Request::new(instance, belonging, job.size.clone(), self.now);
        request.group = vm.group.map(|group| {
            let (policy, max_per_host) = GROUPS[group];
            // Nova's list may miss members, so the model gives none.
            GroupTerms { policy, max_per_host, members: Vec::new() }
        });
        let facts = |host: &HostId| {
            let cell = Some(CellId::numbered(cell_of(number(*host)) as u64));
            (*host, HostFacts { cell, ..HostFacts::default() })
        };
        request.facts = Some(job.candidates.iter().map(facts).collect());
        request.candidates = Some(job.candidates.clone());
        self.serial += 1;
        request.seed = self.serial;
        let call = Call {
            operation: if job.task == Task::Boot { Operation::Boot } else { Operation::Move },
            count: (job.vms.len() - job.round) as u32,
            placed: (job.round > 0).then(|| job.placed.clone()),
            spares: job.spares,
            pause: job.pause,
            ..Call::new(DecisionId::numbered(self.serial), job.request.clone())
        };
        Message { vm: n, request, call }
    }

    fn decide(&mut self, message: &Message) -> Result<Decision, String> {
        let (replica, Message { request, call, .. }) = (self.dice.below(2), message);
        let decision = decide(self.service.caught_up(replica), request, call);
        if self.dice.one_in(8) {
            let other = decide(self.service.caught_up(1 - replica), request, call);
            if other != decision {
                return Err(format!("replicas disagree: {decision:?} and {other:?}"));
            }
        }
        self.note("decision");
        self.check_decision(message, &decision).map(|()| decision)
    }

    fn store(&mut self, decision: Decision) {
        let hold = decision.hold.map(Change::from);
        self.service.commit(hold.into_iter().chain(decision.lessons).collect());
    }

    fn ask(&mut self, job: &mut Job) -> Result<(), String> {
        let message = self.message(job);
        if self.dice.one_in(25) {
            self.late.push(message);
            return Ok(());
        }
        let decision = self.decide(&message)?;
        if decision.blocked_by_holds && job.patience > 0 {
            job.patience -= 1;
            self.note("wait");
        } else if decision.worth_a_pause {
            job.pause = Pause::Taken;
            self.note("pause");
        } else if self.dice.one_in(15) {
            self.store(decision);
            self.note("lost answer");
        } else {
            let (size, edition) = (&job.size, self.law.edition);
            let stay = |host| Stay { host, size: size.clone(), edition, retry: false };
            let answer: Vec<Stay> =
                crate::cloud::shortlist(&decision).into_iter().map(stay).collect();
            let told = if job.round < job.vms.len() { &[message.vm][..] } else { &job.vms };
            for vm in told.iter().filter(|vm| self.live.contains(vm)) {
                self.vms[*vm].alternates.clone_from(&answer);
            }
            job.answer = Some(answer);
            self.store(decision);
        }
        Ok(())
    }

    pub fn deliver_late_call(&mut self) -> Result<bool, String> {
        if self.late.is_empty() {
            return Ok(false);
        }
        let message = self.late.swap_remove(self.dice.below(self.late.len()));
        let decision = self.decide(&message)?;
        self.store(decision);
        self.note("late call");
        Ok(true)
    }

    /// Acts on an answer, and says whether another round follows.
    fn claim(&mut self, job: &mut Job, mut answer: Vec<Stay>) -> bool {
        let live: Vec<usize> = job.vms.iter().copied().filter(|n| self.live.contains(n)).collect();
        if let Some(&n) = job.vms.get(job.round) {
            // Placement over-allocates when claims race, so it is no backstop here. Only against
            // retries, which Berth does not see, does the model let it refuse.
            answer.retain(|stay| {
                !self.stays_on(stay.host).any(|other| other.retry) || self.placement_accepts(stay)
            });
            if answer.is_empty() {
                live.iter().for_each(|vm| self.vms[*vm].give_up());
                self.note("refusal");
                return false;
            }
            let winner = if self.dice.one_in(3) { self.dice.below(answer.len()) } else { 0 };
            let winner = answer.remove(winner);
            self.vms[n].alternates.clear();
            if job.task == Task::LiveMigration && self.dice.one_in(3) {
                // A failed pre-check brings another call in the same request.
                job.candidates.retain(|host| number(*host) != winner.host);
                return true;
            }
            *job.placed.entry(host_id(winner.host)).or_default() += 1;
            self.vms[n].claim = live.contains(&n).then_some(winner);
            job.round += 1;
            if job.round < job.vms.len() || (job.vms.len() > 1 && job.spares > 0) {
                return true;
            }
        }
        answer.retain(|stay| !job.placed.contains_key(&host_id(stay.host)));
        for n in live {
            let vm = &mut self.vms[n];
            let cell = vm.claim.as_ref().map(|claim| cell_of(claim.host));
            let near = answer.iter().filter(|stay| Some(cell_of(stay.host)) == cell);
            vm.alternates = near.take(job.spares as usize).cloned().collect();
            vm.stage = Stage::Claimed(job.task);
        }
        false
    }
}
