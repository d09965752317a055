//! The `berth` command. Each subcommand has a module of its own.

mod client;
mod demo;
mod export;
mod output;
mod ratios;
mod serve;
mod simulate;
mod workload;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "berth", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the service
    Serve(serve::Args),
    /// Try Berth on a generated cloud, touching nothing real
    Demo(demo::Args),
    /// Show allocation ratios, or put back the original ones
    Ratios(ratios::Args),
    /// Replay traces offline
    #[command(subcommand)]
    Simulate(simulate::Simulate),
    /// Analyse a cloud's traces, and generate workloads like them
    #[command(subcommand)]
    Workload(workload::Command),
    /// Write a live cloud's history as a lifecycle trace
    Export(export::Args),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Ratios(args) => ratios::run(args),
        Command::Simulate(command) => simulate::run(command),
        Command::Workload(command) => workload::run(command),
        Command::Export(args) => export::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("berth: {error:#}");
            ExitCode::FAILURE
        }
    }
}
