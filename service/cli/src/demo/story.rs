//! What happens in the demo's cloud. Every figure and reason in the account is read back from the
//! service.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use berth_engine::ids::{DecisionId, HostId, ProjectId};
use berth_engine::size::Size;
use berth_sim::DAY_S;
use berth_sim::report::Table;
use berth_sim::workload::{Model, Recipe, Spread, Workload};
use serde::Deserialize;
use serde_json::{Value, json};

use super::cloud::{CORES, CPU_RATIO, Cloud, HOSTS, Load, RACKS, RAM_GIB, STEP_S, host_name};
use crate::output::{self, line};

/// Few enough to fit before their use is known, and enough to reach every rack.
const VMS: u32 = 130;
const DAYS: i64 = 4;
/// From the busiest to the quietest.
const PROJECTS: [&str; 6] = ["shop", "media", "bank", "builds", "clinic", "outlet"];
const RAM_RATIO_MAX: f64 = 1.5;
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// Returns the VMs' use, and the decision that was a refusal.
pub async fn tell(cloud: &mut Cloud, seed: u64) -> Result<(Vec<Load>, DecisionId)> {
    cloud.list_inventory().await?;
    line(format!(
        "Berth is running on a generated cloud: {HOSTS} hosts of {CORES} cores and {RAM_GIB} GiB, \
         in {RACKS} racks.\n\nIts tenants have these rules:"
    ))?;
    set_rule(cloud, "bank", "alone", "rack", &[]).await?;
    set_rule(cloud, "clinic", "friends", "host", &["media"]).await?;
    set_rule(cloud, "shop", "enemies", "host", &["outlet"]).await?;

    let loads = populate(cloud, seed).await?;
    move_ratios(cloud, &loads).await?;

    line("\nMore VMs arrive. Berth's stored decisions say where each went, and why:")?;
    for (project, vcpus, ram_gib, level) in
        [("bank", 4, 16, "1"), ("outlet", 2, 4, "3"), ("clinic", 2, 8, ""), ("media", 2, 56, "")]
    {
        explain(cloud, project, Size::new(vcpus, ram_gib * 1024, level.parse().ok())).await?;
    }
    line("\nA new tenant asks for more than this cloud can give:")?;
    set_rule(cloud, "vault", "alone", "rack", &[]).await?;
    let refusal = explain(cloud, "vault", Size::new(2, 4096, None)).await?;

    let audit: Value = cloud.berth.get("/v1/violations").await?;
    let broken = audit["violations"].as_array().context("the audit has no list")?.len();
    line(format!("\nThe audit finds {broken} broken rules."))?;
    Ok((loads, refusal))
}

async fn set_rule(
    cloud: &Cloud,
    project: &str,
    kind: &str,
    level: &str,
    others: &[&str],
) -> Result<()> {
    let rules = json!({"rules": [{"kind": kind, "level": level, "projects": others}]});
    cloud.put(&format!("/v1/projects/{project}/isolation"), rules).await?;
    line(match (kind, others.join(", ")) {
        ("friends", others) => format!("  {project} shares a {level} only with {others}"),
        ("enemies", others) => format!("  {project} never shares a {level} with {others}"),
        _ => format!("  {project} shares no {level} with anyone"),
    })
}

/// Azure's sizes and CPU use, for VMs that all stay. Azure publishes no RAM use, so that is made up.
fn workload(seed: u64) -> Result<Workload> {
    let mut model = Model::built_in("azure").context("the model is built in")?;
    for profile in &mut model.profiles {
        (profile.arrivals_per_day, profile.departures_per_day) = (0.0, 0.0);
        profile.ram_peak_pct = Some(Spread { min: 20.0, max: 90.0, average: None });
    }
    let recipe = Recipe {
        projects: PROJECTS.len() as u32,
        levels: "none=80,1=10,3=10".parse().ok(),
        ..Recipe::new(VMS, DAYS as f64, seed)
    };
    Ok(Workload::generate(&model, &recipe)?)
}

/// The generator numbers its projects from the busiest.
fn project_name(generated: Option<&ProjectId>) -> Option<&'static str> {
    let number: usize = generated?.as_str().strip_prefix("project-")?.parse().ok()?;
    PROJECTS.get(number - 1).copied()
}

async fn populate(cloud: &mut Cloud, seed: u64) -> Result<Vec<Load>> {
    let workload = workload(seed)?;
    let mut vms = Vec::new();
    for (vm, series) in workload.lifecycle.vms.iter().zip(workload.usage(STEP_S)?) {
        vms.push((project_name(vm.project.as_ref()).context("a VM has no project")?, vm, series));
    }
    // In so small a cloud, the tenants that few hosts suit must be there before it fills.
    vms.sort_by_key(|(project, ..)| !["bank", "clinic", "outlet"].contains(project));
    let (mut loads, bar) = (Vec::new(), output::progress(VMS.into()));
    for (project, vm, series) in bar.wrap_iter(vms.into_iter()) {
        let (instance, answer) = cloud.boot(project, &vm.size()).await?;
        loads.extend(answer.hosts.first().map(|host| Load { instance, host: host.uuid, series }));
    }
    bar.finish_and_clear();
    line(format!(
        "\nThey booted {VMS} VMs, and Berth placed {} through POST /v1/decisions.\n\
         Sizes and CPU use follow CloudFactory's figures for Azure. RAM use is made up.",
        loads.len()
    ))?;
    Ok(loads)
}

