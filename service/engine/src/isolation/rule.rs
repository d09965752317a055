//! Isolation rules as operators write them.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Hierarchy;
use crate::Invalid;
use crate::ids::{DomainId, Name, ProjectId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Share with nobody else.
    Alone,
    /// Share only with those listed.
    Friends,
    /// Never share with those listed.
    Enemies,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Alone => "alone",
            Self::Friends => "friends",
            Self::Enemies => "enemies",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub kind: Kind,
    pub level: Name,
    #[serde(default)]
    pub projects: BTreeSet<ProjectId>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub domains: BTreeSet<DomainId>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub groups: BTreeSet<Name>,
    /// The most hosts that it may close to others. VMs that would take more are refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_hosts: Option<u32>,
    /// The project set it, and may see and change it. It sees none of the operator's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub self_service: bool,
}

impl Rule {
    /// A rule that lists projects only.
    pub fn new(kind: Kind, level: Name, projects: impl IntoIterator<Item = ProjectId>) -> Self {
        let projects = projects.into_iter().collect();
        Self {
            kind,
            level,
            projects,
            domains: BTreeSet::new(),
            groups: BTreeSet::new(),
            max_hosts: None,
            self_service: false,
        }
    }

    pub fn is_below_host(&self) -> bool {
        crate::pinning::Unit::named(self.level.as_str()).is_some()
    }

    /// Whether it can close whole hosts to projects at large. One below the host closes those that
    /// no agent divides.
    pub fn locks_hosts(&self) -> bool {
        self.kind != Kind::Enemies
    }

    /// `field` is where the rule stands in its document.
    pub fn validate(&self, hierarchy: &Hierarchy, field: &str) -> Result<(), Invalid> {
        Invalid::unless(
            hierarchy.depth_of(&self.level).is_some(),
            format_args!("{field}.level"),
            format_args!("`{}` is not one of: {}", self.level, hierarchy.choices()),
        )?;
        Invalid::unless(
            self.max_hosts.is_none_or(|most| most > 0 && self.locks_hosts()),
            format_args!("{field}.max_hosts"),
            "must be at least 1, on an `alone` or `friends` rule",
        )?;
        let lists = self.projects.len() + self.domains.len() + self.groups.len() > 0;
        let problem = match self.kind {
            Kind::Alone if lists => "`alone` lists nobody; to share with some, use `friends`",
            Kind::Enemies if !lists => "`enemies` that lists nobody would isolate nobody",
            _ => return Ok(()),
        };
        Err(Invalid::new(format!("{field}.projects"), problem))
    }
}

/// Whose rule it is. A domain's or a group's projects count as one party: its `alone` and
/// `friends` rules let them share with each other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    Project(ProjectId),
    Domain(DomainId),
    Group(Name),
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Project(id) => write!(f, "project {id}"),
            Self::Domain(id) => write!(f, "domain {id}"),
            Self::Group(name) => write!(f, "group {name}"),
        }
    }
}

/// What Keystone says of a project. It is kept after deletion, since the VMs outlive it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Project {
    pub name: Option<Name>,
    /// Missing for a project that was gone before Berth asked.
    pub domain: Option<DomainId>,
    pub deleted: bool,
}
