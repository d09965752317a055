//! `berth simulate`: offline studies on the service's own engine.

mod pack;

#[derive(clap::Subcommand)]
pub enum Simulate {
    /// Replay a trace of VMs, and find how many hosts each strategy needs
    Pack(pack::Args),
}

pub fn run(command: Simulate) -> anyhow::Result<()> {
    match command {
        Simulate::Pack(args) => pack::run(args),
    }
}
