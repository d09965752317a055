//! `berth simulate exposure` and `berth simulate seeking`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use berth_engine::policy::Policy;
use berth_engine::search::Search;
use berth_engine::seeking::Defence;
use berth_sim::input::read_json;
use berth_sim::neighbours::exposure::{self, Scheduler};
use berth_sim::neighbours::name_projects;
use berth_sim::neighbours::seeking::{self, Case, DEFENCES, Mix, Strategy, honest};
use berth_sim::pack::{HostShape, MOST_HOSTS};
use berth_sim::trace::Lifecycle;
use clap::value_parser;
use serde::de::DeserializeOwned;

use super::bar::Bar;
use crate::output;

const LARGEST_POLICY: usize = 16 << 20;
const PAPERS_SIZES: [u32; 3] = [100, 1000, 10_000];

/// What both studies take.
#[derive(clap::Args)]
struct Common {
    /// Replay this lifecycle trace, and not the paper's experiment
    trace: Option<PathBuf>,
    /// Cores and GiB
    #[arg(long, value_name = "SHAPE", default_value = "32x128")]
    host: HostShape,
    /// Deal the trace's batches that have no project among this many [default: one for each]
    #[arg(long, value_name = "N", requires = "trace", value_parser = value_parser!(u32).range(1..))]
    projects: Option<u32>,
    /// Seeds the workload and the secret key
    #[arg(long, default_value_t = 1)]
    seed: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Common {
    fn trace(&self) -> Result<Option<Lifecycle>> {
        let mut trace = self.trace.as_deref().map(Lifecycle::read).transpose()?;
        trace.iter_mut().for_each(|trace| name_projects(trace, self.projects, self.seed.into()));
        Ok(trace)
    }
}

#[derive(clap::Args)]
pub struct ExposureArgs {
    #[command(flatten)]
    common: Common,
    /// Sizes of cloud [default: 100,1000,10000; for a trace, the fewest that refuse nothing]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = value_parser!(u32).range(1..=MOST_HOSTS as i64))]
    hosts: Vec<u32>,
    /// nova, default, hardened, or a JSON file as PUT /v1/policy takes it. Several may be given
    #[arg(long, value_name = "P", value_delimiter = ',', default_value = "nova,default,hardened")]
    policy: Vec<String>,
    /// Compare chances of hiding a label (R-HLD), in place of policies and numbers of labels
    #[arg(long, conflicts_with_all = ["trace", "policy"])]
    hiding: bool,
    /// How many victims are attacked
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..=100_000))]
    attacks: u32,
    /// Seconds that an attacker waits after its victim has booted
    #[arg(long, value_name = "S", default_value_t = 0)]
    delay: u32,
}

fn scheduler(name: &str) -> Result<Scheduler> {
    let policy: Policy = match name {
        "nova" => return Ok(Scheduler::nova()),
        "default" => Policy::default(),
        "hardened" => Policy::default().hardened(),
        file => read_json(Path::new(file), LARGEST_POLICY, "a policy")
            .context("--policy takes nova, default, hardened or a file")?,
    };
    policy.validate().context(name.to_owned())?;
    Ok(Scheduler::berth(crate::view::printable(name), policy))
}

pub fn exposure(args: ExposureArgs) -> Result<()> {
    let ExposureArgs { common, hosts, policy, hiding, attacks, delay } = args;
    let schedulers = policy.iter().map(|name| scheduler(name)).collect::<Result<Vec<_>>>()?;
    let study = exposure::Study {
        shape: common.host,
        attacks: attacks as usize,
        delay_s: delay.into(),
        seed: common.seed.into(),
    };
    let (trace, bar, mut rows) = (common.trace()?, Bar::new(), Vec::new());
    if let Some(trace) = trace.as_ref().filter(|_| hosts.is_empty()) {
        ensure!(schedulers.iter().any(|each| each.policy.is_some()), "nova alone needs --hosts");
        rows = study.on_trace(trace, None, &schedulers, &bar)?;
    }
    let sizes = if hosts.is_empty() && trace.is_none() { &PAPERS_SIZES[..] } else { &hosts };
    for hosts in sizes.iter().map(|hosts| *hosts as usize) {
        rows.extend(match &trace {
            Some(trace) => study.on_trace(trace, Some(hosts), &schedulers, &bar)?,
            None if hiding => study.by_hiding(hosts, &bar)?,
            None => study.by_labels(hosts, &schedulers, &bar)?,
        });
    }
    drop(bar);
    output::rows(common.json, &rows, exposure::table)
}

