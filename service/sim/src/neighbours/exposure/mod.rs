//! An attacker copies a victim's request, and hopes for the same host (Fang et al., "HeteroScore").

mod attack;
mod labelling;

use berth_engine::Invalid;
use berth_engine::exposure::Measure;
use berth_engine::policy::Policy;
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;
use serde::Serialize;

pub use self::attack::Rates;
use self::attack::Stage;
use self::labelling::Labelling;
use crate::pack::{Cloud, Demand, HostShape, Layout, Racking, Ranking, Watch};
use crate::report::{Table, percent};
use crate::trace::Lifecycle;
use crate::workload::{Model, Recipe, Workload};

/// How full the generated clouds are, in whichever of cores and RAM is scarcer.
const FILL: f64 = 0.85;
const VMS_A_PROJECT: u32 = 10;
/// How many labels give about the HeteroScores of the paper's Table I, from the highest.
const LABELS_SHOWN: [usize; 5] = [7, 4, 2, 1, 0];
/// Its co-location rates in percent, with 1 VM and with 10, in that order.
const PUBLISHED: [(usize, [(f64, f64); 5]); 3] = [
    (100, [(51.16, 92.65), (34.04, 65.88), (11.10, 37.42), (4.07, 26.33), (1.12, 8.09)]),
    (1000, [(41.53, 79.20), (15.89, 37.30), (13.78, 22.74), (7.74, 12.35), (1.90, 3.23)]),
    (10_000, [(19.88, 65.23), (14.06, 44.09), (7.33, 28.81), (6.42, 9.40), (0.80, 0.87)]),
];
const CHANCES_OF_HIDING: [f64; 6] = [0.0, 0.25, 0.5, 0.75, 0.9, 1.0];

#[derive(Clone, Debug)]
pub struct Scheduler {
    pub name: String,
    /// `None` is Nova's default weighers, with the labels as hard requirements.
    pub policy: Option<Policy>,
}

impl Scheduler {
    pub fn nova() -> Self {
        Self { name: "nova".into(), policy: None }
    }

    pub fn berth(name: impl ToString, policy: Policy) -> Self {
        Self { name: name.to_string(), policy: Some(policy) }
    }
}

#[derive(Clone, Debug)]
pub struct Study {
    pub shape: HostShape,
    pub attacks: usize,
    /// How long after its victim an attacker boots.
    pub delay_s: i64,
    pub seed: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub hosts: usize,
    pub labels: usize,
    pub heteroscore: f64,
    pub scheduler: String,
    #[serde(flatten)]
    pub rates: Rates,
    /// The paper's rates with 1 VM and with 10, at this size and about this score.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub published: Option<(f64, f64)>,
}

impl Study {
    fn layout(&self) -> Layout {
        Layout::new(&[self.shape], Racking::default())
    }

    /// A steady cloud with Azure's sizes and lifetimes, for long enough to have its victims.
    fn demand(&self, hosts: usize) -> Result<Demand, Invalid> {
        let model = Model::built_in("azure").expect("it is built in");
        let (mut vcpus, mut ram_mib) = (0.0, 0.0);
        for flavor in &model.flavors {
            vcpus += flavor.share * f64::from(flavor.vcpus.0);
            ram_mib += flavor.share * f64::from(flavor.ram_mib.0);
        }
        let fit =
            (f64::from(self.shape.cores) / vcpus).min(f64::from(self.shape.ram_mib) / ram_mib);
        let vms = (FILL * fit * hosts as f64).ceil();
        let arrivals = model.profiles.iter().map(|p| p.share * p.departures_per_day).sum::<f64>();
        let days = (3.0 * self.attacks as f64 / (vms * arrivals)).clamp(2.0, 365.0);
        let projects = (vms as u32).div_ceil(VMS_A_PROJECT);
        let recipe = Recipe { steady: true, projects, ..Recipe::new(vms as u32, days, self.seed) };
        Ok(Demand::new(&Workload::generate(&model, &recipe)?.lifecycle, &self.layout()))
    }

    fn row(
        &self,
        demand: &Demand,
        labelling: &Labelling,
        scheduler: &Scheduler,
        watch: &dyn Watch,
    ) -> Result<Row, Invalid> {
        let stage = Stage { study: self, demand, labelling, watch };
        Ok(Row {
            hosts: labelling.hosts,
            labels: labelling.labels(),
            heteroscore: labelling.table()?.heteroscore(Measure::default())?,
            scheduler: scheduler.name.clone(),
            rates: stage.replay(scheduler),
            published: None,
        })
    }