async fn move_ratios(cloud: &Cloud, loads: &[Load]) -> Result<()> {
    let now = chrono::Utc::now().timestamp();
    for day in (0..DAYS).rev() {
        let end = now - day * DAY_S;
        let times = (end - DAY_S + i64::from(STEP_S)..=end).step_by(STEP_S as usize);
        cloud.report(loads, times).await?;
    }
    let policy = json!({"ratios": {"mode": "apply", "ram": {"max": RAM_RATIO_MAX}}});
    settled_ratios(cloud).await?;
    cloud.put("/v1/policy", policy).await?;
    let ratios = settled_ratios(cloud).await?;

    line(format!(
        "\nEvery host began with a CPU ratio of {CPU_RATIO} and a RAM ratio of 1. From {DAYS} days of \
         usage,\nBerth has set each host's own. A ratio falls at once, and climbs to its target \
         over hours.\n"
    ))?;
    let columns = ["host", "VMs", "vCPUs", "CPU ratio", "target", "RAM ratio", "target"];
    let mut table = Table::new(columns.into_iter().chain(["projects"]));
    for host in &ratios.hosts {
        let detail: HostDetail = cloud.berth.get(&format!("/v1/hosts/{}", host.uuid)).await?;
        let mut projects: Vec<_> = detail.residents.iter().map(|vm| vm.project.as_str()).collect();
        projects.sort_unstable();
        projects.dedup();
        let vcpus: u32 = detail.residents.iter().map(|vm| vm.vcpus).sum();
        let [[cpu, cpu_target], [ram, ram_target]] = [&host.cpu, &host.ram].map(|ratio| {
            [format!("{} -> {:.2}", ratio.original, ratio.current), format!("{:.2}", ratio.advised)]
        });
        let (name, vms) = (host_name(host.uuid), detail.residents.len().to_string());
        let projects = projects.join(" ");
        table.row([name, vms, vcpus.to_string(), cpu, cpu_target, ram, ram_target, projects]);
    }
    output::table(&table)
}

/// The ratios, once the service's loop has taken in all that it was sent.
async fn settled_ratios(cloud: &Cloud) -> Result<Ratios> {
    let settled = async {
        loop {
            let ratios: Ratios = cloud.berth.get("/v1/ratios").await?;
            if !ratios.pending {
                return Ok(ratios);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(LONGEST_WAIT, settled).await.context("the ratio loop did not finish")?
}

/// Boots a VM, and tells what its stored decision says.
async fn explain(cloud: &mut Cloud, project: &str, size: Size) -> Result<DecisionId> {
    let (_, answer) = cloud.boot(project, &size).await?;
    let why: Explanation = cloud.berth.get(&format!("/v1/decisions/{}", answer.id)).await?;
    let level = size.cpu_level.map(|level| format!(" at {level}:1")).unwrap_or_default();
    let vm = format!("{project}, {} vCPUs{level} and {} GiB", size.vcpus.0, size.ram_mib.0 / 1024);
    match why.hosts.first() {
        None => line(format!("\n  {vm}: refused"))?,
        Some(best) => {
            let terms = best.terms.iter().map(|(name, term)| (name, term.value * term.weight));
            let mut terms: Vec<_> = terms.filter(|(_, part)| part.abs() >= 0.005).collect();
            terms.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
            let terms: Vec<_> = terms.iter().map(|(name, n)| format!("{name} {n:+.2}")).collect();
            line(format!(
                "\n  {vm}: {}\n    ranked first of {} that could take it, with a score of {:.2} ({})",
                host_name(best.uuid),
                why.hosts.len() + why.outranked,
                best.score,
                terms.join(", "),
            ))?;
        }
    }
    for Rejection { message, hosts } in why.rejections {
        let which = match hosts[..] {
            [host] => host_name(host),
            _ => format!("each of {} hosts", hosts.len()),
        };
        line(format!("    {which} {message}"))?;
    }
    Ok(answer.id)
}

#[derive(Deserialize)]
struct Ratios {
    pending: bool,
    hosts: Vec<HostRatios>,
}

#[derive(Deserialize)]
struct HostRatios {
    uuid: HostId,
    cpu: Ratio,
    ram: Ratio,
}

#[derive(Deserialize)]
struct Ratio {
    original: f64,
    current: f64,
    advised: f64,
}

#[derive(Deserialize)]
struct HostDetail {
    residents: Vec<Resident>,
}

#[derive(Deserialize)]
struct Resident {
    project: String,
    vcpus: u32,
}

#[derive(Deserialize)]
struct Explanation {
    hosts: Vec<Scored>,
    outranked: usize,
    rejections: Vec<Rejection>,
}

#[derive(Deserialize)]
struct Scored {
    uuid: HostId,
    score: f64,
    terms: BTreeMap<String, Term>,
}

#[derive(Deserialize)]
struct Term {
    value: f64,
    weight: f64,
}

#[derive(Deserialize)]
struct Rejection {
    message: String,
    hosts: Vec<HostId>,
}
