//! `berth-agent`, for compute hosts. It measures, and carries out the engine's pinning plans.

mod affinity;
mod backlog;
mod cgroup;
mod client;
mod daemon;
mod files;
#[cfg(test)]
#[path = "../../sim/tests/input/fuzz.rs"]
mod fuzz;
mod guest;
mod hook;
mod hwloc;
mod libvirt;
mod machine;
mod nova_conf;
mod pinner;
mod plan;
mod probe;
mod settings;
mod state;
mod status;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use self::daemon::Daemon;
use self::settings::Settings;
use self::state::StateDir;

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[arg(long, global = true, value_name = "FILE", env = "BERTH_AGENT_CONFIG")]
    #[arg(default_value = "/etc/berth-agent/agent.toml")]
    config: PathBuf,
    #[arg(long, global = true, value_name = "DIR", env = "BERTH_AGENT_STATE_DIR")]
    #[arg(default_value = "/var/lib/berth-agent")]
    state_dir: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Measures the host and its guests, and reports to Berth. Pins only after `pin`
    Run,
    /// Shows the pools as they are, or as `pin` would make them
    Status,
    /// Pins the guests, now and from now on
    Pin,
    /// Undoes every pin, and goes back to observing
    Unpin,
    /// Prints the CPUs that each vCPU would get on any machine. Changes nothing
    Plan(plan::Arguments),
    /// Inside a VM with a CPU template: keeps the load on its strongest vCPUs
    Guest(guest::Arguments),
    /// For libvirt to call, with the domain's XML as input
    Hook {
        #[arg(allow_hyphen_values = true, num_args = 2.., value_name = "DOMAIN OPERATION")]
        words: Vec<String>,
    },
    /// Keeps a starting guest's threads on its CPUs until libvirt has finished with them
    #[command(hide = true)]
    Escort { name: String },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    log.with_ansi(std::io::stderr().is_terminal()).without_time().init();
    match run(Arguments::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("berth-agent: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(Arguments { config, state_dir, command }: Arguments) -> Result<()> {
    let dir = StateDir(state_dir);
    let daemon = || Daemon::new(Settings::read(&config)?, dir.clone());
    match command {
        Command::Run => until_stopped(daemon()?.run()).await,
        Command::Status => daemon()?.status(),
        Command::Pin => daemon()?.pin().await,
        Command::Unpin => {
            pinner::unpin(&Settings::read(&config)?, &dir)?;
            // Otherwise the service would count on the pins until the next heartbeat.
            if let Err(error) = async { daemon()?.converse().await }.await {
                tracing::warn!("Berth has not been told: {error:#}");
            }
            Ok(())
        }
        Command::Plan(arguments) => plan::run(&arguments, std::io::stdout().lock()),
        Command::Guest(arguments) => until_stopped(guest::run(arguments)).await,
        Command::Hook { words } => hook::run(&config, &dir, &words[0], &words[1]).await,
        Command::Escort { name } => hook::escort(&Settings::read(&config)?, &dir, &name),
    }
}

/// Drops `work` on SIGTERM or Ctrl-C.
async fn until_stopped(work: impl Future<Output = Result<()>>) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    tokio::select! {
        outcome = work => outcome,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}
