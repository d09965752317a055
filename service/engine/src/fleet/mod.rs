//! All that Berth knows of a cloud, in memory: records that [`Change`]s replace, and indexes
//! that follow them.

pub(crate) mod brief;
mod change;
mod derived;
pub(crate) mod flavors;
mod host_state;
pub(crate) mod index;
mod links;
pub(crate) mod prefetch;
mod read;
mod reshape;
pub(crate) mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

pub use self::change::Change;
use self::derived::Derived;
pub(crate) use self::host_state::HeldLoads;
pub use self::host_state::{HostState, Resident};
use self::index::Index;
use self::links::Links;
use crate::capacity::Capacity;
use crate::exposure::{Key, labels};
use crate::hold::Hold;
use crate::host::{BuildFailures, Host};
use crate::ids::{
    DecisionId, HostId, InstanceId, ProjectId, RequestId, ServerGroupId, Timestamp, Version,
};
use crate::instance::Instance;
use crate::interference::{Climate, Profiles};
use crate::isolation::tenants::Tenants;
use crate::open_pool::Ticket;
use crate::oversell::Outlook;
use crate::pinning::{Agent, Machine};
use crate::policy::Policy;
use crate::score::Scorers;
use crate::seeking::Launch;
use crate::size::Size;

/// Past this many, deletions are forgotten and the reads that were under way are discarded.
const MOST_TOMBSTONES: usize = 100_000;

#[derive(Clone, Debug)]
pub struct Fleet {
    version: Version,
    /// Any record may have changed at this version.
    horizon: Version,
    policy: Arc<Policy>,
    policy_version: u32,
    pub(crate) scorers: Scorers,
    pub(crate) key: Key,
    derived: Derived,
    pub(crate) launches: HashMap<ProjectId, Arc<[Launch]>>,
    hosts: BTreeMap<HostId, Arc<Host>>,
    hosts_changed: Version,
    outlooks: HashMap<HostId, Outlook>,
    failures: HashMap<HostId, BuildFailures>,
    climates: HashMap<HostId, Arc<Climate>>,
    pub(crate) profiles: Profiles,
    tickets: BTreeMap<uuid::Uuid, Arc<Ticket>>,
    agents: HashMap<HostId, Arc<Agent>>,
    /// Thousands of hosts are of a few models.
    machines: HashSet<Arc<Machine>>,
    /// Side by side, since up to half of a hash table's slots are empty.
    instances: IndexMap<InstanceId, (Instance, Version), RandomState>,
    instances_changed: Version,
    tombstones: HashMap<InstanceId, Version>,
    holds: HashMap<DecisionId, (Arc<Hold>, Version)>,
    holds_by_age: BTreeSet<(Timestamp, DecisionId)>,
    holds_by_request: Links<RequestId, DecisionId>,
    holds_by_instance: Links<InstanceId, DecisionId>,
    holds_by_group: Links<ServerGroupId, DecisionId>,
    group_members: Links<ServerGroupId, InstanceId>,
    /// A million VMs have a few hundred sizes.
    sizes: HashSet<Arc<Size>>,
    pub(crate) tenants: Tenants,
    pub(crate) index: Index,
    /// Set while a batch has added, moved or removed a host, until the index follows at its end.
    reshaped: bool,
}

impl Default for Fleet {
    fn default() -> Self {
        let policy = Arc::new(Policy::default());
        Self {
            version: Version(0),
            horizon: Version(0),
            scorers: Scorers::new(&policy),
            index: Index::new([].iter(), &policy),
            policy,
            policy_version: 0,
            key: Key::default(),
            derived: Derived::default(),
            launches: Default::default(),
            hosts: Default::default(),
            hosts_changed: Version(0),
            outlooks: Default::default(),
            failures: Default::default(),
            agents: Default::default(),
            machines: Default::default(),
            climates: Default::default(),
            profiles: Default::default(),
            tickets: Default::default(),
            instances: Default::default(),
            instances_changed: Version(0),
            tombstones: Default::default(),
            holds: Default::default(),
            holds_by_age: Default::default(),
            holds_by_request: Default::default(),
            holds_by_instance: Default::default(),
            holds_by_group: Default::default(),
            group_members: Default::default(),
            sizes: Default::default(),
            tenants: Default::default(),
            reshaped: false,
        }
    }
}

