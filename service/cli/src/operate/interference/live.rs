//! A service's profiles, and what it knows of its hosts.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use berth_engine::interference::{IndexModel, Profile, Reading};
use berth_sim::interference::{corun, perf};
use berth_sim::output::check_outputs;
use clap::value_parser;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use super::{Runs, SERIES_HEADER, Session, choose, series_rows};
use crate::client::path;
use crate::exit::Exit;
use crate::output;
use crate::view::{View, items, keyed, rows, text};

const ATTACHED: [&str; 3] = ["attached_to.images", "attached_to.flavors", "attached_to.projects"];
/// Well inside an agent's interval, so that no report is missed.
const POLL: Duration = Duration::from_secs(2);

fn at(profile: &str) -> Result<String> {
    path(&["interference", "profiles", profile], &[])
}

pub async fn index_model(session: &Session) -> Result<IndexModel> {
    let given = session.get("/v1/policy").await?["interference"]["indices"].take();
    Ok(serde_json::from_value::<Option<_>>(given)?.unwrap_or_default())
}

pub async fn hosts(session: &Session) -> Result<()> {
    let answer = session.get("/v1/interference/hosts").await?;
    let keys = ["name", "source", "contention.slowdown", "contention.signal", "cost"];
    let calm = items(&answer["hosts"]).is_empty();
    View::of(&answer)
        .table(&["host", "source", "slowdown", "signal", "cost"], rows(&answer["hosts"], &keys))
        .notes(calm.then_some("No host is known to be contended."))
        .print(session.format)
}

pub async fn list(session: &Session) -> Result<()> {
    let answer = session.get("/v1/interference/profiles").await?;
    let means = ["name", "mean.cpu", "mean.faults", "mean.hierarchy", "mean.misses", "own_model"];
    let keys = [&means[..], &ATTACHED].concat();
    let header: Vec<&str> = keys.iter().filter_map(|key| key.rsplit('.').next()).collect();
    let named = session.project_names().await.put_in(&answer["profiles"]);
    View::of(&answer).table(&header, rows(&named, &keys)).print(session.format)
}

pub async fn show(session: &Session, profile: &str) -> Result<()> {
    let answer = session.get(&at(profile)?).await?;
    let Profile { series, .. } = serde_json::from_value(answer.clone())?;
    let named = session.project_names().await.put_in(&answer);
    View::of(&answer)
        .fields(keyed(&named, &[&ATTACHED[..], &["series.cores", "slowdown"]].concat()))
        .table(&SERIES_HEADER, series_rows(&series))
        .print(session.format)
}

#[derive(clap::Args)]
pub struct SetArgs {
    profile: String,
    #[command(flatten)]
    runs: Runs,
    /// Which run, if there are several [default: the profile's name]. With runs of it beside
    /// neighbours, the profile gets a model of its own
    #[arg(long)]
    run: Option<String>,
    /// An image's id. These three can be repeated
    #[arg(long)]
    image: Vec<Uuid>,
    /// A flavor's name
    #[arg(long)]
    flavor: Vec<String>,
    /// A project's name or id
    #[arg(long)]
    project: Vec<String>,
}

pub async fn set(session: &Session, args: SetArgs) -> Result<()> {
    let (runs, indices) = (args.runs.read()?, index_model(session).await?);
    let namesake = Some(args.profile.as_str()).filter(|_| runs.len() > 1);
    let run = choose(&runs, args.run.as_deref().or(namesake))?;
    let slowdown = match corun::fit(&runs, &indices) {
        Ok(models) => models.applications.get(&run.name).map(|fitted| fitted.model),
        Err(corun::Unfit::NoPairs) => None,
        Err(why) => return Err(Exit::Invalid.with(why).into()),
    };
    let mut projects = Vec::new();
    for project in &args.project {
        projects.push(session.project(project).await?);
    }
    let attached = json!({"images": args.image, "flavors": args.flavor, "projects": projects});
    let body =
        json!({"series": run.series(&indices), "slowdown": slowdown, "attached_to": attached});
    session.client.call::<Value>(Method::PUT, &at(&args.profile)?, Some(&body)).await?;
    list(session).await
}

pub async fn delete(session: &Session, profile: &str) -> Result<()> {
    session.client.call(Method::DELETE, &at(profile)?, None::<&()>).await
}

#[derive(clap::Args)]
pub struct RecordArgs {
    /// A host's name or id. Each of its VMs becomes a run, named by its id
    host: String,
    /// How long to record. With 0, the latest report alone
    #[arg(long, default_value_t = 300, value_parser = value_parser!(u32).range(..=86_400))]
    seconds: u32,
    /// Save it here, in place of printing it
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub async fn record(session: &Session, args: RecordArgs) -> Result<()> {
    check_outputs([], &[&args.out])?;
    let at = path(&["interference", "hosts", &session.host(&args.host).await?], &[])?;
    let (start, bar) = (Instant::now(), output::progress(args.seconds.into()));
    let (mut runs, mut last) = (BTreeMap::<String, Vec<(f64, Reading)>>::new(), Value::Null);
    for polls in 0..=args.seconds / POLL.as_secs() as u32 {
        sleep_until(start + POLL * polls).await;
        bar.set_position(start.elapsed().as_secs());
        let report = match session.get(&at).await {
            // What is already recorded outlasts a restart of the service.
            Err(error) if polls > 0 && Exit::of(&error) == Exit::Unavailable => continue,
            report => report?,
        };
        let is_new = report["received_at"] != last["received_at"];
        for guest in items(&report["guests"]).iter().filter(|_| is_new) {
            let entry = serde_json::from_value(json!([guest["seconds"], guest["reading"]]))?;
            runs.entry(text(&guest["instance"])).or_default().push(entry);
        }
        last = report;
    }
    Exit::NotFound.unless(!runs.is_empty(), "the host's agent reported no VM")?;
    let cores = serde_json::from_value(last["cores"].take())?;
    let text: String = runs.iter().map(|(vm, readings)| perf::write(vm, cores, readings)).collect();
    output::save_or_print(args.out.as_deref(), |out| out.write_all(text.as_bytes()))
}
