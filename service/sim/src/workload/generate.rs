//! Draws a seeded workload from a model: which VMs there are, and when they come and go.

use std::str::FromStr;

use berth_engine::Invalid;
use berth_engine::ids::{ProjectId, Timestamp};
use berth_engine::size::{CpuLevel, Mib};
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_distr::{Exp1, StandardNormal, Zipf};
use rand_pcg::Pcg64Mcg;

use super::behaviour::Behaviour;
use super::{DAY_S, Flavor, Model, Profile};
use crate::name;
use crate::trace::{Lifecycle, Series, Vm};

const MOST_DAYS: f64 = 3_650.0;
const MOST_PROJECTS: u32 = 1_000_000;
const LARGEST_BATCH: f64 = 100.0;

/// Shares of VMs by CPU level, written `1=50,3=50`. The level `none` is the dynamic pool.
#[derive(Clone, Debug, PartialEq)]
pub struct LevelMix(pub Vec<(Option<CpuLevel>, f64)>);

impl LevelMix {
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let mut shares = self.0.iter().map(|(_, share)| share);
        let valid = shares.clone().all(|share| (0.0..=100.0).contains(share))
            && shares.any(|share| *share > 0.0);
        Invalid::unless(valid, "levels", "shares must be from 0 to 100, and not all 0")
    }
}

impl FromStr for LevelMix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let entry = |entry: &str| {
            let (level, share) = entry.split_once('=')?;
            let level = if level.trim() == "none" { None } else { Some(level.parse().ok()?) };
            Some((level, share.trim().trim_end_matches('%').parse().ok()?))
        };
        let mix = text.split(',').map(entry).collect::<Option<_>>().map(Self);
        mix.ok_or_else(|| "expected LEVEL=SHARE pairs, such as 1=50,3=50 or none=80,1=20".into())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    /// How many are running at time 0.
    pub vms: u32,
    pub days: f64,
    pub seed: u64,
    /// The `n`th project launches `1/n` as often as the first. With 0, VMs have no project.
    pub projects: u32,
    /// Replaces the levels of the model's flavors.
    pub levels: Option<LevelMix>,
    /// The most RAM of a flavor that `levels` may oversell. SlackVM's study has 8 GiB.
    pub oversold_ram_mib: Option<Mib>,
    /// Arrivals match departures, where the model would have the cloud grow or shrink.
    pub steady: bool,
}

impl Recipe {
    pub fn new(vms: u32, days: f64, seed: u64) -> Self {
        Self { vms, days, seed, projects: 20, levels: None, oversold_ram_mib: None, steady: false }
    }

    fn check(&self) -> Result<(), Invalid> {
        Invalid::unless(self.vms > 0, "vms", "must be 1 or more")?;
        let days = self.days > 0.0 && self.days <= MOST_DAYS;
        Invalid::unless(days, "days", format_args!("must be above 0, and {MOST_DAYS} at most"))?;
        let projects = self.projects <= MOST_PROJECTS;
        Invalid::unless(projects, "projects", format_args!("must be {MOST_PROJECTS} at most"))
    }

    /// The model's flavors, each at every level that it may be sold at.
    pub fn catalogue(&self, model: &Model) -> Result<Vec<Flavor>, Invalid> {
        let sized = model.flavors.iter().any(|flavor| flavor.share > 0.0);
        Invalid::unless(sized, "flavors", "the model has none; take another's with --sizes")?;
        let Some(mix) = &self.levels else { return Ok(model.flavors.clone()) };
        mix.check()?;
        let mut catalogue = Vec::new();
        for &(cpu_level, share) in &mix.0 {
            let cap = self.oversold_ram_mib.filter(|_| cpu_level > Some(CpuLevel::DEDICATED));
            let sold = model.flavors.iter().filter(|f| cap.is_none_or(|cap| f.ram_mib <= cap));
            let total: f64 = sold.clone().map(|flavor| flavor.share).sum();
            Invalid::unless(total > 0.0, "oversold_ram_mib", "is less than every flavor has")?;
            catalogue.extend(sold.map(|f| Flavor {
                cpu_level,
                share: share * f.share / total,
                ..*f
            }));
        }
        let is_sold = catalogue.iter().any(|flavor| flavor.share > 0.0);
        Invalid::unless(is_sold, "levels", "the shares are too small to tell from 0")?;
        Ok(catalogue)
    }
}

