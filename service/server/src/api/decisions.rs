//! `POST /v1/decisions`: asks the engine, and asks again while there is reason to expect better.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::Json;
use berth_engine::decide::{self, Call, Decision, Pause, Request};
use berth_engine::fleet::{Change, Fleet};
use berth_engine::hold::{HeldInstance, Hold};
use berth_engine::ids::{DecisionId, HostId};
use berth_engine::interference;
use serde::Serialize;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::Instrument;
use utoipa::ToSchema;

use super::State;
use super::error::{ApiError, Result};
use super::extract::Body;
use super::round::{Round, RoundBody};
use crate::app::App;
use crate::store::Txn;
use crate::store::decisions::{HoldEnd, NewDecision, Record, ShimMode};

/// How long the first of what may be a burst of boots waits for the others to show.
const PAUSE: Duration = Duration::from_millis(1500);
/// Keeps many waiting requests from deciding again at every single change.
const BREATH: Duration = Duration::from_millis(25);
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
    id: DecisionId,
    /// Best first. Empty is a refusal.
    hosts: Vec<RankedHost>,
    /// How many candidates were rejected, by reason.
    rejected: BTreeMap<&'static str, usize>,
}

/// Filters and ranks the candidates, holds room on the shortlist, and returns it.
#[utoipa::path(post, path = "/v1/decisions", request_body = RoundBody, responses((status = OK, body = Answer)))]
pub async fn decide(app: State, Body(body): Body<RoundBody>) -> Result<Json<Answer>> {
    let (started, mut round) = (Instant::now(), body.check(&app.store)?);
    if let Some(scope) = &round.scope {
        app.store.read(|fleet| scope.fill_in(&mut round.request, fleet));
    } else {
        app.cells.learn(&app.store, &round.request);
    }
    if app.store.policy().search.takes_turns() {
        // A round that replaces a withdrawn proposal has had its turn.
        let again = u64::from(round.withdraws.is_some());
        let step = u64::from(round.call.count.min(1)).saturating_sub(again);
        round.request.seed = app.turns.fetch_add(step, Ordering::Relaxed).saturating_sub(again);
    }
    let round = Arc::new(round);
    let note = async {
        if let Some(report) = &round.scheduler {
            app.schedulers.note(report).await;
        }
    };
    let span = tracing::info_span!("round", request_id = %round.call.request);
    let attempts = Attempts::new(&app, round.clone(), started).run().instrument(span.clone());
    let (answer, ()) = tokio::join!(attempts, note);
    let outcome = match &answer {
        Ok(_) if round.shim.mode == ShimMode::Shadow => "shadow",
        Ok(answer) if answer.hosts.is_empty() && round.scope.is_some() => "declined",
        Ok(answer) if answer.hosts.is_empty() && round.call.count > 0 => "refused",
        Ok(_) => "placed",
        Err(_) => "unavailable",
    };
    if let Ok(Answer { id, hosts, rejected }) = &answer {
        let (instance, hosts) = (round.request.instance, hosts.len());
        tracing::info!(parent: &span, decision = %id, %instance, hosts, ?rejected, "{outcome}");
    }
    app.metrics.decided(outcome, started.elapsed());
    answer.map(Json)
}

/// What one try came to. Only an answer is stored.
enum Outcome {
    Answer {
        answer: Answer,
        worth_a_pause: bool,
    },
    /// A rule names a Keystone domain, and some project's is not known.
    UnknownProjects,
    /// A VM may have been deleted, or a host added, since the last read.
    MayBeStale,
    Held,
}

#[derive(Clone)]
struct Attempt {
    round: Arc<Round>,
    call: Call,
    started: Instant,
    has_cloud: bool,
    may_refresh: bool,
    may_wait: bool,
}

struct Attempts<'a> {
    app: &'a App,
    next: Attempt,
    deadline: Instant,
}

impl<'a> Attempts<'a> {
    fn new(app: &'a App, round: Arc<Round>, started: Instant) -> Self {
        let longest = app.settings.decisions.hold_wait_s.0;
        let deadline = started + round.wait.map_or(longest, |wait| wait.min(longest));
        let (call, has_cloud) = (round.call.clone(), app.follower.is_some());
        let next =
            Attempt { round, call, started, has_cloud, may_refresh: has_cloud, may_wait: true };
        Self { app, next, deadline }
    }

    async fn run(mut self) -> Result<Answer> {
        if !self.app.is_synced() {
            return Err(ApiError::unavailable("Berth has not yet read the whole cloud"));
        }
        let mut waiting: Option<Waiting> = None;
        loop {
            self.next.may_wait = Instant::now() < self.deadline;
            self.next.call.waiting =
                self.app.waiting.load(Ordering::Relaxed) - u32::from(waiting.is_some());
            let attempt = self.next.clone();
            match (self.app.store.write(move |txn| attempt.run(txn)).await?, &self.app.follower) {
                (Outcome::Answer { answer, worth_a_pause }, _) => {
                    if !worth_a_pause || Instant::now() + PAUSE > self.deadline {
                        return Ok(answer);
                    }
                    sleep(PAUSE).await;
                    self.next.call.pause = Pause::Taken;
                }
                (Outcome::UnknownProjects, Some(follower)) => {
                    let project = self.next.round.request.belonging.project.clone();
                    follower.resolve_projects(Some(project)).await.map_err(ApiError::cloud)?;
                }
                (Outcome::MayBeStale, Some(follower)) => {
                    waiting.get_or_insert_with(|| Waiting::new(&self.app.waiting));
                    self.next.may_refresh = false;
                    tokio::select! {
                        _ = timeout_at(self.deadline, follower.refresh()) => {}
                        () = self.room_appears() => self.next.may_refresh = true,
                    }
                }
                _ => {
                    waiting.get_or_insert_with(|| Waiting::new(&self.app.waiting));
                    tokio::select! {
                        () = sleep_until(self.deadline) => {}
                        () = self.until(|decision| !decision.blocked_by_holds) => {}
                    }
                }
            }
        }
    }

    async fn room_appears(&self) {
        self.until(|decision| decision.unplaced == 0).await;
    }

    /// Watches memory, which costs the other replicas nothing.
    async fn until(&self, done: impl Fn(&Decision) -> bool) {
        let (store, Attempt { round, call, .. }) = (&self.app.store, &self.next);
        loop {
            sleep(BREATH).await;
            let stamp = store.stamp();
            if done(&store.read(|fleet| decide::decide(fleet, &round.request, call))) {
                return;
            }
            store.changed_since(stamp).await;
        }
    }
}

/// Counts a request among those that are waiting, for as long as it lives.
struct Waiting<'a>(&'a AtomicU32);

impl<'a> Waiting<'a> {
    fn new(count: &'a AtomicU32) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Attempt {
    fn run(self, txn: &mut Txn) -> Outcome {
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