    /// Table I, for one size of cloud. Showing fewer labels is the paper's HLD.
    pub fn by_labels(
        &self,
        hosts: usize,
        schedulers: &[Scheduler],
        watch: &dyn Watch,
    ) -> Result<Vec<Row>, Invalid> {
        let demand = self.demand(hosts)?;
        let published = PUBLISHED.iter().find(|(size, _)| *size == hosts);
        let cases: Vec<_> = (0..LABELS_SHOWN.len())
            .flat_map(|at| schedulers.iter().map(move |each| (at, each)))
            .collect();
        let row = |(at, scheduler): (usize, &Scheduler)| {
            let labelling = Labelling::new(hosts, LABELS_SHOWN[at], self.seed);
            let published = published.map(|(_, rates)| (rates[at].0 / 100.0, rates[at].1 / 100.0));
            Ok(Row { published, ..self.row(&demand, &labelling, scheduler, watch)? })
        };
        cases.into_par_iter().map(row).collect()
    }

    /// Figure 8b: R-HLD alone, on Berth's default and all the labels.
    pub fn by_hiding(&self, hosts: usize, watch: &dyn Watch) -> Result<Vec<Row>, Invalid> {
        let (demand, labelling) =
            (self.demand(hosts)?, Labelling::new(hosts, LABELS_SHOWN[0], self.seed));
        let row = |chance: f64| {
            let mut policy = Policy::default();
            policy.exposure.hide_others(chance);
            let seen = labelling.table()?.hiding(chance, &mut Pcg64Mcg::seed_from_u64(self.seed));
            let scheduler = Scheduler::berth(format_args!("hide {chance}"), policy);
            let heteroscore = seen.heteroscore(Measure::default())?;
            Ok(Row { heteroscore, ..self.row(&demand, &labelling, &scheduler, watch)? })
        };
        CHANCES_OF_HIDING.into_par_iter().map(row).collect()
    }

    /// Each policy on `hosts`, or else on the fewest with which it refuses nothing. Nova's weighers
    /// get the most that any policy needs.
    pub fn on_trace(
        &self,
        trace: &Lifecycle,
        hosts: Option<usize>,
        schedulers: &[Scheduler],
        watch: &dyn Watch,
    ) -> Result<Vec<Row>, Invalid> {
        let demand = Demand::new(trace, &self.layout());
        Invalid::unless(!demand.is_empty(), "host", "no VM of the trace fits such a host")?;
        let size = |scheduler: &Scheduler| {
            let Some(policy) = scheduler.policy.clone().filter(|_| hosts.is_none()) else {
                return Ok(hosts);
            };
            let cloud = Cloud::new(self.layout(), policy, Default::default(), self.seed)?;
            let outcome = cloud.simulate(&demand, Ranking::Policy.shared(), None, watch);
            Ok(Some(outcome.map_err(|cause| Invalid::new("trace", cause.to_string()))?.hosts))
        };
        let sizes: Vec<Option<usize>> =
            schedulers.par_iter().map(size).collect::<Result<_, Invalid>>()?;
        let most = sizes.iter().flatten().copied().max().unwrap_or(1);
        let row = |(scheduler, hosts): (&Scheduler, Option<usize>)| {
            self.row(
                &demand,
                &Labelling::new(hosts.unwrap_or(most), 0, self.seed),
                scheduler,
                watch,
            )
        };
        schedulers.par_iter().zip(sizes).map(row).collect()
    }
}

pub fn table(rows: &[Row]) -> Table {
    let mut table = Table::new([
        "Scheduler",
        "Hosts",
        "Labels",
        "HeteroScore",
        "1 VM",
        "10 VMs",
        "10 projects",
        "Paper",
        "Labels met",
        "In use",
        "Refused",
    ]);
    for Row { hosts, labels, heteroscore, scheduler, rates, published } in rows {
        table.row([
            scheduler.clone(),
            hosts.to_string(),
            labels.to_string(),
            format!("{heteroscore:.4}"),
            percent(rates.one_vm),
            percent(rates.ten_vms),
            percent(rates.ten_projects),
            published
                .map_or("-".into(), |(one, ten)| format!("{} / {}", percent(one), percent(ten))),
            rates.labels_met.map_or("-".into(), percent),
            format!("{:.1}", rates.mean_non_empty_hosts),
            rates.refused.to_string(),
        ]);
    }
    table
}
