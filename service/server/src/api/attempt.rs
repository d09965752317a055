//! One try at a scheduling round, on the writer's turn: decides, holds and records.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_engine::decide::{self, Call, Decision, Request};
use berth_engine::fleet::{Change, Fleet};
use berth_engine::hold::{HeldInstance, Hold};
use berth_engine::ids::{DecisionId, HostId};
use berth_engine::interference;
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::round::Round;
use crate::store::Txn;
use crate::store::decisions::{HoldEnd, NewDecision, Record, ShimMode};

/// Nova's default `max_placement_results`.
const USUAL_CANDIDATE_LIMIT: usize = 1000;
const ASKED_FIRST: &str = "Berth was asked first, and found the candidates itself.";

#[derive(Serialize, ToSchema)]
pub struct RankedHost {
    uuid: HostId,
    score: f64,
    /// The count that Berth went by, if there were any.
    #[serde(skip_serializing_if = "Option::is_none")]
    failed_builds: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub struct Answer {
    pub id: DecisionId,
    /// Best first. Empty is a refusal.
    pub hosts: Vec<RankedHost>,
    /// How many candidates were rejected, by reason.
    pub rejected: BTreeMap<&'static str, usize>,
}

/// What one try came to. Only an answer is stored.
pub enum Outcome {
    Answer {
        answer: Answer,
        worth_a_pause: bool,
    },
    /// A rule names a Keystone domain, and some project's is not known.
    UnknownProjects,
    /// A VM may have been deleted, or a host added, since the last read.
    MayBeStale,
    Held,
    /// Its turn came too late to be worth taking.
    Overdue,
}

#[derive(Clone)]
pub struct Attempt {
    pub round: Arc<Round>,
    pub call: Call,
    pub started: Instant,
    pub has_cloud: bool,
    pub may_refresh: bool,
    pub may_wait: bool,
    /// Set if it joined a long queue.
    pub gives_up_at: Option<Instant>,
}

impl Attempt {
    pub fn run(self, txn: &mut Txn) -> Outcome {
        if self.gives_up_at.is_some_and(|at| Instant::now() > at) {
            return Outcome::Overdue;
        }
        self.withdraw(txn);
        let (fleet, request) = (txn.fleet(), &self.round.request);
        if self.has_cloud
            && fleet.has_domain_rules()
            && (fleet.project(&request.belonging.project).is_none()
                || !fleet.unresolved_projects().is_empty())
        {
            return Outcome::UnknownProjects;
        }
        let mut decision = decide::decide(fleet, request, &self.call);
        if self.round.scope.is_some() {
            // Nova has told nothing new, and will ask again if it has to.
            decision.lessons.clear();
            if decision.unplaced > 0 {
                let (hosts, rejected) = Default::default();
                let answer = Answer { id: self.call.id, hosts, rejected };
                return Outcome::Answer { answer, worth_a_pause: false };
            }
        }
        if decision.unplaced > 0 && self.may_wait {
            if self.may_refresh {
                return Outcome::MayBeStale;
            } else if decision.blocked_by_holds {
                return Outcome::Held;
            }
        }
        let hold = match self.round.shim.mode {
            ShimMode::Enforce => decision.hold.take(),
            ShimMode::Shadow => self.has_cloud.then(|| self.watch()),
        };
        let (lessons, worth_a_pause) =
            (std::mem::take(&mut decision.lessons), decision.worth_a_pause);
        let stored = self.to_store(fleet, decision, hold.as_ref().map(|hold| hold.id));
        let answer = Answer::new(&stored.record, request);
        txn.record_decision(stored);
        txn.apply(lessons.into_iter().chain(hold.map(Change::from)));
        Outcome::Answer { answer, worth_a_pause }
    }

