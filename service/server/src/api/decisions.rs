//! `POST /v1/decisions`: asks the engine, and asks again while there is reason to expect better.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::Json;
use berth_engine::decide::{self, Decision, Pause};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::Instrument;

use super::State;
use super::admission::Lane;
use super::attempt::{Answer, Attempt, Outcome};
use super::error::{ApiError, Result};
use super::extract::Body;
use super::round::{Round, RoundBody};
use crate::app::App;
use crate::store::decisions::ShimMode;
use crate::store::{Store, Unavailable};

/// A round that has so many ahead of it is refused if they take this long. Otherwise, where each is
/// slow, every caller would have given up just before its turn.
const LONG_QUEUE: (usize, Duration) = (64, Duration::from_secs(2));
/// How long the first of what may be a burst of boots waits for the others to show.
const PAUSE: Duration = Duration::from_millis(1500);
/// Keeps many waiting requests from deciding again at every single change.
const BREATH: Duration = Duration::from_millis(25);

/// Filters and ranks the candidates, holds room on the shortlist, and returns it.
#[utoipa::path(post, path = "/v1/decisions", request_body = RoundBody, responses((status = OK, body = Answer)))]
pub async fn decide(app: State, Body(body): Body<RoundBody>) -> Result<Json<Answer>> {
    let (started, mut round) = (Instant::now(), body.check(&app.store)?);
    app.cells.learn(&app.store, &round.request);
    if round.scope.is_some() {
        let fill_in = move |store: &Store| {
            let Round { scope, request, .. } = &mut round;
            scope.iter().for_each(|scope| store.read(|fleet| scope.fill_in(request, fleet)));
            round
        };
        round = app.store.apart(fill_in).await;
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
        let next = Attempt {
            round,
            call,
            started,
            has_cloud,
            may_refresh: has_cloud,
            may_wait: true,
            gives_up_at: None,
        };
        Self { app, next, deadline }
    }

    async fn run(mut self) -> Result<Answer> {
        self.app.require_synced()?;
        let mut waiting: Option<Waiting> = None;
        loop {
            self.next.may_wait = Instant::now() < self.deadline;
            self.next.call.waiting =
                self.app.waiting.load(Ordering::Relaxed) - u32::from(waiting.is_some());
            let is_long = self.app.store.backlog() >= LONG_QUEUE.0;
            self.next.gives_up_at = is_long.then(|| Instant::now() + LONG_QUEUE.1);
            let attempt = self.next.clone();
            match (self.app.store.write(move |txn| attempt.run(txn)).await?, &self.app.follower) {
                (Outcome::Answer { answer, worth_a_pause }, _) => {
                    if !worth_a_pause || Instant::now() + PAUSE > self.deadline {
                        return Ok(answer);
                    }
                    sleep(PAUSE).await;
                    self.next.call.pause = Pause::Taken;
                }
                (Outcome::Overdue, _) => {
                    self.app.metrics.shed(Lane::Decisions);
                    return Err(Unavailable::Overloaded.into());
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
            let turn = self.app.probing.lock().await;
            let (stamp, round, call) = (store.stamp(), round.clone(), call.clone());
            let probe = move |store: &Store| {
                store.read(|fleet| decide::decide(fleet, &round.request, &call))
            };
            let decision = store.apart(probe).await;
            drop(turn);
            if done(&decision) {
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
