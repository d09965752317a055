//! Replays a trace's arrivals and departures on the service's own engine, to learn how many
//! hosts a strategy needs.

pub mod daily;
mod demand;
pub mod heuristics;
mod layout;
pub(crate) mod nova;
mod replay;
pub mod report;
mod sizing;
pub mod slackvm;
mod strategy;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use berth_engine::Invalid;
use berth_engine::ids::ProjectId;
use berth_engine::isolation::{Hierarchy, Rule};
use berth_engine::policy::Policy;
use serde::Serialize;

pub use self::demand::{Demand, assign_levels};
pub use self::layout::{HostShape, Layout, Racking};
pub use self::replay::{MOMENTS, Replay};
pub use self::strategy::{Ranking, Strategy};

/// The largest fleet that is simulated.
pub const MOST_HOSTS: usize = 200_000;

/// The cloud that a trace is replayed on.
#[derive(Clone, Debug)]
pub struct Cloud {
    layout: Layout,
    policy: Policy,
    rules: BTreeMap<ProjectId, Vec<Rule>>,
    seed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` still refuses VMs on {MOST_HOSTS} hosts, which is the most that can be simulated")]
pub struct TooLarge(Strategy);

/// Hears of the work as it goes. The number of replays is not known beforehand.
pub trait Watch: Sync {
    fn begin(&self, _strategy: Strategy, _hosts: usize, _vms: usize) {}
    fn advance(&self, _vms: usize) {}
}

impl Watch for () {}

/// How one strategy did.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub strategy: Strategy,
    pub hosts: usize,
    /// With a cluster for each level, the sum of their bounds.
    pub lower_bound: usize,
    pub placed: usize,
    pub refused: usize,
    /// Over time, as are the stranded shares.
    pub mean_non_empty_hosts: f64,
    /// The share of the non-empty hosts' cores that no VM has.
    pub stranded_cpu: f64,
    pub stranded_ram: f64,
    #[serde(skip)]
    pub replay: Replay,
}

impl Cloud {
    pub fn new(
        layout: Layout,
        mut policy: Policy,
        rules: BTreeMap<ProjectId, Vec<Rule>>,
        seed: u64,
    ) -> Result<Self, Invalid> {
        policy.validate()?;
        let racked: Hierarchy = layout.racking.hierarchy();
        // A rule at a level that no host has would refuse its project everywhere.
        for (project, rules) in &rules {
            for (at, rule) in rules.iter().enumerate() {
                rule.validate(&racked, &format!("{project}.rules[{at}]"))?;
            }
        }
        for (at, reserve) in policy.reserves.iter().enumerate() {
            let is_plain = reserve.zone.is_none() && reserve.aggregate.is_none();
            let is_racked = reserve.one.iter().all(|level| racked.above_host().contains(level));
            let message = "simulated hosts have only the hierarchy's levels, and no named scopes";
            Invalid::unless(is_plain && is_racked, format_args!("reserves[{at}]"), message)?;
        }
        let mut levels = policy.levels().iter();
        if !racked.levels().iter().all(|wanted| levels.any(|level| level == wanted)) {
            policy.hierarchy = racked;
        }
        Ok(Self { layout, policy, rules, seed })
    }

    /// Identical hosts with no racks, under the default policy.
    pub fn plain(shape: HostShape) -> Self {
        let layout = Layout::new(&[shape], Racking::default());
        Self { layout, policy: Policy::default(), rules: BTreeMap::new(), seed: 0 }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Replays on `hosts`, or on the fewest that refuse nothing.
    pub fn simulate(
        &self,
        demand: &Demand,
        strategy: Strategy,
        hosts: Option<usize>,
        watch: &dyn Watch,
    ) -> Result<Outcome, TooLarge> {
        let clusters = if strategy.per_level { demand.by_level() } else { vec![demand.clone()] };
        let bounds: Vec<usize> =
            clusters.iter().map(|cluster| cluster.lower_bound(&self.layout)).collect();
        let shares = hosts.map(|hosts| share_out(hosts, &bounds));
        let mut whole = Replay::new(demand);
        for (at, cluster) in clusters.iter().enumerate() {
            let job = replay::Job { cloud: self, demand: cluster, strategy, watch };
            whole.append(match &shares {
                Some(shares) => job.run(shares[at], replay::OnRefusal::Continue),
                None => sizing::fewest_hosts(&job).ok_or(TooLarge(strategy))?,
            });
        }
        let stranded = whole.stranded();
        Ok(Outcome {
            strategy,
            hosts: whole.hosts,
            lower_bound: bounds.iter().sum(),
            placed: demand.len() - whole.refused,
            refused: whole.refused,
            mean_non_empty_hosts: whole.mean_non_empty(),
            stranded_cpu: stranded.cpu,
            stranded_ram: stranded.ram,
            replay: whole,
        })
    }
}

/// Divides a fixed fleet among clusters by their lower bounds.
fn share_out(mut hosts: usize, bounds: &[usize]) -> Vec<usize> {
    let mut wanted: usize = bounds.iter().sum();
    let share = |bound: &usize| {
        let share = (hosts * bound + wanted / 2).checked_div(wanted).unwrap_or(hosts);
        (hosts, wanted) = (hosts - share, wanted - bound);
        share
    };
    bounds.iter().map(share).collect()
}
