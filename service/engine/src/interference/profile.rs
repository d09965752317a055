//! A workload's indices over time, and the VMs that they stand for.

use std::array::from_fn;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Indices;
use super::slowdown::SlowdownModel;
use crate::Invalid;
use crate::decide::Request;
use crate::ids::{Name, ProjectId};

const MOST_ATTACHMENTS: usize = 1000;

/// One run alone on a machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Series {
    /// Of the machine that it ran on.
    pub cores: u32,
    /// The length of each interval.
    pub period_s: f64,
    pub samples: Vec<Indices>,
}

impl Series {
    pub const MOST_SAMPLES: usize = 2000;

    pub fn duration_s(&self) -> f64 {
        self.period_s * self.samples.len() as f64
    }

    /// Interpolates between the ends of the intervals (equation 17).
    pub fn at(&self, seconds: f64) -> [f64; 4] {
        let last = self.samples.len() - 1;
        let position = (seconds / self.period_s - 1.0).clamp(0.0, last as f64);
        let [before, after] =
            [position.floor(), position.ceil()].map(|at| self.samples[at as usize].values());
        from_fn(|k| before[k] + position.fract() * (after[k] - before[k]))
    }

    pub fn mean(&self) -> Indices {
        Indices::mean(&self.samples)
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        Invalid::unless((1..=100_000).contains(&self.cores), "cores", "must be from 1 to 100000")?;
        let period = (1e-3..=1e7).contains(&self.period_s);
        Invalid::unless(period, "period_s", "must be from 0.001 to 1e7")?;
        let count = format_args!("must be 1 to {} intervals", Self::MOST_SAMPLES);
        Invalid::unless((1..=Self::MOST_SAMPLES).contains(&self.samples.len()), "samples", count)?;
        self.samples.iter().enumerate().try_for_each(|(n, sample)| {
            let ranked = sample.values().iter().all(|index| (0.0..=1.0).contains(index));
            Invalid::unless(ranked, format_args!("samples[{n}]"), "each index must be from 0 to 1")
        })
    }
}

/// A VM takes the profile of its image, else of its flavor, else of its project.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Attachments {
    /// Glance ids.
    pub images: BTreeSet<Name>,
    /// Names.
    pub flavors: BTreeSet<Name>,
    pub projects: BTreeSet<ProjectId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Subject {
    Image(Name),
    Flavor(Name),
    Project(ProjectId),
}

impl Attachments {
    fn subjects(&self) -> impl Iterator<Item = Subject> {
        let images = self.images.iter().cloned().map(Subject::Image);
        let flavors = self.flavors.iter().cloned().map(Subject::Flavor);
        images.chain(flavors).chain(self.projects.iter().cloned().map(Subject::Project))
    }

    /// The list, and the entry in it, that both have.
    pub fn shared_with(&self, other: &Self) -> Option<(&'static str, String)> {
        fn first<T: Ord + ToString>(a: &BTreeSet<T>, b: &BTreeSet<T>) -> Option<String> {
            a.intersection(b).next().map(T::to_string)
        }
        let lists = [
            ("images", first(&self.images, &other.images)),
            ("flavors", first(&self.flavors, &other.flavors)),
            ("projects", first(&self.projects, &other.projects)),
        ];
        lists.into_iter().find_map(|(list, entry)| Some((list, entry?)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub series: Series,
    /// The application's own model. Without it, the policy's single model counts.
    #[serde(default)]
    pub slowdown: Option<SlowdownModel>,
    #[serde(default)]
    pub attached_to: Attachments,
}

impl Profile {
    pub fn validate(&self) -> Result<(), Invalid> {
        self.series.validate().map_err(|fault| fault.within("series"))?;
        let slowdown = self.slowdown.as_ref().map_or(Ok(()), SlowdownModel::validate);
        slowdown.map_err(|fault| fault.within("slowdown"))?;
        let few = self.attached_to.subjects().count() <= MOST_ATTACHMENTS;
        Invalid::unless(few, "attached_to", format_args!("must name at most {MOST_ATTACHMENTS}"))
    }
}

/// A profile as ranking needs it. Nobody knows which phase a VM will be in, so it takes the mean.
#[derive(Clone, Debug)]
pub(crate) struct Attached {
    pub name: Name,
    pub mean: Indices,
    pub slowdown: Option<SlowdownModel>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Profiles {
    pub all: BTreeMap<Name, Arc<Profile>>,
    attached: HashMap<Subject, Attached>,
}

impl Profiles {
    /// No two profiles may be attached to the same thing.
    pub fn set(&mut self, name: Name, profile: Option<Arc<Profile>>) {
        if self.all.remove(&name).is_some() {
            self.attached.retain(|_, attached| attached.name != name);
        }
        let Some(profile) = profile else { return };
        let (mean, slowdown) = (profile.series.mean(), profile.slowdown);
        let attached = Attached { name: name.clone(), mean, slowdown };
        self.attached.extend(profile.attached_to.subjects().map(|to| (to, attached.clone())));
        self.all.insert(name, profile);
    }

    pub fn of(&self, request: &Request) -> Option<&Attached> {
        let subjects = [
            request.image.clone().map(Subject::Image),
            request.flavor.clone().map(Subject::Flavor),
            Some(Subject::Project(request.belonging.project.clone())),
        ];
        subjects.iter().flatten().find_map(|subject| self.attached.get(subject))
    }

    pub fn of_project(&self, project: &ProjectId) -> Option<&Attached> {
        self.attached.get(&Subject::Project(project.clone()))
    }
}
