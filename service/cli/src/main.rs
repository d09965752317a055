//! The `berth` command. Each subcommand has a module of its own.

mod client;
mod demo;
mod doctor;
mod exit;
mod export;
mod operate;
mod output;
mod serve;
mod simulate;
mod view;
mod workload;

use std::process::ExitCode;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::exit::Exit;

/// It gives memory back after a large inventory, which the system's allocator does not, and it uses
/// huge pages, which shortens the wait for each host that a decision reads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(name = "berth", version, about, after_help = exit::HELP)]
struct Cli {
    /// The entry of clouds.yaml to log in with. It can also follow the command
    #[arg(long = "os-cloud", value_name = "NAME")]
    login: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the service
    Serve(serve::Args),
    /// Try Berth on a generated cloud, touching nothing real
    Demo(demo::Args),
    #[command(flatten)]
    Operate(operate::Command),
    /// Replay traces offline
    #[command(subcommand)]
    Simulate(simulate::Simulate),
    /// Analyse a cloud's traces, and generate workloads like them
    #[command(subcommand)]
    Workload(workload::Command),
    /// Write a live cloud's history as a lifecycle trace
    Export(export::Args),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// The commands that act on a service share options, which the others must not have.
fn grammar() -> clap::Command {
    Cli::command().mut_subcommands(|command| {
        match operate::Command::has_subcommand(command.get_name()) {
            true => operate::Options::augment_args(command),
            false => command,
        }
    })
}

fn run() -> anyhow::Result<()> {
    let matches = grammar().get_matches();
    let Cli { login, command } = Cli::from_arg_matches(&matches)?;
    let fits = login.is_none() || matches!(command, Command::Operate(_));
    Exit::Invalid.unless(fits, "--os-cloud cannot come before this command")?;
    match command {
        Command::Serve(args) => serve::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Operate(command) => {
            let own = matches.subcommand().map_or(&matches, |(_, own)| own);
            let mut options = operate::Options::from_arg_matches(own)?;
            options.connection.os_cloud = options.connection.os_cloud.or(login);
            operate::run(command, options)
        }
        Command::Simulate(command) => simulate::run(command),
        Command::Workload(command) => workload::run(command),
        Command::Export(args) => export::run(args),
        Command::Completions { shell } => {
            // The generator panics on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut grammar(), "berth", &mut script);
            output::save_or_print(None, |out| out.write_all(&script))
        }
    }
}

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    let lines: Vec<String> = format!("{error:#}").lines().map(view::printable).collect();
    output::note(format_args!("berth: {}", lines.join("\n")));
    ExitCode::from(Exit::of(&error) as u8)
}
