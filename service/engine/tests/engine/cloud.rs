//! A small fleet to write cases against. Hosts are known by their numbers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::str::FromStr;
use std::sync::Arc;

use berth_engine::decide::{Call, Decision, GroupPolicy, GroupTerms, Request, decide};
use berth_engine::fleet::{Change, Fleet};
use berth_engine::hold::Operation;
use berth_engine::host::Host;
use berth_engine::ids::{DecisionId, HostId, InstanceId, ProjectId, ServerGroupId, Timestamp};
use berth_engine::instance::{Instance, Place};
use berth_engine::isolation::{Kind, Owner, Rule};
use berth_engine::policy::Policy;
use berth_engine::size::{Cores, Mib, Size};

pub const NOW: Timestamp = Timestamp(1_000_000);

pub fn id<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

pub fn host_id(n: usize) -> HostId {
    HostId::numbered(n as u64)
}

pub fn number(host: HostId) -> usize {
    host.0.as_u128() as usize
}

/// 8 cores at Nova's initial ratio of 4, 16 GiB and 100 GB. `place` is `zone/rack` or
/// `zone/rack+rack`, and either part may be empty.
pub fn host(n: usize, place: &str) -> Host {
    let mut host = Host::new(host_id(n), id(&format!("h{n:03}")), Cores(8), Mib(16 * 1024));
    (host.cpu_ratio, host.ram_ratio) = (Some(4.0), Some(1.0));
    host.resources.insert(id("DISK_GB"), 100);
    for (level, names) in ["zone", "rack"].into_iter().zip(place.split('/')) {
        if !names.is_empty() {
            host.domains.insert(id(level), names.split('+').map(id).collect());
        }
    }
    host
}

pub fn size(vcpus: u32, gib: u32) -> Size {
    Size::new(vcpus, gib * 1024, None)
}

pub fn level(size: Size, level: u32) -> Size {
    Size { cpu_level: Some(f64::from(level).try_into().unwrap()), ..size }
}

pub fn disk(size: Size, gb: u64) -> Size {
    size.claiming([(id("DISK_GB"), gb)].into())
}

pub fn in_group(mut request: Request, policy: GroupPolicy) -> Request {
    request.belonging.group = Some(ServerGroupId::numbered(1));
    request.group = Some(GroupTerms { policy, max_per_host: 1, members: Vec::new() });
    request
}

/// The first call for a request's instance.
pub fn call(request: &Request) -> Call {
    Call::new(DecisionId(request.instance.0), id(&format!("req-{}", request.instance)))
}

/// The call for the `nth` move of a request's instance.
pub fn move_call(nth: u64) -> Call {
    let call = Call::new(DecisionId::numbered(1000 + nth), id(&format!("req-move-{nth}")));
    Call { operation: Operation::Move, ..call }
}

pub fn shortlist(decision: &Decision) -> Vec<usize> {
    decision.shortlist.iter().map(|choice| number(choice.host)).collect()
}

pub fn spares(decision: &Decision) -> Vec<usize> {
    decision.shortlist.iter().filter(|choice| choice.spare).map(|c| number(c.host)).collect()
}

/// Why each host was rejected.
pub fn reasons(decision: &Decision) -> BTreeMap<usize, &'static str> {
    let rejected = decision.rejected.iter();
    rejected.flat_map(|(why, hosts)| hosts.iter().map(|h| (number(*h), why.reason()))).collect()
}

#[derive(Clone, Default)]
pub struct Cloud {
    pub fleet: Fleet,
    instances: u64,
}

impl Cloud {
    pub fn of(places: &[&str]) -> Self {
        let mut cloud = Self::default();
        cloud.fleet.apply(places.iter().enumerate().map(|(n, place)| host(n, place).into()));
        cloud
    }

    /// Hosts in one rack.
    pub fn flat(hosts: usize) -> Self {
        Self::of(&vec!["z/r"; hosts])
    }

    pub fn apply(&mut self, change: impl Into<Change>) {
        self.fleet.apply([change.into()]);
    }

    pub fn edit_host(&mut self, n: usize, edit: impl FnOnce(&mut Host)) {
        let mut host = Host::clone(&self.fleet.host(host_id(n)).unwrap().host);
        edit(&mut host);
        self.apply(host);
    }

    pub fn edit_policy(&mut self, edit: impl FnOnce(&mut Policy)) {
        let mut policy = Policy::clone(self.fleet.policy());
        edit(&mut policy);
        self.apply(Change::Policy(1, Arc::new(policy)));
    }

    pub fn rule(&mut self, project: &str, kind: Kind, level: &str, listed: &[&str]) {
        let rule = Rule::new(kind, id(level), listed.iter().map(|project| id(project)));
        self.apply(Change::Rules(Owner::Project(id(project)), Some(vec![rule])));
    }

    pub fn request(&mut self, project: &str, size: Size) -> Request {
        self.instances += 1;
        let belonging = id::<ProjectId>(project).into();
        Request::new(InstanceId::numbered(self.instances), belonging, Arc::new(size), NOW)
    }

    /// Puts a VM on a host, asking nobody.
    pub fn settle(&mut self, request: &Request, host: usize) {
        let place = Place { host: host_id(host), size: request.size.clone(), since: NOW };
        self.apply(Instance::new(request.instance, request.belonging.clone(), place));
    }

    pub fn run(&mut self, project: &str, size: Size, host: usize) -> Request {
        let request = self.request(project, size);
        self.settle(&request, host);
        request
    }

    /// Decides, and keeps nothing.
    pub fn ask(&self, request: &Request) -> Decision {
        decide(&self.fleet, request, &call(request))
    }

    /// Decides and stores the outcome, as the service does.
    pub fn answer(&mut self, request: &Request, call: &Call) -> Decision {
        let decision = decide(&self.fleet, request, call);
        self.fleet.apply(decision.hold.clone().map(Change::from));
        self.fleet.apply(decision.lessons.clone());
        decision
    }

    pub fn best(&self, request: &Request) -> usize {
        shortlist(&self.ask(request))[0]
    }

    /// The hosts that would take a small VM of this project.
    pub fn open_to(&mut self, project: &str) -> Vec<usize> {
        let request = self.request(project, size(1, 1));
        let decision = self.ask(&request);
        let outranked = decision.outranked.iter().map(|host| number(*host));
        outranked.chain(shortlist(&decision)).collect::<BTreeSet<_>>().into_iter().collect()
    }
}
