//! The isolation rules read literally, pair by pair, with none of the engine's logic.

use berth_engine::host::Host;
use berth_engine::ids::{Name, ProjectId};
use berth_engine::isolation::{Kind, Owner, Rule};

use crate::records::Records;

impl Records {
    fn belongs(&self, project: &ProjectId, to: &Owner) -> bool {
        match to {
            Owner::Project(id) => id == project,
            Owner::Domain(id) => {
                self.projects.get(project).is_some_and(|p| p.domain.as_ref() == Some(id))
            }
            Owner::Group(name) => self.groups.get(name).is_some_and(|all| all.contains(project)),
        }
    }

    fn binding<'a>(&'a self, project: &ProjectId) -> Vec<(&'a Owner, &'a Rule)> {
        let owned = self.rules.iter().filter(|(owner, _)| self.belongs(project, owner));
        owned.flat_map(|(owner, rules)| rules.iter().map(move |rule| (owner, rule))).collect()
    }

    /// `None` is the host.
    fn level(&self, rule: &Rule) -> Option<&Name> {
        let levels = self.policy.levels();
        let level = levels.iter().find(|level| **level == rule.level).unwrap_or(&levels[0]);
        let within_host = ["socket", "numa", "core"].contains(&rule.level.as_str());
        (!within_host && level.as_str() != "host").then_some(level)
    }

    /// The levels at which the rules of `project` keep `other` away.
    pub fn keeps_away(&self, project: &ProjectId, other: &ProjectId) -> Vec<Option<&Name>> {
        if project == other || self.policy.exempt_projects.contains(other) {
            return Vec::new();
        }
        let objects = |(owner, rule): &(&Owner, &Rule)| {
            let listed = (rule.projects.iter().cloned().map(Owner::Project))
                .chain(rule.domains.iter().cloned().map(Owner::Domain))
                .chain(rule.groups.iter().cloned().map(Owner::Group))
                .any(|party| self.belongs(other, &party));
            match rule.kind {
                Kind::Alone => !self.belongs(other, owner),
                Kind::Friends => !self.belongs(other, owner) && !listed,
                Kind::Enemies => listed,
            }
        };
        self.binding(project).into_iter().filter(objects).map(|(_, r)| self.level(r)).collect()
    }

    /// Whether the project has a rule at a level where the host names no domain.
    pub fn lacks_label(&self, project: &ProjectId, host: &Host) -> bool {
        let mut levels = self.binding(project).into_iter().filter_map(|(_, r)| self.level(r));
        levels.any(|level| host.domains.get(level).is_none_or(|names| names.is_empty()))
    }
}

/// Whether two hosts are one, or share a domain at any of `levels`.
pub fn too_close(levels: &[Option<&Name>], a: &Host, b: &Host) -> bool {
    levels.iter().any(|level| {
        let names = level.and_then(|level| a.domains.get(level).zip(b.domains.get(level)));
        a.uuid == b.uuid || names.is_some_and(|(ours, theirs)| !ours.is_disjoint(theirs))
    })
}
