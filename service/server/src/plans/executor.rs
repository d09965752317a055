//! Runs approved plans through Nova, on the leader.
//!
//! It keeps nothing in memory. A move is stored as running before Nova is asked, and its end is
//! read from Nova, so any replica can take over at any point.

use anyhow::{Context, Result};
use berth_engine::evidence::Phase;
use berth_engine::moves::{self, Constraints, Move, Obstacle, Purpose, Stay};
use chrono::{TimeDelta, Utc};

use super::{Plan, PlanState, Step, StepState, facts, table};
use crate::app::App;
use crate::clock;
use crate::cloud::actions::Refusal;
use crate::follow::Follower;

pub const TICK: std::time::Duration = std::time::Duration::from_millis(500);
/// How long a request that got no answer has to show in Nova, before it is made again.
const UNANSWERED: TimeDelta = TimeDelta::seconds(15);
const MOST_ATTEMPTS: u32 = 3;
/// How long a move waits for a busy VM, for other requests' holds, or for the cloud to answer.
const PATIENCE: TimeDelta = TimeDelta::minutes(5);

pub async fn tick(app: &App) -> Result<()> {
    let Some(follower) = app.follower.as_ref().filter(|_| app.is_synced()) else { return Ok(()) };
    let mut outcome = Ok(());
    for plan in table::busy(app.store.pool()).await? {
        outcome = outcome.and(Run { app, follower, plan }.advance().await);
    }
    outcome
}

struct Run<'a> {
    app: &'a App,
    follower: &'a std::sync::Arc<Follower>,
    plan: Plan,
}

type End = (StepState, Option<String>);