/// The arrivals of one profile. They keep pace with its population, which therefore grows or
/// shrinks exponentially.
struct Flow {
    growth_per_day: f64,
    days: f64,
    arrivals: f64,
}

impl Flow {
    fn new(profile: &Profile, initial: f64, recipe: &Recipe) -> Self {
        let rate =
            if recipe.steady { profile.departures_per_day } else { profile.arrivals_per_day };
        let (growth, days) = (rate - profile.departures_per_day, recipe.days);
        let vm_days = if growth == 0.0 { days } else { (growth * days).exp_m1() / growth };
        let arrivals = if initial > 0.0 { initial * rate * vm_days } else { 0.0 };
        Self { growth_per_day: growth, days, arrivals }
    }

    /// The day by which `share` of the arrivals have come.
    fn day(&self, share: f64) -> f64 {
        match self.growth_per_day {
            0.0 => share * self.days,
            growth => (share * (growth * self.days).exp_m1()).ln_1p() / growth,
        }
    }
}

/// `count` indexes into `shares`, each as often as its share says to within one, in random order.
/// Independent draws would leave a small workload far from its model.
fn deal(count: usize, shares: &[f64], rng: &mut impl Rng) -> Vec<usize> {
    let (total, offset) = (shares.iter().sum::<f64>(), rng.random::<f64>());
    let (mut deck, mut so_far) = (Vec::with_capacity(count), 0.0);
    for (index, share) in shares.iter().enumerate() {
        so_far += share;
        deck.resize(((so_far / total * count as f64 + offset) as usize).min(count), index);
    }
    deck.shuffle(rng);
    deck
}

/// One or more VMs that a project boots together.
struct Launch {
    start_s: i64,
    profile: usize,
    vms: usize,
}

fn launches(model: &Model, recipe: &Recipe, rng: &mut impl Rng) -> Result<Vec<Launch>, Invalid> {
    let shares: Vec<_> = model.profiles.iter().map(|profile| profile.share).collect();
    let per_share = f64::from(recipe.vms) / shares.iter().sum::<f64>();
    let flows: Vec<_> =
        model.profiles.iter().map(|p| Flow::new(p, p.share * per_share, recipe)).collect();
    let total = f64::from(recipe.vms) + flows.iter().map(|flow| flow.arrivals).sum::<f64>();
    let too_many = format_args!(
        "with its arrivals the workload would pass {} VMs; \
         ask for fewer VMs or days, or for --steady if the model's cloud grows",
        Lifecycle::MOST_VMS
    );
    Invalid::unless(total + flows.len() as f64 <= Lifecycle::MOST_VMS as f64, "vms", too_many)?;

    let initial = deal(recipe.vms as usize, &shares, rng).into_iter();
    let mut launches: Vec<_> =
        initial.map(|profile| Launch { start_s: 0, profile, vms: 1 }).collect();
    for (profile, flow) in flows.iter().enumerate() {
        let mut left = (flow.arrivals + rng.random::<f64>()) as usize;
        while left > 0 {
            // Log-normal: half are single VMs, and a few are dozens.
            let size = rng.sample::<f64, _>(StandardNormal).exp().ceil().min(LARGEST_BATCH);
            let start_s = ((flow.day(rng.random()) * DAY_S as f64) as i64).max(1);
            launches.push(Launch { start_s, profile, vms: left.min(size as usize) });
            left = left.saturating_sub(size as usize);
        }
    }
    launches.sort_by_key(|launch| launch.start_s);
    Ok(launches)
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub lifecycle: Lifecycle,
    /// Time runs from 0 up to this.
    pub end: Timestamp,
    profiles: Vec<Profile>,
    /// Each VM's profile and own seed, from which its usage is drawn on demand.
    draws: Vec<(usize, u64)>,
}

