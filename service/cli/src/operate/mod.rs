//! The commands that act on a running service, in the habits of the `openstack` client.

mod dedicated;
mod explain;
mod exposure;
mod groups;
mod holds;
mod hosts;
mod interference;
mod isolation;
mod names;
mod open_pool;
mod plans;
mod policy;
mod ratios;
mod reserve;
mod seekers;
mod shadow;
mod status;
mod tokens;
mod violations;
mod what_if;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use berth_server::cloud::Cloud;
use berth_server::settings::Settings;
use serde_json::Value;
use tokio::sync::OnceCell;

pub use self::interference::MachineArgs;
use crate::client::{Client, Connection};
use crate::doctor;
use crate::exit::Exit;
use crate::view::Format;

// What each of these commands takes.
#[derive(clap::Args)]
pub struct Options {
    /// How to print the answer
    #[arg(long, short, global = true, value_enum, default_value = "table")]
    format: Format,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the database, the cloud, Prometheus and Nova's settings, and name each fix
    Doctor(doctor::Args),
    /// Show what Berth knows, who calls it, and whether rules are enforced
    Status,
    /// Show hosts, and what they carry
    #[command(subcommand, alias = "host")]
    Hosts(hosts::Command),
    /// Keep projects apart
    #[command(subcommand)]
    Isolation(isolation::Command),
    /// Show the hosts that rules lock, or export one customer's record
    #[command(subcommand)]
    Dedicated(dedicated::Command),
    /// Show where unprotected projects can boot while Berth is down
    #[command(subcommand)]
    OpenPool(open_pool::Command),
    /// Profile workloads, predict their slowdown, and find contended hosts
    #[command(subcommand)]
    Interference(interference::Command),
    /// Name groups of projects, for isolation rules
    #[command(subcommand, alias = "group")]
    Groups(groups::Command),
    /// Show, try, change or roll back the policy
    #[command(subcommand)]
    Policy(policy::Command),
    /// Say why a VM went where it did, or was refused
    Explain(explain::Args),
    /// List the rules that running VMs break. Exits with 7 if there are any
    Violations(violations::Args),
    /// Measure how well tenants can tell hosts apart (HeteroScore), and say which labels to hide
    Exposure(exposure::Args),
    /// List the projects that discard VMs to get better hardware. Exits with 7 if there are any
    Seekers(seekers::Args),
    /// Show the room that is kept for VMs being placed, or release it
    #[command(subcommand, alias = "hold")]
    Holds(holds::Command),
    /// Show allocation ratios, or put back the original ones
    #[command(subcommand)]
    Ratios(ratios::Command),
    /// Plan to empty hosts or racks. Exits with 7 if any VM cannot leave
    Drain(plans::DrainArgs),
    /// Plan the fewest moves that repair rules, relieve overload and empty hosts
    Rebalance(plans::RebalanceArgs),
    /// Show, approve or cancel plans
    #[command(subcommand, alias = "plan")]
    Plans(plans::Command),
    /// Show the room that is kept for failures, or try a failure out
    #[command(subcommand)]
    Reserve(reserve::Command),
    /// Let evacuations go past the CPU forecast for a time
    #[command(subcommand)]
    Emergency(reserve::Emergency),
    /// Manage Berth's own tokens
    #[command(subcommand, alias = "token")]
    Tokens(tokens::Command),
    /// Compare Nova's choices in shadow mode with Berth's
    Shadow(shadow::Args),
    /// Say where a VM would go, and how many like it fit. Exits with 7 if none does
    WhatIf(what_if::Args),
}

struct Session {
    client: Client,
    format: Format,
    connection: Connection,
    /// Where names are looked up.
    cloud: OnceCell<Option<Cloud>>,
    status: OnceCell<Value>,
}

impl Session {
    async fn open(Options { format, connection }: Options) -> Result<Self> {
        let (client, cloud) = connection.open(&Settings::default()).await?;
        let cloud = OnceCell::new_with(cloud.map(Some));
        Ok(Self { client, format, connection, cloud, status: OnceCell::new() })
    }

    async fn get(&self, path: &str) -> Result<Value> {
        self.client.get(path).await
    }

    async fn status(&self) -> Result<&Value> {
        self.status.get_or_try_init(|| self.get("/v1/status")).await
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(command: Command, options: Options) -> Result<()> {
    let open = Session::open;
    match command {
        Command::Doctor(args) => doctor::run(args, &options.connection, options.format).await,
        Command::Status => status::run(&open(options).await?).await,
        Command::Hosts(command) => hosts::run(&open(options).await?, command).await,
        Command::Isolation(command) => isolation::run(&open(options).await?, command).await,
        Command::Dedicated(command) => dedicated::run(&open(options).await?, command).await,
        Command::OpenPool(command) => open_pool::run(&open(options).await?, command).await,
        Command::Interference(command) => interference::run(command, options).await,
        Command::Groups(command) => groups::run(&open(options).await?, command).await,
        Command::Policy(command) => policy::run(&open(options).await?, command).await,
        Command::Explain(args) => explain::run(&open(options).await?, args).await,
        Command::Violations(args) => violations::run(&open(options).await?, args).await,
        Command::Exposure(args) => exposure::run(options, args).await,
        Command::Seekers(args) => seekers::run(&open(options).await?, args).await,
        Command::Holds(command) => holds::run(&open(options).await?, command).await,
        Command::Ratios(command) => ratios::run(&open(options).await?, command).await,
        Command::Drain(args) => plans::drain(&open(options).await?, args).await,
        Command::Rebalance(args) => plans::rebalance(&open(options).await?, args).await,
        Command::Plans(command) => plans::run(&open(options).await?, command).await,
        Command::Reserve(command) => reserve::run(&open(options).await?, command).await,
        Command::Emergency(command) => reserve::emergency(&open(options).await?, command).await,
        Command::Tokens(command) => tokens::run(&open(options).await?, command).await,
        Command::Shadow(args) => shadow::run(&open(options).await?, args).await,
        Command::WhatIf(args) => what_if::run(&open(options).await?, args).await,
    }
}

/// A JSON or YAML file of keys and values. `-` is standard input.
fn read_document(file: &Path) -> Result<Value> {
    let read = || {
        let text = match file == "-" {
            true => std::io::read_to_string(std::io::stdin())?,
            false => std::fs::read_to_string(file)?,
        };
        // Through YAML's own type, which refuses a repeated key.
        let document: serde_yaml::Value =
            serde_yaml::from_str(text.trim_start_matches('\u{feff}'))?;
        ensure!(document.is_mapping(), "it holds no keys and values");
        Ok(serde_json::to_value(document)?)
    };
    read().with_context(|| Exit::Invalid.with(format!("cannot read {}", file.display())))
}
