//! Finds the rules that running VMs break.
//!
//! It reads the plain records and shares no logic with the filter's indexes, so that it can catch
//! their mistakes too. Gathering is quick, and the slow part needs no fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use crate::fleet::Fleet;
use crate::host::Host;
use crate::ids::{DomainId, HostId, InstanceId, Name, ProjectId};
use crate::isolation::{Kind, Owner, Rule};
use crate::pinning::{Agent, Unit};
use crate::policy::Policy;

/// How many other projects, and how many of their VMs, one violation names. Otherwise a rule that
/// every project of a zone breaks would list the whole zone once for each of them.
pub const MOST_OTHERS: usize = 100;

/// One project's VMs in one domain, beside others that a rule keeps from them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Violation {
    pub owner: Owner,
    pub kind: Kind,
    pub level: Name,
    /// The rack, zone or host that is shared.
    pub domain: Name,
    pub project: ProjectId,
    pub others: Vec<ProjectId>,
    /// The VMs of `project` and of `others` there.
    pub instances: Vec<InstanceId>,
    /// There are more than [`MOST_OTHERS`] other projects or VMs of theirs.
    pub cut_short: bool,
}

/// A host that names no domain at a level where some rule needs one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnlabelledHost {
    pub uuid: HostId,
    pub name: Name,
    pub level: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub violations: Vec<Violation>,
    pub unlabelled_hosts: Vec<UnlabelledHost>,
}

pub struct Audit {
    policy: Arc<Policy>,
    hosts: Vec<Arc<Host>>,
    agents: HashMap<HostId, Arc<Agent>>,
    vms: Vec<(HostId, ProjectId, InstanceId)>,
    rules: BTreeMap<Owner, Vec<Rule>>,
    domains: HashMap<ProjectId, DomainId>,
    groups: BTreeMap<Name, BTreeSet<ProjectId>>,
}

type Residents<'a> = BTreeMap<&'a ProjectId, Vec<InstanceId>>;

impl Audit {
    /// Copies what an audit of every rule needs, or of one owner's rules.
    pub fn gather(fleet: &Fleet, only: Option<&Owner>) -> Self {
        let mut rules: BTreeMap<Owner, Vec<Rule>> = BTreeMap::new();
        for (owner, rule) in fleet.rules().filter(|(owner, _)| only.is_none_or(|o| o == *owner)) {
            rules.entry(owner.clone()).or_default().push(rule.clone());
        }
        let mut vms = Vec::new();
        for vm in fleet.instances().take(if rules.is_empty() { 0 } else { usize::MAX }) {
            vms.extend(vm.places.iter().map(|at| (at.host, vm.belonging.project.clone(), vm.uuid)));
        }
        let domains = fleet.projects().filter_map(|(id, p)| Some((id.clone(), p.domain.clone()?)));
        Self {
            policy: fleet.policy().clone(),
            hosts: fleet.hosts().iter().map(|state| state.host.clone()).collect(),
            agents: (fleet.hosts().iter())
                .filter_map(|state| Some((state.host.uuid, state.agent.clone()?)))
                .collect(),
            vms,
            rules,
            domains: domains.collect(),
            groups: fleet.groups().clone(),
        }
    }

