//! What others may ask of a fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Fleet, HostState};
use crate::hold::Hold;
use crate::ids::{
    DecisionId, HostId, InstanceId, Name, ProjectId, RequestId, ServerGroupId, Version,
};
use crate::instance::Instance;
use crate::interference::Profile;
use crate::isolation::{Owner, Project, Rule};
use crate::open_pool::Ticket;
use crate::policy::Policy;

impl Fleet {
    pub fn version(&self) -> Version {
        self.version
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// 0 until the operator first sets one.
    pub fn policy_version(&self) -> u32 {
        self.policy_version
    }

    /// In the order of the hierarchy, then by name.
    pub fn hosts(&self) -> &[HostState] {
        &self.index.hosts
    }

    /// In the same order.
    pub fn host_ids<All: FromIterator<HostId>>(&self) -> All {
        self.hosts().iter().map(|host| host.uuid).collect()
    }

    pub fn hosts_in_use(&self) -> usize {
        self.index.briefs.iter().filter(|host| host.has_residents).count()
    }

    pub fn host(&self, id: HostId) -> Option<&HostState> {
        self.index.positions.get(&id).map(|at| &self.index.hosts[*at])
    }

    /// In no particular order.
    pub fn instances(&self) -> impl ExactSizeIterator<Item = &Instance> {
        self.instances.values().map(|(instance, _)| instance)
    }

    pub fn instance(&self, id: InstanceId) -> Option<&Instance> {
        self.instances.get(&id).map(|(instance, _)| instance)
    }

    /// From the oldest.
    pub fn holds(&self) -> impl DoubleEndedIterator<Item = &Arc<Hold>> + ExactSizeIterator {
        self.holds_by_age.iter().map(|(_, id)| &self.holds[id].0)
    }

    pub fn hold(&self, id: DecisionId) -> Option<&Arc<Hold>> {
        self.holds.get(&id).map(|(hold, _)| hold)
    }

    pub fn holds_of_request(&self, request: &RequestId) -> impl Iterator<Item = &Arc<Hold>> {
        self.holds_by_request.get(request).iter().map(|id| &self.holds[id].0)
    }

    pub fn holds_of_instance(&self, id: InstanceId) -> impl Iterator<Item = &Arc<Hold>> {
        self.holds_by_instance.get(&id).iter().map(|id| &self.holds[id].0)
    }

    pub(crate) fn holds_of_group(&self, id: ServerGroupId) -> impl Iterator<Item = &Arc<Hold>> {
        self.holds_by_group.get(&id).iter().map(|id| &self.holds[id].0)
    }

    pub(crate) fn members_of_group(&self, id: ServerGroupId) -> &[InstanceId] {
        self.group_members.get(&id)
    }

    pub fn rules(&self) -> impl Iterator<Item = (&Owner, &Rule)> {
        self.tenants.rules.values().flatten().map(|binding| (&binding.owner, &binding.rule))
    }

    pub fn rules_of(&self, owner: &Owner) -> impl Iterator<Item = &Rule> + use<'_> {
        self.tenants.rules.get(owner).into_iter().flatten().map(|binding| &binding.rule)
    }

    pub fn tickets(&self) -> &BTreeMap<uuid::Uuid, Arc<Ticket>> {
        &self.tickets
    }

    pub fn profiles(&self) -> &BTreeMap<Name, Arc<Profile>> {
        &self.profiles.all
    }

    /// Whether any host is known to be contended, or to have counters.
    pub fn has_climates(&self) -> bool {
        !self.climates.is_empty()
    }

    pub fn groups(&self) -> &BTreeMap<Name, BTreeSet<ProjectId>> {
        &self.tenants.groups
    }

    pub fn project(&self, id: &ProjectId) -> Option<&Project> {
        self.tenants.get(id)?.project.as_ref()
    }

    pub fn projects(&self) -> impl Iterator<Item = (&ProjectId, &Project)> {
        self.tenants.iter().filter_map(|tenant| Some((&tenant.id, tenant.project.as_ref()?)))
    }

    /// Projects that have VMs, holds or rules here, and that Keystone has not been asked about.
    pub fn unresolved_projects(&self) -> &BTreeSet<ProjectId> {
        &self.tenants.unresolved
    }

    /// Whether any rule depends on which Keystone domain a project is in.
    pub fn has_domain_rules(&self) -> bool {
        self.tenants.any_domain_rule()
    }

    /// Whether a read that started at `version` may be older than the record of this instance.
    pub fn instance_changed_since(&self, id: InstanceId, version: Version) -> bool {
        let changed = self.instances.get(&id).map(|(_, at)| at).or(self.tombstones.get(&id));
        version < *changed.unwrap_or(&self.horizon)
    }

    pub fn hold_changed_since(&self, id: DecisionId, version: Version) -> bool {
        self.holds.get(&id).is_none_or(|(_, changed)| version < *changed)
    }

    pub fn instances_changed_since(&self, version: Version) -> bool {
        version < self.instances_changed
    }

    pub fn hosts_changed_since(&self, version: Version) -> bool {
        version < self.hosts_changed
    }
}