#[derive(clap::Args)]
pub struct SeekingArgs {
    #[command(flatten)]
    common: Common,
    /// For a trace [default: a fifth more than its volume needs]
    #[arg(long, value_name = "N", requires = "trace", value_parser = value_parser!(u32).range(1..=MOST_HOSTS as i64))]
    hosts: Option<u32>,
    /// normal, moderate, greedy, collaborative-moderate or collaborative-greedy [default: all]
    #[arg(long, value_name = "S", value_delimiter = ',', conflicts_with = "trace", value_parser = word::<Strategy>)]
    strategy: Vec<Strategy>,
    /// A search: RAND-RAND, RR-RAND, LFF-RAND, RAND-MCF, RR-MCF, LFF-MCF, or Berth's HABFL
    #[arg(long, value_name = "A", value_delimiter = ',', conflicts_with = "trace", value_parser = |text: &str| word::<Search>(&text.to_uppercase()))]
    allocation: Vec<Search>,
    /// off, seekers, share or project [default: all]
    #[arg(long, value_name = "D", value_delimiter = ',', value_parser = word::<Defence>)]
    defence: Vec<Defence>,
    /// A cluster for each: minority, majority or dominant, with 40, 60 or 80% better room
    /// [default: all three; for a trace, majority]
    #[arg(long, value_name = "M", value_delimiter = ',', value_parser = word::<Mix>)]
    mix: Vec<Mix>,
    /// The percentage of tenants who seek
    #[arg(long, value_delimiter = ',', default_value = "75", conflicts_with = "trace", value_parser = value_parser!(u32).range(1..=99))]
    load: Vec<u32>,
    /// How many of the 1,000 jobs each project has
    #[arg(long, default_value_t = 1, conflicts_with = "trace", value_parser = value_parser!(u32).range(1..=100))]
    jobs_a_project: u32,
    /// Minutes after which a seeker keeps what it has
    #[arg(long, default_value_t = 60, conflicts_with = "trace", value_parser = value_parser!(u32).range(1..=1440))]
    patience: u32,
    /// How many runs each row pools
    #[arg(long, default_value_t = 3, conflicts_with = "trace", value_parser = value_parser!(u32).range(1..=100))]
    seeds: u32,
}

/// A value as the API spells it.
fn word<T: DeserializeOwned>(text: &str) -> Result<T, serde_json::Error> {
    serde_json::from_value(text.into())
}

fn or<T: Clone>(given: &[T], usual: &[T]) -> Vec<T> {
    if given.is_empty() { usual } else { given }.to_vec()
}

impl SeekingArgs {
    fn cases(&self, load: u32) -> Vec<Case> {
        if self.strategy.is_empty() && self.allocation.is_empty() && self.defence.is_empty() {
            return seeking::Study::usual_cases(load);
        }
        let mut cases = Vec::new();
        for allocation in or(&self.allocation, &[Search::default()]) {
            for defence in or(&self.defence, &DEFENCES) {
                let case = |strategy| Case { strategy, allocation, defence, load };
                cases.extend(or(&self.strategy, &Strategy::ALL).into_iter().map(case));
            }
        }
        cases
    }
}

pub fn seeking(args: SeekingArgs) -> Result<()> {
    let (common, seed) = (&args.common, u64::from(args.common.seed));
    if let Some(trace) = common.trace()? {
        ensure!(args.mix.len() <= 1, "a trace takes one --mix");
        let (mix, hosts) =
            (or(&args.mix, &[Mix::Majority])[0], args.hosts.map(|hosts| hosts as usize));
        let replay = honest::Replay { shape: common.host, hosts, mix, seed };
        return output::rows(
            common.json,
            &replay.run(&trace, &or(&args.defence, &DEFENCES))?,
            honest::table,
        );
    }
    let mut mixes = or(&args.mix, &[Mix::Minority, Mix::Majority, Mix::Dominant]);
    if let [only] = mixes[..] {
        // The paper's jobs need three clusters.
        mixes = vec![only; 3];
    }
    let study = seeking::Study {
        mixes,
        slots: 1500,
        jobs: 1000,
        jobs_a_project: args.jobs_a_project as usize,
        patience_s: i64::from(args.patience) * 60,
        seeds: seed..seed + u64::from(args.seeds),
    };
    let cases: Vec<Case> = args.load.iter().flat_map(|load| args.cases(*load)).collect();
    let bar = output::progress(cases.len() as u64);
    let rows = study.run(&cases, &|| bar.inc(1));
    drop(bar);
    output::rows(common.json, &rows, seeking::table)
}