impl Fleet {
    /// Adding or removing a host renumbers them all, so do many in one call.
    pub fn apply(&mut self, changes: impl IntoIterator<Item = Change>) {
        let mut reopened = false;
        for change in changes {
            self.version.0 += 1;
            reopened |=
                matches!(change, Change::Policy(..) | Change::Host(..) | Change::Ticket(..));
            match change {
                Change::Policy(version, policy) => self.set_policy(version, policy),
                Change::Host(id, host) => self.set_host(id, host),
                Change::Outlook(id, outlook) => {
                    set(&mut self.outlooks, id, outlook);
                    self.reprice(id);
                }
                Change::Failures(id, failures) => {
                    set(&mut self.failures, id, failures);
                    self.reprice(id);
                }
                Change::Agent(id, agent) => self.set_agent(id, agent),
                Change::Climate(id, climate) => {
                    set(&mut self.climates, id, climate);
                    self.reprice(id);
                }
                Change::Profile(name, profile) => self.profiles.set(name, profile),
                Change::Ticket(id, Some(ticket)) => drop(self.tickets.insert(id, ticket)),
                Change::Ticket(id, None) => drop(self.tickets.remove(&id)),
                Change::Instance(id, instance) => self.set_instance(id, instance),
                Change::Hold(id, hold) => self.set_hold(id, hold),
                Change::Rules(owner, rules) => {
                    self.tenants.set_rules(owner, rules.unwrap_or_default(), &self.policy);
                }
                Change::Group(name, members) => self.tenants.set_group(name, members),
                Change::Launches(id, Some(launches)) => drop(self.launches.insert(id, launches)),
                Change::Launches(id, None) => drop(self.launches.remove(&id)),
                Change::Project(id, project) => self.tenants.set_project(&id, project),
            }
        }
        if std::mem::take(&mut self.reshaped) {
            self.reshape();
        }
        if reopened {
            self.mark_open_hosts();
        }
        self.index.settle(&mut self.tenants);
    }

    /// Declares that the records applied so far are a snapshot taken at `version`.
    pub fn resume_at(&mut self, version: Version) {
        (self.version, self.horizon, self.hosts_changed) = (version, version, version);
        self.instances_changed = version;
        self.tombstones.clear();
        self.instances.values_mut().for_each(|(_, changed)| *changed = version);
        self.holds.values_mut().for_each(|(_, changed)| *changed = version);
    }

    fn set_policy(&mut self, version: u32, policy: Arc<Policy>) {
        let old = std::mem::replace(&mut self.policy, policy);
        self.policy_version = version;
        self.index.reserve_scopes.take();
        self.scorers = Scorers::new(&self.policy);
        self.derived.classes.take();
        self.forget_lanes();
        self.tenants.set_exempt(&self.policy.exempt_projects);
        if old.hierarchy != self.policy.hierarchy {
            self.tenants.relevel(&self.policy);
            // Every tenancy goes by the old levels, so all hosts come back as new ones.
            self.index = Index::new([].iter(), &self.policy);
            self.reshaped = true;
        } else if old.ratios != self.policy.ratios {
            self.reprice_all();
        }
    }

    fn set_host(&mut self, id: HostId, host: Option<Arc<Host>>) {
        self.hosts_changed = self.version;
        self.index.reserve_scopes.take();
        let old = match &host {
            Some(host) => self.hosts.insert(id, host.clone()),
            None => self.hosts.remove(&id),
        };
        let alike = |(old, new): (&Arc<Host>, &Arc<Host>)| {
            labels::are_alike(old, new) && old.cores == new.cores
        };
        if !old.as_ref().zip(host.as_ref()).is_some_and(alike) {
            self.derived = Derived::default();
        }
        let stays_put = old.zip(host).is_some_and(|(old, new)| {
            (&old.name, &old.domains, old.hypervisor_version)
                == (&new.name, &new.domains, new.hypervisor_version)
        });
        self.reshaped |= !stays_put;
        self.reprice(id);
    }

