//! Plans that move VMs: proposed on a copy of the fleet, stored, and run once they are approved.

pub mod cells;
pub mod executor;
mod facts;
pub mod metrics;
pub mod propose;
pub mod table;

use berth_engine::ids::{HostId, InstanceId};
use berth_engine::moves::{Blocked, Gain, Move};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PlanKind {
    Drain,
    Rebalance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PlanState {
    Proposed,
    Running,
    Done,
    Failed,
    Cancelled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    #[default]
    Pending,
    Running,
    Done,
    /// The VM had gone by itself.
    Skipped,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Step {
    #[serde(flatten)]
    pub step: Move,
    pub state: StepState,
    pub started_at: Option<DateTime<Utc>>,
    pub ended_at: Option<DateTime<Utc>>,
    /// Why it failed, or was skipped.
    pub note: Option<String>,
    /// How often Nova has been asked.
    pub attempts: u32,
    /// Whether Nova is known to have taken the latest request.
    pub accepted: bool,
    /// The VM's latest migration before this one.
    pub follows: Option<Uuid>,
}

impl From<Move> for Step {
    fn from(step: Move) -> Self {
        let (state, started_at, ended_at, note, attempts, accepted, follows) = Default::default();
        Self { step, state, started_at, ended_at, note, attempts, accepted, follows }
    }
}

/// A VM that ought to move, and cannot.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct BlockedVm {
    pub instance: InstanceId,
    pub host: HostId,
    pub reason: String,
    pub message: String,
}

impl From<Blocked> for BlockedVm {
    fn from(Blocked { instance, host, obstacle }: Blocked) -> Self {
        Self { instance, host, reason: obstacle.reason().into(), message: obstacle.to_string() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PlanEvent {
    pub at: DateTime<Utc>,
    pub by: String,
}

impl PlanEvent {
    pub fn now(by: &str) -> Self {
        Self { at: Utc::now(), by: by.into() }
    }
}

/// All of a plan but its lists.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PlanSummary {
    pub id: Uuid,
    pub kind: PlanKind,
    pub state: PlanState,
    /// The hosts to empty.
    pub drain: Vec<HostId>,
    /// Whether their compute services have been disabled.
    pub disabled: bool,
    pub proposed: PlanEvent,
    pub approved: Option<PlanEvent>,
    pub cancelled: Option<PlanEvent>,
    pub changed_at: DateTime<Utc>,
    /// How many moves may be under way together.
    pub at_once: u32,
    pub moves_planned: usize,
    pub moves_done: usize,
    pub vms_blocked: usize,
    /// As it was foreseen.
    pub gain: Gain,
    /// Why it stopped.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = MovePlan)]
pub struct Plan {
    #[serde(flatten)]
    pub summary: PlanSummary,
    /// In order.
    pub moves: Vec<Step>,
    pub blocked: Vec<BlockedVm>,
}

impl Plan {
    fn in_state(&self, state: StepState) -> impl Iterator<Item = (usize, &Step)> {
        self.moves.iter().enumerate().filter(move |(_, step)| step.state == state)
    }

    fn is_running(&self) -> bool {
        self.summary.state == PlanState::Running
    }

    /// No further move starts. Those under way are still followed to their end.
    fn fail(&mut self, why: String) {
        if self.is_running() {
            tracing::warn!(plan = %self.summary.id, "the plan has stopped: {why}");
            (self.summary.state, self.summary.error) = (PlanState::Failed, Some(why));
        }
    }

    fn end_step(&mut self, n: usize, state: StepState, note: Option<String>) {
        let step = &mut self.moves[n];
        (step.state, step.ended_at, step.note) = (state, Some(Utc::now()), note.clone());
        if state == StepState::Failed {
            let instance = step.step.instance;
            self.fail(format!("move {} of {instance}: {}", n + 1, note.unwrap_or_default()));
        }
    }
}