    pub fn run(&self) -> Findings {
        let mut on_host: HashMap<HostId, Vec<(&ProjectId, InstanceId)>> = HashMap::default();
        let mut rules_of: HashMap<&ProjectId, Vec<(&Owner, &Rule)>> = HashMap::default();
        for (host, project, instance) in &self.vms {
            on_host.entry(*host).or_default().push((project, *instance));
            rules_of.entry(project).or_insert_with(|| self.rules_binding(project));
        }
        let hierarchy = &self.policy.hierarchy;
        // `None` is the host. A level that has left the hierarchy is enforced at the widest one.
        let enforced_at = |rule: &Rule| {
            hierarchy.above_host().get(hierarchy.depth_of(&rule.level).map_or(0, |depth| depth.0))
        };
        let levels: BTreeSet<_> = self.rules.values().flatten().map(enforced_at).collect();

        let mut findings = Findings::default();
        for level in levels {
            // A host is a domain of its own at host level, and wherever it names none.
            let mut domains: BTreeMap<(&Name, Option<HostId>), Vec<HostId>> = BTreeMap::new();
            for host in &self.hosts {
                let named: Vec<&Name> = level.iter().flat_map(|at| host.domains_at(at)).collect();
                for name in &named {
                    domains.entry((name, None)).or_default().push(host.uuid);
                }
                if named.is_empty() {
                    domains.insert((&host.name, Some(host.uuid)), vec![host.uuid]);
                    findings.unlabelled_hosts.extend(level.map(|level| UnlabelledHost {
                        uuid: host.uuid,
                        name: host.name.clone(),
                        level: level.clone(),
                    }));
                }
            }
            for ((domain, _), hosts) in domains {
                let vms = || hosts.iter().filter_map(|host| on_host.get(host)).flatten();
                let here = |project| {
                    let rules: &Vec<(&Owner, &Rule)> = &rules_of[project];
                    rules.iter().filter(|(_, rule)| enforced_at(rule) == level)
                };
                if !vms().any(|(project, _)| here(project).next().is_some()) {
                    continue;
                }
                let mut residents = Residents::new();
                vms().for_each(|(project, vm)| residents.entry(project).or_default().push(*vm));
                let agent = self.agents.get(&hosts[0]).map(|agent| &**agent);
                for project in residents.keys() {
                    let broken = here(project)
                        .filter_map(|rule| self.check(project, *rule, domain, &residents, agent));
                    findings.violations.extend(broken);
                }
            }
        }
        findings.violations.sort();
        findings
    }

    fn rules_binding(&self, project: &ProjectId) -> Vec<(&Owner, &Rule)> {
        let groups = self.groups.iter().filter(|(_, members)| members.contains(project));
        std::iter::once(Owner::Project(project.clone()))
            .chain(self.domains.get(project).cloned().map(Owner::Domain))
            .chain(groups.map(|(name, _)| Owner::Group(name.clone())))
            .filter_map(|owner| self.rules.get_key_value(&owner))
            .flat_map(|(owner, rules)| rules.iter().map(move |rule| (owner, rule)))
            .collect()
    }

    fn check(
        &self,
        project: &ProjectId,
        (owner, rule): (&Owner, &Rule),
        domain: &Name,
        residents: &Residents,
        agent: Option<&Agent>,
    ) -> Option<Violation> {
        let is_unwelcome = |other: &ProjectId| {
            let in_group = |name| self.groups.get(name).is_some_and(|all| all.contains(other));
            let its_domain = self.domains.get(other);
            let listed = rule.projects.contains(other)
                || its_domain.is_some_and(|id| rule.domains.contains(id))
                || rule.groups.iter().any(in_group);
            let same_party = match owner {
                Owner::Project(id) => id == other,
                Owner::Domain(id) => its_domain == Some(id),
                Owner::Group(name) => in_group(name),
            };
            match rule.kind {
                Kind::Alone => !same_party,
                Kind::Friends => !same_party && !listed,
                Kind::Enemies => listed,
            }
        };
        // Below the host, only what the agent has read back from the kernel shows two apart.
        let is_apart = |other: &ProjectId| {
            let (unit, agent) = Unit::named(rule.level.as_str()).zip(agent)?;
            // It has not reported since they met, and until it does its hook vouches for them.
            let Some(occupied) = &agent.occupied else { return Some(agent.isolates) };
            let cpus = |project| occupied.get(project).copied().unwrap_or_default();
            Some(!agent.machine.widen(cpus(project), unit).meets(cpus(other)))
        };
        let mut others: Vec<ProjectId> = (residents.keys().copied())
            .filter(|other| *other != project && !self.policy.exempt_projects.contains(other))
            .filter(|other| is_unwelcome(other) && is_apart(other) != Some(true))
            .take(MOST_OTHERS + 1)
            .cloned()
            .collect();
        if others.is_empty() {
            return None;
        }
        let mut theirs = others.iter().flat_map(|id| &residents[id]);
        let involved = theirs.by_ref().take(MOST_OTHERS).chain(&residents[project]);
        let instances = involved.copied().collect::<BTreeSet<_>>().into_iter().collect();
        let cut_short = theirs.next().is_some();
        others.truncate(MOST_OTHERS);
        Some(Violation {
            owner: owner.clone(),
            kind: rule.kind,
            level: rule.level.clone(),
            domain: domain.clone(),
            project: project.clone(),
            others,
            instances,
            cut_short,
        })
    }
}
