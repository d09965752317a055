//! `berth simulate`: offline studies on the service's own engine.

mod bar;
mod evacuate;
mod interference;
mod neighbours;
mod overcommit;
mod pack;
mod papers;

#[derive(clap::Subcommand)]
pub enum Simulate {
    /// Replay a trace of VMs, and find how many hosts each strategy needs
    Pack(pack::Args),
    /// Repeat SlackVM's study: 15 mixes of CPU levels, on shared hosts and on a cluster each
    Slackvm(papers::SlackvmArgs),
    /// Compare the seven searches on 40,320 hosts whose users all have isolation rules
    Isolation(papers::IsolationArgs),
    /// Replay an attacker who copies a victim's request, and measure the defences and their cost
    Exposure(neighbours::ExposureArgs),
    /// Replay tenants who discard VMs to get better hardware, and measure the defences
    Seeking(neighbours::SeekingArgs),
    /// Oversell hosts under an endless queue of VMs, and compare predictors
    Overcommit(overcommit::Args),
    /// Lose a rack of a full, oversold cloud, and evacuate its VMs
    Evacuate(evacuate::Args),
    /// Predict measured co-run slowdowns, and show what avoiding them costs
    Interference(interference::Args),
}

pub fn run(command: Simulate) -> anyhow::Result<()> {
    match command {
        Simulate::Pack(args) => pack::run(args),
        Simulate::Evacuate(args) => evacuate::run(args),
        Simulate::Slackvm(args) => papers::slackvm(args),
        Simulate::Isolation(args) => papers::isolation(args),
        Simulate::Exposure(args) => neighbours::exposure(args),
        Simulate::Seeking(args) => neighbours::seeking(args),
        Simulate::Overcommit(args) => overcommit::run(args),
        Simulate::Interference(args) => interference::run(args),
    }
}
