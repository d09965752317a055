//! Finds the rules that running VMs break.
//!
//! It reads the plain records and shares no logic with the filter's indexes, so that it can catch
//! their mistakes too. Gathering is quick, and the slow part needs no fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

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
    projects: IndexSet<ProjectId, RandomState>,
    /// With their hosts and their projects, by their places in those lists.
    vms: Vec<(u32, u32, InstanceId)>,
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
        let hosts = fleet.hosts().iter().zip(0..);
        let positions: HashMap<HostId, u32> = hosts.map(|(host, at)| (host.uuid, at)).collect();
        let count = if rules.is_empty() { 0 } else { fleet.instances().len() };
        let (mut vms, mut projects) =
            (Vec::with_capacity(count + count / 100), IndexSet::default());
        for vm in fleet.instances().take(count) {
            let whose = &vm.belonging.project;
            let project = projects
                .get_index_of(whose)
                .unwrap_or_else(|| projects.insert_full(whose.clone()).0);
            let hosts = vm.places.iter().filter_map(|place| positions.get(&place.host));
            vms.extend(hosts.map(|host| (*host, project as u32, vm.uuid)));
        }
        let domains = fleet.projects().filter_map(|(id, p)| Some((id.clone(), p.domain.clone()?)));
        Self {
            policy: fleet.policy().clone(),
            hosts: fleet.hosts().iter().map(|state| state.host.clone()).collect(),
            agents: (fleet.hosts().iter())
                .filter_map(|state| Some((state.host.uuid, state.agent.clone()?)))
                .collect(),
            projects,
            vms,
            rules,
            domains: domains.collect(),
            groups: fleet.groups().clone(),
        }
    }

    pub fn run(&self) -> Findings {
        let mut on_host = vec![Vec::new(); self.hosts.len()];
        self.vms
            .iter()
            .zip(0_u32..)
            .for_each(|((host, project, _), vm)| on_host[*host as usize].push((*project, vm)));
        let rules_of: Vec<_> = self.projects.iter().map(|id| self.rules_binding(id)).collect();
        let hierarchy = &self.policy.hierarchy;
        // `None` is the host. A level that has left the hierarchy is enforced at the widest one.
        let enforced_at = |rule: &Rule| {
            hierarchy.above_host().get(hierarchy.depth_of(&rule.level).map_or(0, |depth| depth.0))
        };
        let levels: BTreeSet<_> = self.rules.values().flatten().map(enforced_at).collect();

        let mut findings = Findings::default();
        for level in levels {
            let here = |project: u32| {
                rules_of[project as usize].iter().filter(|(_, rule)| enforced_at(rule) == level)
            };
            let foes: Vec<_> =
                (0..self.projects.len() as u32).map(|it| self.foes(here(it))).collect();
            let mut last_seen_in = vec![usize::MAX; self.projects.len()];
            let domains = self.domains_at(level, &mut findings.unlabelled_hosts);
            for (n, (domain, hosts)) in domains.into_iter().enumerate() {
                let vms = || hosts.iter().flat_map(|host| &on_host[*host]);
                // Most domains are cleared by numbers alone, before any name is compared.
                vms().for_each(|(project, _)| last_seen_in[*project as usize] = n);
                let first = vms().next().map(|(project, _)| project);
                let is_shared = vms().any(|(project, _)| Some(project) != first);
                let may_object = |(project, _): &(u32, u32)| match &foes[*project as usize] {
                    Some(foes) => foes.iter().any(|foe| last_seen_in[*foe] == n),
                    None => true,
                };
                if !is_shared || !vms().any(may_object) {
                    continue;
                }
                let mut residents = Residents::new();
                for &(project, vm) in vms() {
                    residents
                        .entry(&self.projects[project as usize])
                        .or_default()
                        .push(self.vms[vm as usize].2);
                }
                let agent = self.agents.get(&self.hosts[hosts[0]].uuid).map(|agent| &**agent);
                let suspects: BTreeSet<u32> =
                    vms().filter(|vm| may_object(vm)).map(|(project, _)| *project).collect();
                for project in suspects {
                    let id = &self.projects[project as usize];
                    let broken = here(project)
                        .filter_map(|rule| self.check(id, *rule, domain, &residents, agent));
                    findings.violations.extend(broken);
                }
            }
        }
        findings.violations.sort();
        findings
    }

    /// Each with the places of its hosts. A host is a domain of its own at host level, which is
    /// `None`, and wherever it names none.
    fn domains_at(
        &self,
        level: Option<&Name>,
        unlabelled: &mut Vec<UnlabelledHost>,
    ) -> Vec<(&Name, Vec<usize>)> {
        let (mut named, mut lone) = (BTreeMap::<&Name, Vec<usize>>::new(), Vec::new());
        for (at, host) in self.hosts.iter().enumerate() {
            let mut names = level.into_iter().flat_map(|level| host.domains_at(level)).peekable();
            if names.peek().is_none() {
                lone.push((&host.name, vec![at]));
                let (uuid, name) = (host.uuid, &host.name);
                unlabelled.extend(level.map(|level| UnlabelledHost {
                    uuid,
                    name: name.clone(),
                    level: level.clone(),
                }));
            }
            names.for_each(|name| named.entry(name).or_default().push(at));
        }
        named.into_iter().chain(lone).collect()
    }

    /// The only projects that these rules can object to. `None` if they reach further than a list.
    fn foes<'a>(
        &self,
        rules: impl Iterator<Item = &'a (&'a Owner, &'a Rule)>,
    ) -> Option<Vec<usize>> {
        let mut foes = Vec::new();
        for (_, rule) in rules {
            if rule.kind != Kind::Enemies || !rule.domains.is_empty() || !rule.groups.is_empty() {
                return None;
            }
            foes.extend(rule.projects.iter().filter_map(|id| self.projects.get_index_of(id)));
        }
        (foes.len() <= MOST_OTHERS).then_some(foes)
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
