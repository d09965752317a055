//! SlackVM's study at scale (thesis, 6.5.2): what sharing hosts between levels saves over one
//! first-fit cluster for each, in 15 mixes of 1:1, 2:1 and 3:1.

use std::collections::BTreeMap;
use std::path::Path;

use berth_engine::Invalid;
use berth_engine::size::{CpuLevel, Mib};
use rayon::prelude::*;
use serde::Serialize;

use super::{Cloud, Demand, HostShape, Ranking, Watch};
use crate::input::{self, Column, InputError, Source};
use crate::report::{Table, percent};
use crate::trace::Lifecycle;
use crate::workload::{LevelMix, Model, Recipe, Workload};

/// The built-in model, and its name in the author's results.
const PROVIDERS: [(&str, &str); 2] = [("azure", "azure2017"), ("ovhcloud", "ovhcloud2023")];
const HOST: HostShape = HostShape::new(32, 128);
const DAYS: f64 = 7.0;
/// The thesis oversells no flavor with more RAM than this.
const MOST_OVERSOLD: Mib = Mib(8192);

/// Percentages of VMs at 1:1, 2:1 and 3:1.
type Mix = [u32; 3];

/// Hosts needed, as means over the seeds.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    pub provider: &'static str,
    pub mix: Mix,
    pub lower_bound: f64,
    pub first_fit_per_level: f64,
    pub first_fit: f64,
    pub progress: f64,
    pub best_fit: f64,
    pub default: f64,
    pub published_per_level: Option<u32>,
    pub published_shared: Option<u32>,
}

/// The author's host counts, by data set, mix and cluster.
#[derive(Clone, Debug, Default)]
pub struct Published(BTreeMap<[String; 3], u32>);

impl Published {
    pub fn read(&mut self, path: &Path) -> Result<(), InputError> {
        let columns =
            ["dataset", "label", "cluster", "host_count"].map(|name| Column::required(name, &[]));
        let (mut table, [dataset, label, cluster, hosts]) =
            input::Table::new(Source::open(path)?, columns)?;
        while table.next_row()? {
            let text = |field| table.need(field, input::Table::parsed::<String>);
            let hosts = table.need(hosts, |table, field| table.whole(field, 0..=u32::MAX))?;
            self.0.insert([text(dataset)?, text(label)?, text(cluster)?], hosts);
        }
        Ok(())
    }

    fn hosts(&self, dataset: &str, mix: Mix, cluster: &str) -> Option<u32> {
        let [one, two, three] = mix.map(|share| f64::from(share) / 100.0);
        let label = format!("oc1:{one:?}-oc2:{two:?}-oc3:{three:?}");
        self.0.get(&[dataset.into(), label, cluster.into()]).copied()
    }
}

/// From all at 1:1 to all at 3:1, in steps of a quarter.
fn mixes() -> impl Iterator<Item = Mix> {
    let rest = |one: u32| (0..=4 - one).rev().map(move |two| [one, two, 4 - one - two]);
    (0..=4).rev().flat_map(rest).map(|quarters| quarters.map(|n| n * 25))
}

/// An oversold VM keeps its vCPUs and has its RAM cut, which is what the totals in the author's
/// results add up to.
fn workload(model: &Model, mix: Mix, vms: u32, seed: u64) -> Result<Lifecycle, Invalid> {
    let levels = [1.0, 2.0, 3.0].map(|level| CpuLevel::try_from(level).ok());
    let levels = Some(LevelMix(levels.into_iter().zip(mix.map(f64::from)).collect()));
    let recipe = Recipe { levels, steady: true, ..Recipe::new(vms, DAYS, seed) };
    let mut trace = Workload::generate(model, &recipe)?.lifecycle;
    let sizes = model.flavors.iter().map(|flavor| flavor.ram_mib);
    let cap = sizes.filter(|ram| *ram <= MOST_OVERSOLD).max().unwrap_or(MOST_OVERSOLD);
    for vm in trace.vms.iter_mut().filter(|vm| vm.cpu_level > Some(CpuLevel::DEDICATED)) {
        vm.ram_mib = vm.ram_mib.min(cap);
    }
    Ok(trace)
}

/// Runs seeds 1 to `seeds`, with `vms` running at any time.
pub fn run(
    vms: u32,
    seeds: u32,
    published: &Published,
    watch: &dyn Watch,
) -> Result<Vec<Row>, Invalid> {
    let cloud = Cloud::plain(HOST);
    let row = |((provider, dataset), mix): ((&'static str, &str), Mix)| {
        let model = Model::built_in(provider).expect("it is built in");
        let demand = |seed| Ok(Demand::new(&workload(&model, mix, vms, seed)?, cloud.layout()));
        let demands: Vec<Demand> =
            (1..=seeds.into()).map(demand).collect::<Result<_, Invalid>>()?;
        let mean = |total: usize| total as f64 / f64::from(seeds);
        let needed = |strategy| {
            let outcomes = demands.iter().map(|each| cloud.simulate(each, strategy, None, watch));
            let total = outcomes.map(|outcome| outcome.map(|it| it.hosts)).sum::<Result<_, _>>();
            total.map(mean).map_err(|error| Invalid::new("vms", error.to_string()))
        };
        Ok(Row {
            provider,
            mix,
            lower_bound: mean(demands.iter().map(|each| each.lower_bound(cloud.layout())).sum()),
            first_fit_per_level: needed(Ranking::FirstFit.per_level())?,
            first_fit: needed(Ranking::FirstFit.shared())?,
            progress: needed(Ranking::Progress.shared())?,
            best_fit: needed(Ranking::BestFit.shared())?,
            default: needed(Ranking::Policy.shared())?,
            published_per_level: published.hosts(dataset, mix, "ocall"),
            published_shared: published.hosts(dataset, mix, "vcluster"),
        })
    };
    let cases: Vec<_> = PROVIDERS.iter().flat_map(|p| mixes().map(|mix| (*p, mix))).collect();
    cases.into_par_iter().map(row).collect()
}

pub fn table(rows: &[Row]) -> Table {
    let mut table = Table::new([
        "provider",
        "1:1/2:1/3:1",
        "bound",
        "per level",
        "first fit",
        "progress",
        "best fit",
        "default",
        "saved",
        "published",
    ]);
    for row in rows {
        let Row { mix: [one, two, three], first_fit_per_level: per_level, .. } = *row;
        let hosts =
            [row.lower_bound, per_level, row.first_fit, row.progress, row.best_fit, row.default];
        let published = row.published_per_level.zip(row.published_shared).map(|(apart, shared)| {
            let saved = percent(1.0 - f64::from(shared) / f64::from(apart.max(1)));
            format!("{apart} to {shared}, {saved}")
        });
        let mut cells = vec![row.provider.to_owned(), format!("{one}/{two}/{three}")];
        cells.extend(hosts.map(|hosts| format!("{hosts:.1}")));
        cells.extend([percent(1.0 - row.default / per_level), published.unwrap_or("-".into())]);
        table.row(cells);
    }
    table
}
