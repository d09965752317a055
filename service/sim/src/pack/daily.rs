//! What a rebalance every day would gain, and for how many moves.

use berth_engine::decide;
use berth_engine::fleet::{Change, Fleet};
use berth_engine::ids::{InstanceId, Timestamp};
use berth_engine::instance::{Instance, Place};
use berth_engine::moves::{self, Constraints, Goal};
use rayon::prelude::*;
use serde::Serialize;

use super::replay::Job;
use super::{Cloud, Demand, Strategy, TooLarge, Watch};
use crate::DAY_S;
use crate::report::{Table, percent};

/// One replay, with a plan at each midnight of the trace.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Daily {
    /// The most moves in one plan.
    pub budget: usize,
    pub moves: usize,
    pub plans: usize,
    pub refused: usize,
    pub peak_hosts_in_use: usize,
    pub mean_hosts_in_use: f64,
    /// The share of the excess over the lower bound that the moves remove, if there is any.
    pub peak_excess_removed: Option<f64>,
    pub mean_excess_removed: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Study {
    pub hosts: usize,
    pub peak_lower_bound: usize,
    pub mean_lower_bound: f64,
    /// The first has no moves.
    pub results: Vec<Daily>,
}

impl Study {
    /// Without `hosts`, the fleet is a tenth larger than one that refuses nothing with no moves.
    pub fn run(
        cloud: &Cloud,
        demand: &Demand,
        strategy: Strategy,
        hosts: Option<usize>,
        budgets: &[usize],
        watch: &dyn Watch,
    ) -> Result<Self, TooLarge> {
        let hosts = match hosts {
            Some(hosts) => hosts,
            None => (cloud.simulate(demand, strategy, None, watch)?.hosts * 11).div_ceil(10),
        };
        let job = Job { cloud, demand, strategy, watch };
        let budgets = [&[0][..], budgets].concat();
        let mut results: Vec<Daily> =
            budgets.par_iter().map(|budget| replay(&job, hosts, *budget)).collect();

        let mut bound = Mean::new(demand);
        demand.volumes().for_each(|(at, volume)| bound.set(at, cloud.layout.hosts_for(volume)));
        let (peak_lower_bound, mean_lower_bound) =
            (demand.lower_bound(&cloud.layout), bound.finish());
        let still = results[0].clone();
        let removed = |before: f64, after: f64, bound: f64| {
            (before > bound).then(|| (before - after) / (before - bound))
        };
        for daily in &mut results {
            let [before, after] = [&still, &*daily].map(|it| it.peak_hosts_in_use as f64);
            daily.peak_excess_removed = removed(before, after, peak_lower_bound as f64);
            daily.mean_excess_removed =
                removed(still.mean_hosts_in_use, daily.mean_hosts_in_use, mean_lower_bound);
        }
        Ok(Self { hosts, peak_lower_bound, mean_lower_bound, results })
    }

    pub fn summary(&self) -> String {
        let Self { hosts, peak_lower_bound, mean_lower_bound, .. } = self;
        format!(
            "A plan each day, on {hosts} hosts. Lower bound: {peak_lower_bound} hosts at the peak, \
             and {mean_lower_bound:.1} on average."
        )
    }

    pub fn table(&self) -> Table {
        let mut table = Table::new([
            "budget",
            "moves a day",
            "mean in use",
            "excess removed",
            "peak in use",
            "excess removed",
            "refused",
        ]);
        let share = |share: Option<f64>| share.map_or("-".into(), percent);
        for daily in &self.results {
            table.row([
                daily.budget.to_string(),
                format!("{:.1}", daily.moves as f64 / daily.plans.max(1) as f64),
                format!("{:.1}", daily.mean_hosts_in_use),
                share(daily.mean_excess_removed),
                daily.peak_hosts_in_use.to_string(),
                share(daily.peak_excess_removed),
                daily.refused.to_string(),
            ]);
        }
        table
    }
}

/// A count's mean over the time of a trace.
struct Mean {
    span: (Timestamp, Timestamp),
    latest: (Timestamp, usize),
    sum: f64,
}

impl Mean {
    fn new(demand: &Demand) -> Self {
        Self { span: demand.span, latest: (demand.span.0, 0), sum: 0.0 }
    }

    fn set(&mut self, at: Timestamp, count: usize) {
        let (since, before) = std::mem::replace(&mut self.latest, (at, count));
        self.sum += at.seconds_since(since) as f64 * before as f64;
    }

    fn finish(mut self) -> f64 {
        let seconds = self.span.1.seconds_since(self.span.0).max(1);
        self.set(Timestamp(self.span.0.0 + seconds), 0);
        self.sum / seconds as f64
    }
}

/// A plan knows only the fleet as it stands, and its moves take no time.
fn replay(job: &Job, hosts: usize, budget: usize) -> Daily {
    let demand = job.demand;
    job.watch.begin(job.strategy, hosts, demand.len());
    let (mut fleet, mut daily) = (job.empty_fleet(hosts), Daily { budget, ..Daily::default() });
    let (mut mean, mut in_use, mut due) =
        (Mean::new(demand), 0, Timestamp(demand.span.0.0 + DAY_S));
    for event in demand.events.iter() {
        while due <= event.at {
            if budget > 0 {
                let plan = moves::rebalance(&mut fleet, &Constraints::at(due), &Goal::ALL, budget);
                moves::carry_out(&mut fleet, &plan.moves, due);
                (daily.moves, in_use) = (daily.moves + plan.moves.len(), fleet.hosts_in_use());
                mean.set(due, in_use);
            }
            (daily.plans, due) = (daily.plans + 1, Timestamp(due.0 + DAY_S));
        }
        let id = InstanceId::numbered(event.vm as u64);
        let (host, change) = if event.arrives {
            job.watch.advance(1);
            let request = job.request(*event);
            let Some(host) = decide::place(&fleet, &request) else {
                daily.refused += 1;
                continue;
            };
            let place = Place { host, size: request.size, since: event.at };
            (host, Instance::new(id, request.belonging, place).into())
        } else {
            let Some(vm) = fleet.instance(id) else { continue };
            (vm.places[0].host, Change::Instance(id, None))
        };
        let is_used = |fleet: &Fleet| {
            usize::from(fleet.host(host).is_some_and(|state| !state.residents().is_empty()))
        };
        in_use -= is_used(&fleet);
        fleet.apply([change]);
        in_use += is_used(&fleet);
        mean.set(event.at, in_use);
        daily.peak_hosts_in_use = daily.peak_hosts_in_use.max(in_use);
    }
    Daily { mean_hosts_in_use: mean.finish(), ..daily }
}
