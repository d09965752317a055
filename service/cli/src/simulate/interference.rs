//! `berth simulate interference`.

use std::path::PathBuf;

use berth_sim::interference::{perf, placement, study};
use clap::value_parser;
use serde_json::json;

use crate::operate::MachineArgs;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Runs as `scripts/corun.py` records them [default: those that come with Berth]
    #[arg(value_name = "PERF_CSV")]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    machine: MachineArgs,
    /// VMs in the synthetic cloud
    #[arg(long, default_value_t = 2000, value_parser = value_parser!(u32).range(100..=20_000))]
    vms: u32,
    /// Seeds the synthetic cloud
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (runs, source) = match args.runs.is_empty() {
        true => (
            study::built_in(),
            "Measured on 2 cores that other work was also using, so mostly noise",
        ),
        false => (perf::read_all(&args.runs, args.machine.into())?, "Measured in your runs"),
    };
    let (measured, synthetic) = (study::run(&runs)?, placement::run(args.vms, args.seed));
    if args.json {
        return output::json(&json!({"measured": measured, "synthetic_placement": synthetic}));
    }
    let indices = match measured.has_hardware_counters {
        true => "with all four indices",
        false => "with no hardware counters, so with I1 and I2 alone",
    };
    output::line(format_args!("{source}, {indices}:"))?;
    for table in measured.tables() {
        output::table(&table).and_then(|()| output::line(""))?;
    }
    output::line("Placement in a SYNTHETIC cloud, whose counters and slowdowns are made up:")?;
    output::table(&placement::table(&synthetic))
}
