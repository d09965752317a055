//! `berth simulate pack`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use berth_engine::ids::ProjectId;
use berth_engine::isolation::Rule;
use berth_engine::policy::Policy;
use berth_sim::input::read_json;
use berth_sim::output::{check_outputs, save};
use berth_sim::pack::daily::Study;
use berth_sim::pack::report::{Report, write_placements};
use berth_sim::pack::{
    Cloud, Demand, HostShape, Layout, MOST_HOSTS, Racking, Ranking, Strategy, assign_levels,
};
use berth_sim::trace::Lifecycle;
use berth_sim::workload::LevelMix;
use serde::Deserialize;

use super::bar::Bar;
use crate::output;

const LARGEST_JSON: usize = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// CSV, plain or gzipped: vm,project,vcpus,ram_mib,start_s,end_s and optionally cpu_level
    trace: PathBuf,
    /// Cores and GiB, such as 32x128. Repeat it for a mixed fleet, with shares: 32x128:3,64x512:1
    #[arg(long, value_name = "SHAPE", required = true, value_delimiter = ',')]
    host: Vec<HostShape>,
    /// Replay on this many hosts [default: the fewest that refuse nothing]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_HOSTS as i64))]
    hosts: Option<u32>,
    /// default, best-fit, first-fit, progress, nova, nova-pack, a search such as HABF, or all.
    /// Add :per-level for one cluster per CPU level. Several may be given
    #[arg(long, value_name = "S", default_value = "default", value_delimiter = ',', value_parser = choice)]
    strategy: Vec<Choice>,
    /// Draw each VM's CPU level from these shares, such as 1=50,3=50, in place of the trace's
    #[arg(long, value_name = "MIX")]
    levels: Option<LevelMix>,
    /// Group hosts, from the widest level: zone=5,rack=20 has 20 hosts a rack and 5 racks a zone
    #[arg(long, value_name = "LEVELS")]
    hierarchy: Option<Racking>,
    /// Isolation rules as JSON: {"PROJECT": {"rules": [{"kind": "alone", "level": "host"}]}}
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// A policy as JSON, as PUT /v1/policy takes it
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Show what a rebalance each day would gain, with each of these budgets of moves
    #[arg(long, value_name = "MOVES", value_delimiter = ',', conflicts_with_all = ["placements", "report"])]
    rebalance: Vec<usize>,
    /// Seeds --levels and the FFS search
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Write vm,host for each VM that was placed
    #[arg(long, value_name = "OUT")]
    placements: Option<PathBuf>,
    /// Write an HTML page with charts
    #[arg(long, value_name = "OUT")]
    report: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy)]
enum Choice {
    One(Strategy),
    All,
}

fn choice(text: &str) -> Result<Choice, String> {
    if text == "all" { Ok(Choice::All) } else { text.parse().map(Choice::One) }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Isolation {
    rules: Vec<Rule>,
}

/// A rule that binds nobody in the trace is a slip, and would make isolation look free.
fn read_rules(path: &Path, trace: &Lifecycle) -> anyhow::Result<BTreeMap<ProjectId, Vec<Rule>>> {
    let given: BTreeMap<ProjectId, Isolation> = read_json(path, LARGEST_JSON, "rules by project")?;
    let (file, mut projects) = (path.display(), trace.vms.iter().flat_map(|vm| &vm.project));
    let binds = given.is_empty() || projects.any(|project| given.contains_key(project));
    ensure!(binds, "{file}: none of its projects has a VM in the trace");
    let mut rules = given.values().flat_map(|isolation| &isolation.rules);
    let plain = rules.all(|rule| rule.domains.is_empty() && rule.groups.is_empty());
    ensure!(plain, "{file}: a trace has no domains or groups; list their projects");
    Ok(given.into_iter().map(|(project, isolation)| (project, isolation.rules)).collect())
}

impl Args {
    fn cloud(&self, trace: &Lifecycle) -> anyhow::Result<Cloud> {
        let policy = self.policy.as_ref().map(|path| read_json(path, LARGEST_JSON, "a policy"));
        let policy: Policy = policy.transpose()?.unwrap_or_default();
        policy.validate().context("--policy")?;
        let rules = self.rules.as_ref().map(|path| read_rules(path, trace)).transpose()?;
        let layout = Layout::new(&self.host, self.hierarchy.clone().unwrap_or_default());
        Cloud::new(layout, policy, rules.unwrap_or_default(), self.seed)
            .context("--rules or --policy, whose levels above the host come from --hierarchy")
    }

    fn strategies(&self, demand: &Demand) -> Vec<Strategy> {
        let named = |choice: &Choice| match choice {
            Choice::One(strategy) => vec![*strategy],
            Choice::All => Strategy::all(demand.by_level().len() > 1),
        };
        self.strategy.iter().flat_map(named).collect()
    }
}

fn rebalance_daily(
    args: &Args,
    cloud: &Cloud,
    demand: &Demand,
    hosts: Option<usize>,
) -> anyhow::Result<()> {
    let strategy = Ranking::Policy.shared();
    ensure!(args.strategies(demand) == [strategy], "--rebalance takes only the default strategy");
    let study = Study::run(cloud, demand, strategy, hosts, &args.rebalance, &Bar::new())?;
    output::study(args.json, &study, study.summary(), &study.table())
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let one = matches!(args.strategy[..], [Choice::One(_)]);
    ensure!(one || args.placements.is_none(), "--placements takes one strategy");
    let inputs = [&args.trace].into_iter().chain(&args.rules).chain(&args.policy);
    check_outputs(inputs, &[&args.placements, &args.report])?;
    let mut trace = Lifecycle::read(&args.trace)?;
    if let Some(mix) = &args.levels {
        assign_levels(&mut trace, mix, args.seed)?;
    }
    let cloud = args.cloud(&trace)?;
    let demand = Demand::new(&trace, cloud.layout());
    let hosts = args.hosts.map(|hosts| hosts as usize);
    if !args.rebalance.is_empty() {
        return rebalance_daily(&args, &cloud, &demand, hosts);
    }
    let report = Report::new(&cloud, &demand, &args.strategies(&demand), hosts, &Bar::new())?;

    if let Some(path) = &args.placements {
        save(path, |out| write_placements(&trace, &report.results[0], out))?;
    }
    if let Some(path) = &args.report {
        let name = args.trace.file_name().unwrap_or_default().to_string_lossy();
        save(path, |out| out.write_all(report.html(&name).as_bytes()))?;
    }
    output::study(args.json, &report, report.summary(), &report.table())
}