impl Run<'_> {
    /// Edits the stored plan if `is_due` still holds there, and says whether it did. An operator or
    /// another leader may have come first.
    async fn edit(
        &mut self,
        is_due: impl FnOnce(&Plan) -> bool + Send,
        edit: impl FnOnce(&mut Plan) + Send,
    ) -> Result<bool> {
        let edit = |plan: &mut Plan| match is_due(plan) {
            true => {
                edit(plan);
                Ok(())
            }
            false => Err(Box::new(plan.clone())),
        };
        let stored = table::update(self.app.store.pool(), self.plan.summary.id, edit).await?;
        let stored = stored.context("the plan has been deleted")?;
        let edited = stored.is_ok();
        self.plan = stored.unwrap_or_else(|unchanged| *unchanged);
        Ok(edited)
    }

    async fn edit_step(&mut self, n: usize, edit: impl FnOnce(&mut Plan) + Send) -> Result<bool> {
        let Step { state, attempts, .. } = self.plan.moves[n];
        let is_due = |plan: &Plan| {
            (plan.moves[n].state, plan.moves[n].attempts) == (state, attempts)
                && (state == StepState::Running || plan.is_running())
        };
        self.edit(is_due, edit).await
    }

    async fn end(&mut self, n: usize, (state, note): End) -> Result<()> {
        let (plan, instance) = (self.plan.summary.id, self.plan.moves[n].step.instance);
        tracing::info!(%plan, %instance, note, "a move is now {state:?}");
        self.edit_step(n, |plan| plan.end_step(n, state, note)).await.map(drop)
    }

    fn under_way(&self) -> Vec<usize> {
        self.plan.in_state(StepState::Running).map(|(n, _)| n).collect()
    }

    async fn advance(mut self) -> Result<()> {
        for n in self.under_way() {
            if let Some(end) = self.outcome(&self.plan.moves[n]).await? {
                self.end(n, end).await?;
            }
        }
        if self.plan.is_running()
            && !self.plan.summary.disabled
            && !self.plan.summary.drain.is_empty()
        {
            self.disable_hosts().await?;
        }
        while self.plan.is_running() && self.under_way().len() < self.plan.summary.at_once as usize
        {
            let Some((n, _)) = self.plan.in_state(StepState::Pending).next() else { break };
            if !self.start(n).await? {
                return Ok(());
            }
        }
        let is_over = |plan: &Plan| {
            let is_over = |it: &Step| [StepState::Done, StepState::Skipped].contains(&it.state);
            plan.is_running() && plan.moves.iter().all(is_over)
        };
        if is_over(&self.plan) {
            self.edit(is_over, |plan| plan.summary.state = PlanState::Done).await?;
        }
        Ok(())
    }

    /// Otherwise boots would fill them as they empty. It also opens the reserve to their VMs.
    async fn disable_hosts(&mut self) -> Result<()> {
        let names: Vec<_> = self.app.store.read(|fleet| {
            let hosts = self.plan.summary.drain.iter().filter_map(|id| fleet.host(*id));
            hosts.map(|state| state.host.service.to_string()).collect()
        });
        let (cloud, reason) =
            (&self.follower.cloud, format!("Berth's plan {}", self.plan.summary.id));
        let (services, _) = cloud.services().await?;
        for service in &services {
            if !names.contains(&service.host) || service.is_disabled() {
                continue;
            }
            let id = service.id.as_deref().context("a host to drain is in a cell that is down")?;
            if let Err(Refusal(why)) = cloud.disable_service(id, &reason).await? {
                let why = format!("cannot disable {}: {why}", service.host);
                return self.edit(Plan::is_running, |plan| plan.fail(why)).await.map(drop);
            }
        }
        self.follower.refresh().await;
        self.edit(Plan::is_running, |plan| plan.summary.disabled = true).await.map(drop)
    }

    async fn recheck(&self, step: &Move) -> Result<Result<(), Obstacle>> {
        let vms = facts::of_vms(self.app, vec![step.instance]).await?.into_iter().collect();
        let constraints = Constraints { vms, ..Constraints::at(clock::now()) };
        Ok(self.app.store.read_latest(|fleet| moves::check(fleet, &constraints, step)).await?)
    }

    /// False if this move, and so all after it, must wait.
    async fn start(&mut self, n: usize) -> Result<bool> {
        let (step, others) = (self.plan.moves[n].step, self.under_way());
        // The room that it needs may be what another move is still freeing.
        let frees_it = |other: &usize| self.plan.moves[*other].step.from == step.to;
        if others.iter().any(frees_it) {
            return Ok(false);
        }
        let is_patient = Utc::now() - self.plan.summary.changed_at < PATIENCE;
        if self.follower.is_failing() {
            if !is_patient {
                let why = "Berth cannot read the whole cloud, so it cannot check moves".to_owned();
                self.edit(Plan::is_running, |plan| plan.fail(why)).await?;
            }
            return Ok(false);
        }
        let mut verdict = self.recheck(&step).await?;
        if let Err(obstacle) = &verdict {
            let is_gone = *obstacle == Obstacle::Stays(Stay::Gone);
            if !is_gone && (!others.is_empty() || (obstacle.may_pass() && is_patient)) {
                return Ok(false);
            }
            self.follower.read_changes().await?;
            verdict = self.recheck(&step).await?;
        }
        let end = match verdict {
            Ok(()) => self.ask_nova(n, step).await?,
            Err(why @ Obstacle::Stays(Stay::Gone)) => {
                Some((StepState::Skipped, Some(why.to_string())))
            }
            Err(why) => Some((StepState::Failed, Some(format!("it can no longer be made: {why}")))),
        };
        if let Some(end) = end {
            self.end(n, end).await?;
        }
        Ok(true)
    }

    async fn ask_nova(&mut self, n: usize, step: Move) -> Result<Option<End>> {
        let follower = self.follower;
        let service = |id| self.app.store.read(|fleet| Some(fleet.host(id)?.host.service.clone()));
        let (from, to) = service(step.from).zip(service(step.to)).context("a host has gone")?;
        let (cloud, is_evacuation) = (&follower.cloud, step.purpose == Purpose::Evacuate);
        if is_evacuation {
            // A host that is only cut off still runs its VMs, and two copies would share their disks.
            let (services, _) = cloud.services().await?;
            if !services.iter().any(|it| it.host == from.as_str() && it.forced_down) {
                let why =
                    format!("{from} is not forced down; fence it, force it down and apply again");
                return Ok(Some((StepState::Failed, Some(why))));
            }
        }
        let follows = cloud.latest_migration(step.instance).await?.and_then(|latest| latest.uuid);
        let begin = |plan: &mut Plan| {
            let (attempts, started_at) = (plan.moves[n].attempts + 1, Some(Utc::now()));
            let state = StepState::Running;
            plan.moves[n] = Step { state, attempts, started_at, follows, ..step.into() };
        };
        if !self.edit_step(n, begin).await? {
            return Ok(None);
        }
        let answer = match is_evacuation {
            true => cloud.evacuate(step.instance, &to).await?,
            false => cloud.live_migrate(step.instance, &to).await?,
        };
        if let Err(Refusal(why)) = answer {
            return Ok(Some((StepState::Failed, Some(why))));
        }
        self.edit_step(n, |plan| plan.moves[n].accepted = true).await?;
        Ok(None)
    }

    /// `None` while the move is under way.
    async fn outcome(&self, running: &Step) -> Result<Option<End>> {
        let (cloud, Move { instance, from, to, .. }) = (&self.follower.cloud, running.step);
        // The migration first, so that one that has ended shows in the server.
        let latest = cloud.latest_migration(instance).await?;
        let ours = latest.filter(|migration| migration.uuid != running.follows);
        let Some(server) = cloud.server(instance).await?.filter(|it| !it.is_deleted()) else {
            return Ok(Some((StepState::Skipped, Some("the VM was deleted".into()))));
        };
        let is_at_rest = server.phase() == Some(Phase::Settled);
        if !is_at_rest || ours.as_ref().is_some_and(|migration| !migration.has_ended()) {
            return Ok(None);
        }
        let node = server.node.clone().flatten().unwrap_or_default();
        let (is_on, is_followed) = self.app.store.read(|fleet| {
            let is_on = |id| fleet.host(id).is_some_and(|state| state.host.name.as_str() == node);
            let places = fleet.instance(instance).map_or(&[][..], |vm| &vm.places);
            let is_held = fleet.holds_of_instance(instance).next().is_some();
            ([from, to].map(is_on), !is_held && places.iter().all(|place| place.host == to))
        });
        let has_waited = running.started_at.is_none_or(|at| Utc::now() - at > UNANSWERED);
        let failed = |why: String| Some((StepState::Failed, Some(why)));
        Ok(match (ours, is_on) {
            // The next move's check must see this one.
            (_, [_, true]) if server.status != "ERROR" => {
                is_followed.then_some((StepState::Done, None))
            }
            (Some(migration), _) => failed(format!(
                "Nova's migration ended as `{}`, and the VM is {} on {node}; see `openstack server \
                 event list {instance}`",
                migration.status, server.status
            )),
            (None, _) if !has_waited => None,
            (None, [true, _]) if !running.accepted && running.attempts < MOST_ATTEMPTS => {
                Some((StepState::Pending, None))
            }
            (None, _) => failed(format!("Nova shows no migration, and the VM is on {node}")),
        })
    }
}
