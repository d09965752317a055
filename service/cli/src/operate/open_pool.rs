//! `berth open-pool`.

use anyhow::Result;
use reqwest::Method;
use serde_json::json;

use super::Session;
use super::isolation::owner_cell;
use super::names::{is_id, only};
use crate::client::path;
use crate::exit::Exit;
use crate::view::{View, items, keyed, rows, text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the pool, its schedulers, and the rules that some have yet to learn. Exits with 7 if
    /// there are any
    Show,
    /// Stop waiting for a scheduler that will never run again with its present state folder
    Retire {
        /// Its name or id
        scheduler: String,
    },
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    let pool = session.get("/v1/open-pool").await?;
    if let Command::Retire { scheduler } = command {
        let named = items(&pool["schedulers"]).iter().filter(|each| each["name"] == *scheduler);
        let id = match is_id(&scheduler) {
            true => scheduler.clone(),
            false => only("scheduler", &scheduler, named.map(|each| text(&each["id"])).collect())?,
        };
        let at = path(&["open-pool", "schedulers", id.trim()], &[])?;
        return session.client.call(Method::DELETE, &at, None::<&()>).await;
    }
    let pending = session.project_names().await.put_in(&pool["pending"]);
    let waiting = items(&pending).iter();
    let waiting = waiting.map(|each| vec![owner_cell(&each["owner"]), each["schedulers"].clone()]);
    let usable = items(&pool["hosts"]).iter().filter(|host| host["usable"] == true).count();
    let advice = match (pool["aggregate"].is_null(), usable, items(&pool["schedulers"]).len()) {
        (true, ..) => Some("There is no open pool: name an aggregate in the policy's `open_pool`."),
        (_, 0, _) => Some("No host is usable, so an outage would refuse every boot."),
        (.., 0) => {
            Some("No scheduler has a grant: set `[berth] on_outage = open_pool`, and boot a VM.")
        }
        _ => None,
    };
    let keys = ["name", "id", "up_to_date", "last_call"];
    View::of(&pool)
        .fields(keyed(&pool, &["aggregate", "unprotected_projects"]))
        .table(&[&["scheduler"], &keys[1..]].concat(), rows(&pool["schedulers"], &keys))
        .table(&["host", "usable"], rows(&pool["hosts"], &["name", "usable"]))
        .table(&["pending_rules_of", "waiting_for"], waiting)
        .notes(advice)
        .print(session.format)?;
    Exit::Problem.unless(pending == json!([]), "some rules are pending")
}
