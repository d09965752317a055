//! `berth workload`: from traces to a shareable model, and from a model to new traces.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use berth_engine::size::Mib;
use berth_sim::output::{distinct, save};
use berth_sim::report::{Table, percent};
use berth_sim::trace::{Trace, Usage, UsageWriter};
use berth_sim::workload::{self, BUILT_IN, LevelMix, Model, Recipe, Spread, Workload, periodicity};

use crate::output::{self, save_or_print};

const FLAVORS_SHOWN: usize = 12;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Boil traces down to a small model that names no VM, project or date
    Analyze(Analyze),
    /// Draw a seeded workload of any size from a model
    Generate(Generate),
    /// List the VMs of a usage trace whose CPU use repeats, as CSV
    Periods(Periods),
}

#[derive(clap::Args)]
pub struct Analyze {
    /// A lifecycle trace, a usage trace, or one of each
    #[arg(required = true, num_args = 1..=2, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// How many usage profiles to look for
    #[arg(long, short = 'k', default_value_t = 4)]
    profiles: usize,
    /// Save the model here
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print the model in place of the tables
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Generate {
    /// A model's file, or one of azure, ovhcloud, ovhcloud-week and chameleon
    model: PathBuf,
    /// VMs running at the start
    #[arg(long, default_value_t = 500)]
    vms: u32,
    /// Start with about this many vCPUs, in place of a number of VMs
    #[arg(long, conflicts_with = "vms")]
    vcpus: Option<u32>,
    /// How long VMs keep coming and going
    #[arg(long, default_value_t = 7.0)]
    days: f64,
    /// The same seed gives the same workload
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many projects own the VMs
    #[arg(long, default_value_t = 20)]
    projects: u32,
    /// Shares of VMs by CPU level, such as 1=50,3=50; the level `none` is the dynamic pool
    #[arg(long, value_name = "MIX")]
    levels: Option<LevelMix>,
    /// Give levels above 1 only to flavors with at most this much RAM
    #[arg(long, value_name = "MIB", requires = "levels")]
    oversold_ram_mib: Option<u32>,
    /// Take the flavors from another model
    #[arg(long, value_name = "MODEL")]
    sizes: Option<PathBuf>,
    /// Keep the number of VMs level, where the model's cloud grows or shrinks
    #[arg(long)]
    steady: bool,
    /// Save the lifecycle trace here; with no file named at all, it is printed
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Save a usage trace here
    #[arg(long, value_name = "FILE")]
    usage: Option<PathBuf>,
    /// Seconds between usage samples
    #[arg(long, default_value_t = 300, requires = "usage")]
    step_s: u32,
    /// Save a bash script of `openstack` commands here
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Periods {
    usage: PathBuf,
    /// The periods to look for
    #[arg(long, value_delimiter = ',', default_value = "1,8,24")]
    hours: Vec<NonZeroU16>,
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Analyze(args) => analyze(args),
        Command::Generate(args) => generate(args),
        Command::Periods(args) => {
            let usage = Usage::read(&args.usage)?;
            save_or_print(None, |out| periodicity::write_periods(&usage, &args.hours, out))
        }
    }
}

fn analyze(args: Analyze) -> anyhow::Result<()> {
    distinct(args.traces.iter().chain(&args.out))?;
    let (mut lifecycle, mut usage) = (None, None);
    for path in &args.traces {
        let second = match Trace::read(path)? {
            Trace::Lifecycle(trace) => lifecycle.replace(trace).is_some(),
            Trace::Usage(trace) => usage.replace(trace).is_some(),
        };
        ensure!(!second, "both traces are of one kind; give a lifecycle trace and a usage trace");
    }
    let model = workload::analyze(lifecycle.as_ref(), usage.as_ref(), args.profiles)?;
    if let Some(path) = &args.out {
        save(path, |out| model.write(out))?;
    }
    if args.json {
        return output::json(&model);
    }
    output::table(&profile_table(&model))?;
    output::line("")?;
    match model.flavors.is_empty() {
        true => output::line("No flavors: the trace has no RAM sizes."),
        false => output::table(&flavor_table(&model)),
    }
}

fn profile_table(model: &Model) -> Table {
    let mut table = Table::new([
        "profile",
        "share",
        "mean CPU",
        "p95 CPU",
        "periodic",
        "arrivals/day",
        "departures/day",
    ]);
    let bounds = |spread: Spread| format!("{:.1}-{:.1}%", spread.min, spread.max);
    for profile in &model.profiles {
        let cpu = profile.cpu.map(|c| [bounds(c.mean_pct), bounds(c.p95_pct), percent(c.periodic)]);
        let [mean, p95, periodic] = cpu.unwrap_or_else(|| ["-"; 3].map(String::from));
        let (name, share) = (profile.name.to_string(), percent(profile.share));
        let (arrivals, departures) = (profile.arrivals_per_day, profile.departures_per_day);
        table.row([name, share, mean, p95, periodic, percent(arrivals), percent(departures)]);
    }
    table
}

fn flavor_table(model: &Model) -> Table {
    let mut table = Table::new(["flavor", "share"]);
    let (shown, rest) = model.flavors.split_at(model.flavors.len().min(FLAVORS_SHOWN));
    for flavor in shown {
        let level = flavor.cpu_level.map(|level| format!(" at {level}:1")).unwrap_or_default();
        let name = format!("{} vCPU, {} MiB{level}", flavor.vcpus.0, flavor.ram_mib.0);
        table.row([name, percent(flavor.share)]);
    }
    if !rest.is_empty() {
        table.row([format!("{} more", rest.len()), percent(rest.iter().map(|f| f.share).sum())]);
    }
    table
}

fn built_in(name: &Path) -> Option<Model> {
    Model::built_in(&name.to_str()?.to_lowercase())
}

fn load(name: &Path) -> anyhow::Result<Model> {
    let model = match built_in(name) {
        Some(model) => model,
        None if name.exists() => Model::read(name)?,
        None => bail!("{} is neither a file nor one of {}", name.display(), BUILT_IN.join(", ")),
    };
    if let Some(credit) = &model.credit {
        output::note(format_args!("Figures from {credit}."));
    }
    Ok(model)
}

fn generate(args: Generate) -> anyhow::Result<()> {
    let outputs = [&args.out, &args.usage, &args.script].into_iter().flatten();
    for model in args.sizes.iter().chain([&args.model]) {
        distinct(outputs.clone().chain(built_in(model).is_none().then_some(model)))?;
    }
    let mut model = load(&args.model)?;
    if let Some(sizes) = &args.sizes {
        model.flavors = load(sizes)?.flavors;
    }
    let mut recipe = Recipe {
        projects: args.projects,
        levels: args.levels,
        oversold_ram_mib: args.oversold_ram_mib.map(Mib),
        steady: args.steady,
        ..Recipe::new(args.vms, args.days, args.seed)
    };
    if let Some(vcpus) = args.vcpus {
        let flavors = recipe.catalogue(&model)?;
        let vms: f64 = flavors.iter().map(|flavor| flavor.share).sum();
        let sold: f64 = flavors.iter().map(|flavor| flavor.share * f64::from(flavor.vcpus)).sum();
        recipe.vms = (f64::from(vcpus) * vms / sold).ceil() as u32;
    }
    let workload = Workload::generate(&model, &recipe)?;
    let trace = &workload.lifecycle;

    // First, as it is the one that can still be refused.
    if let Some(path) = &args.usage {
        let usage = workload.usage(args.step_s)?;
        let mut usage = output::progress(trace.vms.len() as u64).wrap_iter(usage);
        save(path, |out| {
            let mut writer = UsageWriter::new(out)?;
            usage.try_for_each(|series| writer.write(&series))?;
            writer.finish()
        })?;
    }
    if let Some(path) = &args.script {
        save(path, |out| workload::write_script(trace, out))?;
    }
    if args.out.is_some() || outputs.count() == 0 {
        save_or_print(args.out.as_deref(), |out| trace.write(out))?;
    }
    let last = trace.vms.iter().filter(|vm| vm.end.is_none()).count();
    output::note(format_args!(
        "{} VMs in all: {} at the start, {last} at the end.",
        trace.vms.len(),
        recipe.vms
    ));
    if last > 2 * recipe.vms as usize {
        output::note("The model's cloud grows; --steady keeps its size.");
    }
    Ok(())
}
