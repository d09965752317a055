//! The seven heuristics of Caron and Rouzaud-Cornabas, "Improving Users' Isolation in IaaS"
//! (section 4), on its model of EC2. The paper gives no sizes, so those here are Berth's choice.

use std::collections::BTreeMap;

use berth_engine::Invalid;
use berth_engine::ids::{Name, ProjectId, Timestamp};
use berth_engine::isolation::{Kind, Rule};
use berth_engine::policy::Policy;
use berth_engine::score::Weights;
use berth_engine::search::Search;
use berth_engine::size::{Mib, Vcpus};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde::Serialize;

use super::{Cloud, Demand, HostShape, Layout, Ranking, Strategy, Watch};
use crate::name;
use crate::report::{Table, percent};
use crate::trace::{Lifecycle, Vm};

/// Seven regions of this.
const RACKING: &str = "region=3,zone=5,cluster=4,rack=96";
pub const HOSTS: usize = 7 * 3 * 5 * 4 * 96;
const HOST: HostShape = HostShape::new(32, 128);
const LEVELS: [&str; 8] = ["region", "zone", "cluster", "rack", "host", "socket", "numa", "core"];
const SEARCHES: [Search; 7] = {
    use Search::{Bf, Ff, Ffs, Habf, Habfl, Habfls, Habfp};
    [Ff, Ffs, Bf, Habf, Habfp, Habfl, Habfls]
};
const HOUR_S: i64 = 3_600;
const MOST_USER_DAYS: u64 = 300_000;
/// An application starts with up to this many VMs, and gains or loses up to `STEP` each hour.
const FIRST_VMS: i32 = 20;
const STEP: i32 = 2;
const MOST_LISTED: usize = 5;

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub users_a_day: u32,
    pub days: u32,
    pub seed: u64,
    /// The paper's sortBestFitAppsAffinity, and not its sortBestFit.
    pub affinity: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub heuristic: Strategy,
    pub placed: usize,
    pub refused: usize,
    /// The share of the non-empty hosts' RAM that VMs have.
    pub ram_consolidation: f64,
    pub microseconds_per_placement: f64,
}

impl Scenario {
    /// Users join at random times, each with one rule and one application of the paper's
    /// uniform elasticity.
    fn draw(&self) -> (Lifecycle, BTreeMap<ProjectId, Vec<Rule>>) {
        let random = &mut Pcg64Mcg::seed_from_u64(self.seed);
        let end_s = i64::from(self.days) * 24 * HOUR_S;
        let users: Vec<ProjectId> = (0..self.users_a_day * self.days).map(name).collect();
        let (mut vms, mut rules) = (Vec::<Vm>::new(), BTreeMap::new());
        for user in &users {
            let kind = [Kind::Alone, Kind::Friends, Kind::Enemies][random.random_range(0..3)];
            let level: Name = name(LEVELS[random.random_range(0..LEVELS.len())]);
            let listed = if kind == Kind::Alone { 0 } else { random.random_range(1..=MOST_LISTED) };
            let listed = users.choose_multiple(random, listed).cloned();
            rules.insert(user.clone(), vec![Rule::new(kind, level, listed)]);

            let vcpus = 1 << random.random_range(0..4);
            let ram_mib = Mib(vcpus * (2048 << random.random_range(0..2)));
            let (mut running, mut wanted) =
                (Vec::<usize>::new(), random.random_range(1..=FIRST_VMS));
            for now in (random.random_range(0..end_s)..end_s).step_by(HOUR_S as usize) {
                for gone in running.drain(running.len().min(wanted as usize)..) {
                    vms[gone].end = Some(Timestamp(now));
                }
                while running.len() < wanted as usize {
                    running.push(vms.len());
                    vms.push(Vm {
                        name: name(vms.len()),
                        project: Some(user.clone()),
                        vcpus: Vcpus(vcpus),
                        ram_mib,
                        cpu_level: None,
                        start: Timestamp(now),
                        end: None,
                        batch: None,
                        cpu_template: None,
                    });
                }
                wanted = (wanted + random.random_range(-STEP..=STEP)).max(1);
            }
        }
        (Lifecycle::new(vms), rules)
    }

    /// The heuristics run one after another, since they are timed.
    pub fn run(&self, watch: &dyn Watch) -> Result<Vec<Row>, Invalid> {
        let user_days = u64::from(self.users_a_day).saturating_mul(u64::from(self.days).pow(2));
        let limit = format_args!("times the square of the days must be 1 to {MOST_USER_DAYS}");
        Invalid::unless((1..=MOST_USER_DAYS).contains(&user_days), "users a day", limit)?;
        let (trace, rules) = self.draw();
        // One level closer to the application outweighs any difference of fit.
        let affinity = if self.affinity { 10.0 } else { 0.0 };
        let weights = Weights::packing_only(&[("best_fit", 1.0), ("application", affinity)]);
        let policy = Policy { weights, ..Policy::default() };
        let cloud = Cloud::new(Layout::new(&[HOST], name(RACKING)), policy, rules, self.seed)?;
        let demand = Demand::new(&trace, cloud.layout());
        let row = |search| {
            let heuristic = Ranking::Search(search).shared();
            let outcome = cloud.simulate(&demand, heuristic, Some(HOSTS), watch);
            let outcome = outcome.expect("the fleet's size is given");
            let microseconds = outcome.replay.deciding.as_secs_f64() * 1e6;
            Row {
                heuristic,
                placed: outcome.placed,
                refused: outcome.refused,
                ram_consolidation: 1.0 - outcome.stranded_ram,
                microseconds_per_placement: microseconds / demand.len() as f64,
            }
        };
        Ok(SEARCHES.map(row).into())
    }
}

pub fn table(rows: &[Row]) -> Table {
    let flat = rows.iter().find(|row| row.heuristic.ranking == Ranking::Search(Search::Bf));
    let flat = flat.map_or(f64::NAN, |row| row.microseconds_per_placement);
    let mut table =
        Table::new(["heuristic", "placed", "refused", "RAM in use", "µs a VM", "speed against BF"]);
    for row in rows {
        table.row([
            row.heuristic.to_string(),
            row.placed.to_string(),
            row.refused.to_string(),
            percent(row.ram_consolidation),
            format!("{:.1}", row.microseconds_per_placement),
            format!("{:.1}x", flat / row.microseconds_per_placement),
        ]);
    }
    table
}
