//! `berth simulate evacuate`.

use berth_sim::evacuate::Scenario;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// How many racks the cloud has
    #[arg(long, value_name = "N", default_value_t = 4)]
    racks: u32,
    /// Hosts in a rack
    #[arg(long, value_name = "N", default_value_t = 25)]
    rack_hosts: u32,
    /// How long the cloud is filled and watched before the loss
    #[arg(long, value_name = "N", default_value_t = 4)]
    days: u32,
    /// Fill the cloud without keeping room for the loss of a rack
    #[arg(long)]
    no_reserve: bool,
    /// Evacuations in flight
    #[arg(long, value_name = "N", default_value_t = 100)]
    at_once: u32,
    /// Seeds the VMs, their use, and the order of evacuation
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(
    Args { racks, rack_hosts, days, no_reserve, at_once, seed, json }: Args,
) -> anyhow::Result<()> {
    let study =
        Scenario { racks, rack_hosts, days, has_reserve: !no_reserve, at_once, seed }.run()?;
    output::study(json, &study, study.summary(), &study.table())
}
