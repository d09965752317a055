//! `berth simulate slackvm` and `berth simulate isolation`, which repeat two papers' studies.

use std::path::PathBuf;

use berth_sim::pack::heuristics::{self, Scenario};
use berth_sim::pack::slackvm::{self, Published};
use clap::value_parser;

use super::bar::Bar;
use crate::output;

#[derive(clap::Args)]
pub struct SlackvmArgs {
    /// VMs running at any time
    #[arg(long, default_value_t = 500, value_parser = value_parser!(u32).range(1..=100_000))]
    vms: u32,
    /// How many workloads to average for each mix
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=100))]
    seeds: u32,
    /// SlackVM's published results, to show beside these: dataset,label,cluster,host_count
    #[arg(long, value_name = "CSV", num_args = 1..)]
    reference: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn slackvm(args: SlackvmArgs) -> anyhow::Result<()> {
    let mut published = Published::default();
    args.reference.iter().try_for_each(|path| published.read(path))?;
    let rows = slackvm::run(args.vms, args.seeds, &published, &Bar::new())?;
    output::rows(args.json, &rows, slackvm::table)
}

#[derive(clap::Args)]
pub struct IsolationArgs {
    /// Users who join each day, each with one application and one rule
    #[arg(long, default_value_t = 30)]
    users_a_day: u32,
    /// How long users keep joining
    #[arg(long, default_value_t = 7)]
    days: u32,
    /// Seeds the users, and the FFS search
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Sort by fit alone, and not first by closeness to the application
    #[arg(long)]
    no_affinity: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn isolation(args: IsolationArgs) -> anyhow::Result<()> {
    let IsolationArgs { users_a_day, days, seed, no_affinity, json } = args;
    let rows = Scenario { users_a_day, days, seed, affinity: !no_affinity }.run(&Bar::new())?;
    output::rows(json, &rows, heuristics::table)
}