impl Workload {
    pub fn generate(model: &Model, recipe: &Recipe) -> Result<Self, Invalid> {
        model.check()?;
        recipe.check()?;
        let catalogue = recipe.catalogue(model)?;
        let rng = &mut Pcg64Mcg::seed_from_u64(recipe.seed);
        let launches = launches(model, recipe, rng)?;
        let total: usize = launches.iter().map(|launch| launch.vms).sum();

        let shares: Vec<_> = catalogue.iter().map(|flavor| flavor.share).collect();
        let mut flavors = deal(recipe.vms as usize, &shares, rng);
        flavors.extend(deal(total - flavors.len(), &shares, rng));
        let projects: Vec<ProjectId> =
            (1..=recipe.projects as usize).map(|n| name(format_args!("project-{n}"))).collect();
        let popularity = Zipf::new(projects.len() as f64, 1.0).ok();

        let end_s = (recipe.days * DAY_S as f64).ceil() as i64;
        let (mut vms, mut draws) = (Vec::with_capacity(total), Vec::with_capacity(total));
        for Launch { start_s, profile, vms: count } in launches {
            let project = popularity.map(|zipf| &projects[rng.sample(zipf) as usize - 1]);
            // A rate of -0 passes for 0, and would make the life endlessly negative.
            let mean_life_s = DAY_S as f64 / model.profiles[profile].departures_per_day.abs();
            for _ in 0..count {
                let Flavor { vcpus, ram_mib, cpu_level, .. } = catalogue[flavors[vms.len()]];
                let leaves_s = start_s as f64 + (rng.sample::<f64, _>(Exp1) * mean_life_s).ceil();
                vms.push(Vm {
                    name: name(format_args!("vm-{}", vms.len() + 1)),
                    project: project.cloned(),
                    vcpus,
                    ram_mib,
                    cpu_level,
                    start: Timestamp(start_s),
                    end: (leaves_s < end_s as f64).then_some(Timestamp(leaves_s as i64)),
                    batch: None,
                    cpu_template: None,
                });
                draws.push((profile, rng.random()));
            }
        }
        let (lifecycle, profiles) = (Lifecycle { vms }, model.profiles.clone());
        Ok(Self { lifecycle, end: Timestamp(end_s), profiles, draws })
    }

    /// What each VM uses, sampled every `step_s`, in the order of the lifecycle trace.
    pub fn usage(&self, step_s: u32) -> Result<impl Iterator<Item = Series>, Invalid> {
        Invalid::unless(step_s > 0, "step_s", "must be 1 or more")?;
        let measured = self.profiles.iter().all(|profile| profile.cpu.is_some());
        Invalid::unless(measured, "usage", "the model has no CPU figures; analyse a usage trace")?;
        let (step_s, vms) = (i64::from(step_s), &self.lifecycle.vms);
        let leaves = |vm: &Vm| vm.end.unwrap_or(self.end);
        let samples: i64 =
            vms.iter().map(|vm| leaves(vm).seconds_since(vm.start) / step_s + 1).sum();
        let too_many = format_args!(
            "would have {samples} samples, and a trace holds {} at most; use a longer step",
            crate::input::MOST_LINES - 1
        );
        Invalid::unless((samples as u64) < crate::input::MOST_LINES, "usage", too_many)?;
        Ok(vms.iter().zip(&self.draws).filter_map(move |(vm, &(profile, seed))| {
            let rng = &mut Pcg64Mcg::seed_from_u64(seed);
            Some(Behaviour::draw(&self.profiles, profile, rng)?.series(vm, leaves(vm), step_s, rng))
        }))
    }
}