    /// The hold that replaces it gets a new id, so a late repeat of this call ends nothing.
    fn withdraw(&self, txn: &mut Txn) {
        let hold = self.round.withdraws.and_then(|id| txn.fleet().hold(id));
        if let Some(id) = hold.filter(|hold| hold.request == self.call.request).map(|hold| hold.id)
        {
            let released_by = Some("nova-scheduler, which ruled out one of its hosts".into());
            let end = HoldEnd { at: self.round.request.now, released_by, landings: [].into() };
            txn.record_hold_end(id, end);
            txn.apply([Change::Hold(id, None)]);
        }
    }

    /// A hold on no host, whose end records where Nova put the VM.
    fn watch(&self) -> Hold {
        let request = &self.round.request;
        Hold {
            id: self.call.id,
            request: self.call.request.clone(),
            operation: self.call.operation,
            belonging: request.belonging.clone(),
            size: request.size.clone(),
            instances: vec![HeldInstance {
                uuid: request.instance,
                first_choice: HostId::numbered(0),
            }],
            slots: Vec::new(),
            opened_at: request.now,
        }
    }

    fn to_store(&self, fleet: &Fleet, decision: Decision, hold: Option<DecisionId>) -> NewDecision {
        let (request, call) = (&self.round.request, &self.call);
        let offer = match self.round.scope {
            Some(_) => Some(ASKED_FIRST.into()),
            None => cut_short(fleet, &self.round),
        };
        let chosen = decision.shortlist.first().map(|choice| choice.host);
        let climate = interference::notes(fleet, request, chosen, &decision.outranked);
        let mut record = Record {
            id: call.id,
            request: call.request.clone(),
            instance: request.instance,
            hold,
            belonging: request.belonging.clone(),
            size: request.size.clone(),
            flavor: request.flavor.clone(),
            image: request.image.clone(),
            group_terms: request.group.as_ref().map(|terms| (terms.policy, terms.max_per_host)),
            operation: call.operation,
            count: call.count,
            unplaced: decision.unplaced,
            shim: self.round.shim,
            made_at: request.now,
            waited_ms: self.started.elapsed().as_millis() as u64,
            policy_version: fleet.policy_version(),
            search: fleet.policy().search,
            seed: request.seed,
            steered: decision.steered,
            shortlist: decision.shortlist.into_iter().map(Into::into).collect(),
            outranked: decision.outranked.len(),
            rejections: decision
                .rejected
                .iter()
                .map(|(why, hosts)| (why.clone(), hosts.len()))
                .collect(),
            notes: offer.into_iter().chain(self.round.notes.clone()).collect(),
        };
        record.notes.extend(climate);
        let mut hosts = decision.outranked;
        hosts.extend(decision.rejected.into_values().flatten());
        NewDecision { record, hosts }
    }
}

/// Placement stops at Nova's limit, and returns the same hosts every time.
fn cut_short(fleet: &Fleet, round: &Round) -> Option<String> {
    let limit = round.candidate_limit.unwrap_or(USUAL_CANDIDATE_LIMIT);
    let offered = round.request.candidates.as_ref().map_or(0, Vec::len);
    let (seen, hosts) = (round.candidates_seen.unwrap_or(offered), fleet.hosts().len());
    // Nova's own filters take a few out before Berth can count them.
    let least = if round.candidates_seen.is_some() { limit } else { limit - limit / 10 };
    ((least..=limit).contains(&seen) && hosts > limit).then(|| {
        format!(
            "Nova's candidate list looks cut short: it had {seen} of {hosts} hosts, and its limit \
             is {limit}. Raise `[scheduler] max_placement_results`."
        )
    })
}

impl Answer {
    fn new(record: &Record, request: &Request) -> Self {
        let failed = |host| Some(request.facts.as_ref()?.get(host)?.failed_builds);
        let hosts = record.shortlist.iter().map(|host| RankedHost {
            uuid: host.uuid,
            score: host.score,
            failed_builds: failed(&host.uuid).filter(|count| *count > 0),
        });
        Self { id: record.id, hosts: hosts.collect(), rejected: record.rejected() }
    }
}
