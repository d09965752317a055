//! The class of hardware that a VM is due.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::detect::Tally;
use super::{Class, Defence, class_of};
use crate::decide::Request;
use crate::fleet::{Fleet, Resident};
use crate::hold::{Hold, Operation};
use crate::ids::{InstanceId, ProjectId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Due {
    pub class: Class,
    pub defence: Defence,
    pub reason: String,
}

/// `count` VMs are still to place, and `hold` has the request's earlier ones.
pub(crate) fn due(
    fleet: &Fleet,
    request: &Request,
    count: u32,
    hold: Option<&Hold>,
) -> Option<Due> {
    let (defence, project) = (fleet.policy().seeking.defence, &request.belonging.project);
    let draw = || fleet.key.of("hardware", project).fraction(&[]);
    let share = || fleet.classes().better_share;
    let (is_better, reason) = match defence {
        Defence::Off => return None,
        Defence::Seekers => {
            fleet.launches.get(project)?;
            let mut tally = Tally::new(fleet, project, request.now);
            running(fleet, project).for_each(|(vm, class)| tally.add_running(vm.since, class));
            let evidence = Some(tally.judge()).filter(|record| record.seeking)?.evidence;
            (false, format!("the project is seeking, on evidence of {evidence:.1}"))
        }
        Defence::Share => {
            let is_own = |id| id == request.instance || hold.is_some_and(|hold| hold.covers(id));
            let (better, all) = holding(fleet, project, is_own);
            let earlier = hold.iter().flat_map(|hold| &hold.instances);
            let earlier = earlier.filter(|held| count == 0 || held.uuid != request.instance);
            // The VMs of one request share a class. The draw rounds the share up or down.
            let asked = f64::from(count) + earlier.count() as f64;
            let is_due = f64::from(better) + asked * draw() < share() * (f64::from(all) + asked);
            (is_due, format!("{better} of the project's {all} VMs are on better hosts"))
        }
        Defence::Project => (draw() < share(), "it is the class that the project has drawn".into()),
    };
    Some(Due { class: if is_better { Class::Better } else { Class::Ordinary }, defence, reason })
}

/// The project's VMs, each where it runs.
fn running<'a>(
    fleet: &'a Fleet,
    project: &'a ProjectId,
) -> impl Iterator<Item = (&'a Resident, Class)> {
    let tenant = fleet.tenants.get(project).map(|tenant| tenant.ix);
    let tenant = tenant.filter(|tenant| fleet.index.stays.contains_key(tenant));
    let hosts = tenant.into_iter().flat_map(|tenant| {
        fleet.hosts().iter().enumerate().filter(move |(_, host)| host.tenancy.has(tenant))
    });
    hosts.flat_map(move |(at, host)| {
        let runs_here = move |resident: &&Resident| {
            fleet.instance(resident.instance).is_some_and(|vm| {
                vm.belonging.project == *project && vm.places[0].host == host.host.uuid
            })
        };
        host.residents.iter().filter(runs_here).map(move |vm| (vm, fleet.classes().of(at)))
    })
}

/// How many of the project's VMs are on better hosts, and how many it has. Those on their way
/// count, or a burst of boots would all see the same shortfall.
fn holding(fleet: &Fleet, project: &ProjectId, is_own: impl Fn(InstanceId) -> bool) -> (u32, u32) {
    let here = running(fleet, project).map(|(vm, class)| (vm.instance, class));
    let boots = fleet.holds().filter(|hold| hold.operation == Operation::Boot);
    let coming = (boots.filter(|hold| hold.belonging.project == *project))
        .flat_map(|hold| &hold.instances)
        .filter(|held| fleet.instance(held.uuid).is_none())
        .filter_map(|held| Some((held.uuid, class_of(fleet, held.first_choice)?)));
    (here.chain(coming).filter(|(id, _)| !is_own(*id))).fold((0, 0), |(better, all), (_, class)| {
        (better + u32::from(class == Class::Better), all + 1)
    })
}
