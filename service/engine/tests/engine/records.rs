//! The latest version of each record and nothing derived from them, as a database keeps them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_engine::fleet::{Change, Fleet};
use berth_engine::hold::Hold;
use berth_engine::host::{BuildFailures, Host};
use berth_engine::ids::{DecisionId, HostId, InstanceId, Name, ProjectId, Version};
use berth_engine::instance::Instance;
use berth_engine::isolation::{Owner, Project, Rule};
use berth_engine::pinning::Agent;
use berth_engine::policy::Policy;

#[derive(Clone, Default)]
pub struct Records {
    pub version: Version,
    pub policy: Arc<Policy>,
    pub hosts: BTreeMap<HostId, Arc<Host>>,
    pub agents: BTreeMap<HostId, Arc<Agent>>,
    pub failures: BTreeMap<HostId, BuildFailures>,
    pub instances: BTreeMap<InstanceId, Instance>,
    pub holds: BTreeMap<DecisionId, Arc<Hold>>,
    pub rules: BTreeMap<Owner, Vec<Rule>>,
    pub groups: BTreeMap<Name, BTreeSet<ProjectId>>,
    pub projects: BTreeMap<ProjectId, Project>,
}

impl Records {
    pub fn apply(&mut self, change: Change) {
        fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
            match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
        }
        self.version.0 += 1;
        match change {
            Change::Policy(_, policy) => self.policy = policy,
            Change::Host(id, host) => set(&mut self.hosts, id, host),
            Change::Agent(id, agent) => set(&mut self.agents, id, agent),
            Change::Failures(id, failures) => set(&mut self.failures, id, failures),
            Change::Instance(id, instance) => set(&mut self.instances, id, instance),
            Change::Hold(id, hold) => set(&mut self.holds, id, hold),
            Change::Rules(owner, rules) => set(&mut self.rules, owner, rules),
            Change::Group(name, members) => set(&mut self.groups, name, members),
            Change::Project(id, project) => set(&mut self.projects, id, Some(project)),
            other => panic!("no test writes {other:?}"),
        }
    }

    /// A fleet that has seen no history.
    pub fn load(&self) -> Fleet {
        fn each<K: Clone, V: Clone>(
            map: &BTreeMap<K, V>,
            change: fn(K, Option<V>) -> Change,
        ) -> impl Iterator<Item = Change> {
            map.iter().map(move |(key, value)| change(key.clone(), Some(value.clone())))
        }
        let mut changes = vec![Change::Policy(0, self.policy.clone())];
        changes.extend(each(&self.holds, Change::Hold));
        changes.extend(each(&self.rules, Change::Rules));
        changes.extend(each(&self.hosts, Change::Host));
        changes.extend(each(&self.agents, Change::Agent));
        changes.extend(each(&self.failures, Change::Failures));
        changes.extend(each(&self.instances, Change::Instance));
        changes.extend(each(&self.groups, Change::Group));
        changes.extend(self.projects.iter().map(|(id, p)| Change::Project(id.clone(), p.clone())));
        let mut fleet = Fleet::default();
        fleet.apply(changes);
        fleet.resume_at(self.version);
        fleet
    }
}
