//! `berth reserve` and `berth emergency`.

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};

use super::Session;
use super::plans::{hosts_of, with_outcome};
use crate::exit::Exit;
use crate::view::{View, items, keyed, pick, rows};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each reserve, and the hosts that keep it. Exits with 7 if one is lost
    Show,
    /// Say where the VMs would go if these died. Exits with 7 if any has no place
    WhatIf {
        /// Hosts, or racks and other domains. `rack:r7` says which is meant
        #[arg(value_name = "HOST_OR_RACK", required = true)]
        targets: Vec<String>,
        /// Let a VM that fits nowhere else leave its zone and its aggregates
        #[arg(long)]
        anywhere: bool,
    },
}

#[derive(clap::Subcommand)]
pub enum Emergency {
    /// Say whether an emergency is declared
    Show,
    /// Let evacuations and drains go past the CPU forecast. Rules and RAM still bind
    Start {
        /// For the record
        #[arg(long)]
        reason: String,
        /// When it ends by itself [default: 60]
        #[arg(long, value_name = "N")]
        minutes: Option<u32>,
    },
    /// End it before its time
    End,
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    match command {
        Command::Show => show(session).await,
        Command::WhatIf { targets, anywhere } => {
            let lose = hosts_of(session, &targets).await?;
            let body = json!({"lose": lose, "anywhere": anywhere.then_some(true)});
            let answer: Value =
                session.client.call(Method::POST, "/v1/reserve/what-if", Some(&body)).await?;
            let (named, columns) =
                (session.names().await.put_in(&answer), ["instance", "from", "to"]);
            let view = View::of(&answer).table(&columns, rows(&named["moves"], &columns));
            let [placed, blocked] = ["moves", "blocked"].map(|list| items(&answer[list]).len());
            let verdict = format!("{placed} of {} VMs would have a place.", placed + blocked);
            with_outcome(view, &named, session.format).notes([verdict]).print(session.format)?;
            Exit::Problem.unless(blocked == 0, "the cloud would not survive this loss")
        }
    }
}

async fn show(session: &Session) -> Result<()> {
    let answer = session.get("/v1/reserve").await?;
    let named = session.names().await.put_in(&answer);
    let fields =
        ["hosts_in_service", "hosts_in_use", "standby_hosts", "spare_hosts", "stranded_instances"];
    let columns = ["reserve", "state", "why", "standby", "worst_loss"];
    let reserves = items(&named["reserves"]);
    View::of(&answer)
        .fields(keyed(&answer, &fields))
        .table(&columns, reserves.iter().map(|reserve| pick(reserve, &columns)))
        .notes(reserves.is_empty().then_some("The policy has no `reserves`."))
        .print(session.format)?;
    Exit::Problem.unless(reserves.iter().all(|it| it["state"] != "lost"), "a reserve is lost")
}

pub async fn emergency(session: &Session, command: Emergency) -> Result<()> {
    let (method, body) = match command {
        Emergency::Show => (Method::GET, None),
        Emergency::Start { reason, minutes } => {
            (Method::PUT, Some(json!({"reason": reason, "minutes": minutes})))
        }
        Emergency::End => (Method::DELETE, None),
    };
    let state: Value = session.client.call(method, "/v1/emergency", body.as_ref()).await?;
    View::of(&state).fields(keyed(&state, &["active", "until", "reason"])).print(session.format)
}
