//! A simulated cloud that boots and deletes VMs in the changes that the service logs.

use std::sync::Arc;

use berth_engine::decide::{self, Request};
use berth_engine::exposure::Key;
use berth_engine::fleet::{Change, Fleet};
use berth_engine::host::Host;
use berth_engine::ids::{InstanceId, ProjectId, Timestamp};
use berth_engine::instance::{Instance, Place};
use berth_engine::policy::Policy;
use berth_engine::seeking;
use berth_engine::size::Size;

use crate::pack::nova::Weighers;

#[derive(Clone, Copy, Debug)]
pub(super) struct Placed {
    pub id: InstanceId,
    /// The host's number, which is also its position in the fleet.
    pub at: usize,
}

pub(super) struct Site {
    pub fleet: Fleet,
    /// Set if Nova's weighers choose in place of the policy.
    pub nova: Option<Weighers>,
    seed: u64,
    requests: u64,
    in_use: usize,
    pub most_in_use: usize,
    /// The seconds of hosts that have emptied, less the times at which those in use were opened.
    host_seconds: i64,
}

impl Site {
    pub fn new(hosts: impl IntoIterator<Item = Host>, policy: &Policy, seed: u64) -> Self {
        let mut fleet = Fleet::default();
        fleet.set_key(Key::new(seed.into()));
        fleet.apply([Change::Policy(1, Arc::new(policy.clone()))]);
        fleet.apply(hosts.into_iter().map(Change::from));
        Self { fleet, nova: None, seed, requests: 0, in_use: 0, most_in_use: 0, host_seconds: 0 }
    }

    pub fn request(&mut self, project: &ProjectId, size: &Arc<Size>, now: Timestamp) -> Request {
        self.requests += 1;
        let id = InstanceId::numbered(self.requests);
        let request = Request::new(id, project.clone().into(), size.clone(), now);
        Request { seed: self.seed.rotate_left(32) ^ self.requests, ..request }
    }

    pub fn boot(&mut self, request: Request) -> Option<Placed> {
        let at = decide::place(&self.fleet, &request)?.0.as_u128() as usize;
        Some(self.settle(request, at))
    }

    pub fn settle(&mut self, request: Request, at: usize) -> Placed {
        let Request { instance: id, belonging, size, now, .. } = request;
        let place = Place { host: self.fleet.hosts()[at].host.uuid, size, since: now };
        self.apply(vec![Instance::new(id, belonging, place).into()], at);
        if self.fleet.hosts()[at].residents().len() == 1 {
            (self.in_use, self.host_seconds) = (self.in_use + 1, self.host_seconds - now.0);
            self.most_in_use = self.most_in_use.max(self.in_use);
        }
        Placed { id, at }
    }

    pub fn delete(&mut self, vm: Placed, now: Timestamp) {
        let mut changes = vec![Change::Instance(vm.id, None)];
        changes.extend(seeking::observe(&self.fleet, &changes, now));
        self.apply(changes, vm.at);
        if self.fleet.hosts()[vm.at].residents().is_empty() {
            (self.in_use, self.host_seconds) = (self.in_use - 1, self.host_seconds + now.0);
        }
    }

    /// The hosts with a VM, averaged over a span that has just ended.
    pub fn mean_in_use(&self, (start, end): (Timestamp, Timestamp)) -> f64 {
        match end.seconds_since(start) {
            0 => self.in_use as f64,
            seconds => (self.host_seconds + self.in_use as i64 * end.0) as f64 / seconds as f64,
        }
    }

    fn apply(&mut self, changes: Vec<Change>, at: usize) {
        self.fleet.apply(changes);
        self.nova.iter_mut().for_each(|nova| nova.update(at, &self.fleet.hosts()[at]));
    }
}
