//! Places past boots again, to see what another policy would have done.

use std::sync::Arc;

use crate::decide::{Request, place};
use crate::fleet::{Change, Fleet};
use crate::ids::HostId;
use crate::instance::{Instance, Place};
use crate::policy::Policy;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replayed {
    /// Where each boot went, in order.
    pub hosts: Vec<Option<HostId>>,
    pub hosts_in_use: usize,
}

/// Takes these boots' VMs out of `fleet`, and places them again from the first. A VM that has
/// since been deleted, or was never built, is given a host and does not stay on it.
pub fn replay(mut fleet: Fleet, policy: Arc<Policy>, boots: &[Request]) -> Replayed {
    let stays: Vec<bool> =
        boots.iter().map(|boot| fleet.instance(boot.instance).is_some()).collect();
    let holds: Vec<Change> = fleet.holds().map(|hold| Change::Hold(hold.id, None)).collect();
    let vms = boots.iter().map(|boot| Change::Instance(boot.instance, None));
    fleet.apply(holds.into_iter().chain(vms).chain([Change::Policy(0, policy)]));
    let place_again = |(boot, stays): (&Request, bool)| {
        let host = place(&fleet, boot)?;
        if stays {
            let place = Place { host, size: boot.size.clone(), since: boot.now };
            fleet.apply([Instance::new(boot.instance, boot.belonging.clone(), place).into()]);
        }
        Some(host)
    };
    let hosts = boots.iter().zip(stays).map(place_again).collect();
    Replayed { hosts, hosts_in_use: fleet.hosts_in_use() }
}
