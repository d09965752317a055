//! `berth interference`. The commands in `models` work on files, and those in `live` on a service.

mod live;
mod models;

use std::path::PathBuf;

use anyhow::{Context, Result};
use berth_engine::interference::Series;
use berth_sim::interference::perf::{self, Machine, Run};
use clap::value_parser;
use serde_json::{Value, json};

use super::{Options, Session};
use crate::exit::Exit;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the hosts that are contended, or that have counters
    Hosts,
    /// List the profiles
    List,
    /// Show one profile
    Show { profile: String },
    /// Store a run as a profile, and attach it to flavors, images or projects
    Set(live::SetArgs),
    /// Delete a profile
    Delete { profile: String },
    /// Save the counters that a host's agent reports, in perf's form
    Record(live::RecordArgs),
    /// Show a run's four indices over time
    Indices(models::IndicesArgs),
    /// Learn the indices' distributions from runs alone, and fit their factors
    Learn(models::LearnArgs),
    /// Fit slowdown models to runs named APP and APP+NEIGHBOUR
    Fit(models::FitArgs),
    /// Predict a run's time beside a neighbour, and the best time to start it
    Predict(models::PredictArgs),
}

#[derive(Clone, Copy, clap::Args)]
pub struct MachineArgs {
    /// The cores of the machine that perf ran on, unless a line `# cores: N` says
    #[arg(long, value_parser = value_parser!(u32).range(1..=100_000))]
    cores: Option<u32>,
    /// Its clock, for files that have cycles and no task-clock
    #[arg(long, value_parser = value_parser!(u32).range(1..=100_000))]
    mhz: Option<u32>,
}

impl From<MachineArgs> for Machine {
    fn from(MachineArgs { cores, mhz }: MachineArgs) -> Self {
        Self { cores, mhz: mhz.map(f64::from) }
    }
}

#[derive(clap::Args)]
struct Runs {
    /// What `perf stat -x, -I MS` wrote. A run is named after its file, or by a line `# run: NAME`
    #[arg(required = true, value_name = "PERF_CSV")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    machine: MachineArgs,
}

impl Runs {
    fn read(&self) -> Result<Vec<Run>> {
        let runs = perf::read_all(&self.files, self.machine.into());
        runs.map_err(|error| Exit::Invalid.with(error).into())
    }
}

/// The run of that name, or with no name the only one.
fn choose<'a>(runs: &'a [Run], name: Option<&str>) -> Result<&'a Run> {
    let names: Vec<&str> = runs.iter().map(|run| run.name.as_str()).take(50).collect();
    let found = runs.iter().find(|run| name.map_or(runs.len() == 1, |name| run.name == name));
    found.context(Exit::Invalid.with(format!("name one of these runs: {}", names.join(", "))))
}

const SERIES_HEADER: [&str; 5] = ["seconds", "cpu", "faults", "hierarchy", "misses"];

fn series_rows(series: &Series) -> impl Iterator<Item = Vec<Value>> {
    series.samples.iter().zip(1..).map(|(it, n)| {
        let at = Some(f64::from(n) * series.period_s);
        [at, Some(it.cpu), it.faults, it.hierarchy, it.misses].map(|cell| json!(cell)).into()
    })
}

pub async fn run(command: Command, options: Options) -> Result<()> {
    let open = Session::open;
    match command {
        Command::Hosts => live::hosts(&open(options).await?).await,
        Command::List => live::list(&open(options).await?).await,
        Command::Show { profile } => live::show(&open(options).await?, &profile).await,
        Command::Set(args) => live::set(&open(options).await?, args).await,
        Command::Delete { profile } => live::delete(&open(options).await?, &profile).await,
        Command::Record(args) => live::record(&open(options).await?, args).await,
        Command::Indices(args) => models::indices(args, options.format),
        Command::Learn(args) => models::learn(args, options).await,
        Command::Fit(args) => models::fit(args, options).await,
        Command::Predict(args) => models::predict(args, options.format),
    }
}
