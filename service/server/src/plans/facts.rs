//! What a plan must know that the fleet does not. It is read when needed, and only of VMs that are
//! about to move.

use anyhow::Result;
use berth_engine::decide::{GroupPolicy, GroupTerms};
use berth_engine::evidence::Phase;
use berth_engine::ids::{InstanceId, Name, ServerGroupId};
use berth_engine::moves::{Constraints, Move, Needs, Stay};
use berth_engine::oversell::{Resource, Status};
use foldhash::HashMap;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::{Step, StepState, cells, table};
use crate::app::App;
use crate::clock;
use crate::cloud::Cloud;
use crate::cloud::nova::{Aggregate, Server};
use crate::ratios::standing::Standings;
use crate::ratios::tables::{Docs, STANDINGS};
use crate::store::decisions::{self, Filter};

/// Nova's words for a host that is not in the VM's cell.
const UNKNOWN_HOST: &str = "could not be found";
const CALLS_AT_ONCE: usize = 6;
/// Extra specs that give a guest something that most Nova releases cannot migrate live.
const DEVICES: [&str; 3] = ["pci_passthrough:alias", "accel:device_profile", "hw:tpm_version"];

type Groups = Mutex<HashMap<ServerGroupId, Option<GroupTerms>>>;

/// All but what is particular to a VM.
pub(super) async fn of_hosts(app: &App) -> Result<Constraints> {
    let pool = app.store.pool();
    let mut constraints =
        Constraints { cells: cells::read(pool).await?, ..Constraints::at(clock::now()) };
    for plan in table::run_this_hour(pool).await? {
        let tried = plan.in_state(StepState::Failed).filter(|(_, it)| it.attempts > 0);
        tried.for_each(|(_, failed)| avoid(&mut constraints, failed));
    }
    if let Some(follower) = &app.follower {
        let is_fence = |aggregate: &&Aggregate| {
            aggregate
                .metadata
                .keys()
                .any(|key| key != "availability_zone" && !key.starts_with("berth:"))
        };
        let aggregates = follower.cloud.aggregates().await?;
        let fences = aggregates.iter().filter(is_fence);
        constraints.fences = fences.filter_map(|aggregate| aggregate.name.parse().ok()).collect();
    }
    let standings = Docs::read(pool, STANDINGS, None).await?;
    let hosts: Vec<_> = app.store.read(|fleet| fleet.host_ids());
    let distress = move |host| {
        let standings: Standings = standings.get(host)?;
        let is_retreating =
            |resource: &Resource| standings.of(*resource).status == Status::Retreating;
        Some((host, Resource::BOTH.into_iter().rfind(is_retreating)?))
    };
    let distressed = move || hosts.into_iter().filter_map(distress).collect();
    constraints.distressed = tokio::task::spawn_blocking(distressed).await?;
    Ok(constraints)
}

/// Nova refuses a move to another cell at once, with no scheduling round to show the source's cell.
fn avoid(Constraints { cells, failed, .. }: &mut Constraints, tried: &Step) {
    let Move { from, to, .. } = tried.step;
    failed.insert((from, to));
    let is_unknown = tried.note.as_ref().is_some_and(|why| why.contains(UNKNOWN_HOST));
    let may_be_the_cell = is_unknown && !cells.contains_key(&from);
    let cell = cells.get(&to).filter(|cell| cells.values().any(|other| other != *cell));
    if let Some(cell) = cell.filter(|_| may_be_the_cell) {
        failed.extend(cells.iter().filter(|(_, it)| *it == cell).map(|(to, _)| (from, *to)));
    }
}

pub(super) async fn of_vms(app: &App, ids: Vec<InstanceId>) -> Result<Vec<(InstanceId, Needs)>> {
    let groups = &Groups::default();
    let read = |id| async move {
        let needs = match &app.follower {
            Some(follower) => ask_nova(app, &follower.cloud, id, groups).await?,
            None => recall(app, id).await?,
        };
        anyhow::Ok((id, needs))
    };
    stream::iter(ids).map(read).buffer_unordered(CALLS_AT_ONCE).try_collect().await
}

/// With no cloud, a server group's policy is known only from the decision that placed the VM.
async fn recall(app: &App, id: InstanceId) -> Result<Needs> {
    let Some(group) = app.store.read(|fleet| fleet.instance(id)?.belonging.group) else {
        return Ok(Needs::default());
    };
    let filter = Filter { instance: Some(id), ..Filter::default() };
    let found = decisions::find(app.store.pool(), &filter, 10).await?;
    Ok(match found.iter().find_map(|decision| decision.record.group_terms) {
        Some((policy, max_per_host)) => {
            let terms = GroupTerms { policy, max_per_host, members: Vec::new() };
            Needs { group: Some((group, terms)), ..Needs::default() }
        }
        None => Needs { stay: Some(Stay::UnknownGroup), ..Needs::default() },
    })
}

async fn ask_nova(app: &App, cloud: &Cloud, id: InstanceId, groups: &Groups) -> Result<Needs> {
    let Some(server) = cloud.server(id).await?.filter(|server| !server.is_deleted()) else {
        return Ok(Needs { stay: Some(Stay::Gone), ..Needs::default() });
    };
    let is_down = app.store.read(|fleet| {
        let host = fleet.instance(id).and_then(|vm| fleet.host(vm.places[0].host));
        host.is_some_and(|state| state.host.is_down)
    });
    let mut needs = Needs { stay: stay(&server, is_down), ..Needs::default() };
    for (key, value) in &server.flavor.extra_specs {
        let name: Option<Name> = key.strip_prefix("trait:").and_then(|name| name.parse().ok());
        if value == "required" { &mut needs.traits } else { &mut needs.forbidden_traits }
            .extend(name);
    }
    if let Some(&group) = server.server_groups.first() {
        let known = groups.lock().get(&group).cloned();
        let terms = match known {
            Some(terms) => terms,
            None => cloud.server_group(group).await?,
        };
        groups.lock().insert(group, terms.clone());
        // Nova's filter keeps even a group's only member on the host that it is on.
        if terms.as_ref().is_some_and(|terms| terms.policy == GroupPolicy::Affinity) {
            needs.stay = Some(Stay::Affinity);
        }
        needs.group = terms.map(|terms| (group, terms));
    }
    Ok(needs)
}

fn stay(server: &Server, is_down: bool) -> Option<Stay> {
    let specs = &server.flavor.extra_specs;
    let is_encrypted =
        specs.get("hw:mem_encryption").is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let movable: &[&str] =
        if is_down { &["ACTIVE", "SHUTOFF", "ERROR"] } else { &["ACTIVE", "PAUSED"] };
    if server.phase().is_some_and(|phase| phase != Phase::Settled) {
        Some(Stay::Busy)
    } else if !movable.contains(&server.status.as_str()) {
        Some(Stay::Status(server.status.clone()))
    } else if is_down {
        None
    } else if server.locked {
        Some(Stay::Locked)
    } else {
        (is_encrypted || DEVICES.iter().any(|key| specs.contains_key(*key)))
            .then_some(Stay::Devices)
    }
}
