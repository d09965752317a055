//! Works a plan out on a copy of the fleet.
//!
//! Asking Nova about a million VMs would take hours. So the planner runs, Nova is asked about the
//! VMs that it chose, and it runs again with the answers until it chooses no others.

use anyhow::Result;
use berth_engine::fleet::Fleet;
use berth_engine::ids::{HostId, InstanceId};
use berth_engine::moves::{self, Constraints, Gain, Goal, Needs, Proposal};
use tokio::task::spawn_blocking;

use super::facts;
use crate::app::App;

const MOST_ROUNDS: usize = 6;

pub enum Aim {
    Drain(Vec<HostId>),
    Rebalance {
        goals: Vec<Goal>,
        budget: usize,
    },
    /// Only to see what would happen.
    Lose(Vec<HostId>),
}

struct Draft {
    aim: Aim,
    fleet: Fleet,
    constraints: Constraints,
    proposal: Proposal,
}

impl Aim {
    pub fn hosts(&self) -> &[HostId] {
        match self {
            Self::Drain(hosts) | Self::Lose(hosts) => hosts,
            Self::Rebalance { .. } => &[],
        }
    }
}

impl Draft {
    fn plan(mut self) -> Self {
        let (fleet, constraints) = (&mut self.fleet, &self.constraints);
        self.proposal = match &self.aim {
            Aim::Drain(hosts) => moves::drain(fleet, constraints, hosts),
            Aim::Lose(hosts) => moves::lose(fleet, constraints, hosts),
            Aim::Rebalance { goals, budget } => {
                moves::rebalance(fleet, constraints, goals, *budget)
            }
        };
        self
    }

    fn finish(mut self) -> (Proposal, Gain, Fleet) {
        let (moves, drained) = (&self.proposal.moves, self.aim.hosts());
        let gain = moves::gain(&mut self.fleet, &self.constraints, moves, drained);
        (self.proposal, gain, self.fleet)
    }
}

/// With `anywhere`, a VM that fits nowhere else may leave its zone and its aggregates.
pub async fn work_out(app: &App, aim: Aim, anywhere: bool) -> Result<(Proposal, Gain)> {
    let _turn = app.turn_to_replay().await?;
    let fleet: Fleet = app.store.apart(|store| store.read(Clone::clone)).await;
    let (proposal, gain, fleet) = work_out_on(app, fleet, aim, anywhere).await?;
    spawn_blocking(move || drop(fleet)).await?;
    Ok((proposal, gain))
}

/// The same on the caller's copy, which comes back as the moves would leave it.
pub async fn work_out_on(
    app: &App,
    fleet: Fleet,
    aim: Aim,
    anywhere: bool,
) -> Result<(Proposal, Gain, Fleet)> {
    let constraints = Constraints { may_cross_fences: anywhere, ..facts::of_hosts(app).await? };
    let residents =
        aim.hosts().iter().filter_map(|id| fleet.host(*id)).flat_map(|it| it.residents());
    let mut unknown: Vec<InstanceId> = residents.map(|vm| vm.instance).collect();
    let mut draft = Draft { aim, fleet, constraints, proposal: Proposal::default() };
    for round in 1..=MOST_ROUNDS {
        let learnt = facts::of_vms(app, unknown).await?;
        let changes_nothing = learnt.iter().all(|(_, needs)| *needs == Needs::default());
        draft.constraints.vms.extend(learnt);
        if round > 1 && changes_nothing {
            break;
        }
        draft.constraints.only_those = round == MOST_ROUNDS;
        draft = spawn_blocking(move || draft.plan()).await?;
        let moved = draft.proposal.moves.iter().map(|step| step.instance);
        unknown = moved.filter(|vm| !draft.constraints.vms.contains_key(vm)).collect();
    }
    Ok(spawn_blocking(move || draft.finish()).await?)
}