    fn set_agent(&mut self, id: HostId, mut agent: Option<Arc<Agent>>) {
        if let Some(agent) = &mut agent {
            match self.machines.get(&agent.machine) {
                Some(shared) => Arc::make_mut(agent).machine = shared.clone(),
                None => {
                    self.machines.retain(|known| Arc::strong_count(known) > 1);
                    self.machines.insert(agent.machine.clone());
                }
            }
        }
        set(&mut self.agents, id, agent);
        self.reprice(id);
    }

    fn reprice(&mut self, id: HostId) {
        if let (Some(host), Some((_, state))) = (self.hosts.get(&id), self.index.edit(id)) {
            let outlook = self.outlooks.get(&id).copied().unwrap_or_default();
            state.host = host.clone();
            state.capacity = Capacity::new(host, outlook, self.policy.ratios.mode_of(host));
            state.failures = self.failures.get(&id).copied();
            state.agent = self.agents.get(&id).cloned();
            state.tenancy.divisible = state.agent.as_ref().is_some_and(|agent| agent.isolates);
            state.climate = self.climates.get(&id).cloned();
        }
    }

    fn reprice_all(&mut self) {
        let ids: Vec<HostId> = self.hosts.keys().copied().collect();
        ids.into_iter().for_each(|id| self.reprice(id));
    }

    fn set_instance(&mut self, id: InstanceId, instance: Option<Instance>) {
        self.instances_changed = self.version;
        if let Some((old, _)) = self.instances.swap_remove(&id) {
            self.count_instance(&old, -1);
        }
        let Some(mut instance) = instance else {
            if self.tombstones.len() == MOST_TOMBSTONES {
                self.tombstones.clear();
                self.horizon = self.version;
            }
            self.tombstones.insert(id, self.version);
            return;
        };
        let tenant = self.tenants.intern(&instance.belonging.project);
        instance.belonging.project = self.tenants[tenant].id.clone();
        for place in &mut instance.places {
            match self.sizes.get(&place.size) {
                Some(shared) => place.size = shared.clone(),
                None => drop(self.sizes.insert(place.size.clone())),
            }
        }
        self.count_instance(&instance, 1);
        self.instances.insert(id, (instance, self.version));
    }

    fn count_instance(&mut self, instance: &Instance, step: i32) {
        if let Some(group) = &instance.belonging.group {
            self.group_members.count(group, instance.uuid, step);
        }
        self.index.count_instance(instance, step, &mut self.tenants, |_| true);
    }

    fn set_hold(&mut self, id: DecisionId, hold: Option<Arc<Hold>>) {
        if let Some((old, _)) = self.holds.remove(&id) {
            self.holds_by_age.remove(&(old.opened_at, id));
            self.count_hold(&old, -1);
        }
        if let Some(hold) = hold {
            self.holds_by_age.insert((hold.opened_at, id));
            self.count_hold(&hold, 1);
            self.holds.insert(id, (hold, self.version));
        }
    }

    fn count_hold(&mut self, hold: &Arc<Hold>, step: i32) {
        self.holds_by_request.count(&hold.request, hold.id, step);
        for held in &hold.instances {
            self.holds_by_instance.count(&held.uuid, hold.id, step);
        }
        if let Some(group) = &hold.belonging.group {
            self.holds_by_group.count(group, hold.id, step);
        }
        self.index.count_hold(hold, step, &mut self.tenants, |_| true);
    }
}

fn set<V>(map: &mut HashMap<HostId, V>, host: HostId, value: Option<V>) {
    match value {
        Some(value) => map.insert(host, value),
        None => map.remove(&host),
    };
}
