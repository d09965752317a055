//! Boils traces down to a model.
//!
//! Every share weighs a VM by the time that it ran. Counting launches instead would describe the
//! brief VMs, which are many, and not the cloud as a host sees it.

use std::collections::BTreeMap;

use berth_engine::Invalid;
use berth_engine::ids::{Name, Timestamp};
use berth_engine::size::{CpuLevel, Mib, Vcpus};
use foldhash::HashMap;
use rayon::prelude::*;

use super::model::{MOST_FLAVORS, MOST_PROFILES};
use super::periodicity::Detector;
use super::{Cpu, DAY_S, Flavor, Model, Profile, Spread, kmeans, mean, percentile};
use crate::trace::{Lifecycle, Series, Usage};

/// One VM's time in the trace.
struct Stay<'a> {
    name: &'a Name,
    size: Option<(Vcpus, Mib, Option<CpuLevel>)>,
    days: f64,
    /// False for a VM that was there when the trace began.
    arrived: bool,
    left: bool,
}

/// What one VM used, in percent of its size.
struct Use {
    mean_and_p95: [f64; 2],
    ram_peak: Option<f64>,
    periodic: Option<bool>,
}

/// A model with up to `profiles` profiles. Sizes and rates come from `lifecycle` if it is given,
/// and else from when each VM has samples. With no `usage` there is one profile.
pub fn analyze(
    lifecycle: Option<&Lifecycle>,
    usage: Option<&Usage>,
    profiles: usize,
) -> Result<Model, Invalid> {
    let allowed = format_args!("must be from 1 to {MOST_PROFILES}");
    Invalid::unless((1..=MOST_PROFILES).contains(&profiles), "profiles", allowed)?;
    let stays = lifecycle.map_or_else(|| usage.and_then(sampled_stays), recorded_stays);
    let mut stays = stays.ok_or_else(|| Invalid::new("trace", "has no VMs"))?;
    if stays.iter().all(|stay| stay.days == 0.0) {
        // A snapshot of one moment has shares, and no rates.
        stays.iter_mut().for_each(|stay| *stay = Stay { days: 1.0, left: false, ..*stay });
    }
    let profiles = match usage {
        Some(usage) => usage_profiles(&stays, usage, profiles)?,
        None => vec![Traffic::of(&stays).profile("all", 1.0)],
    };
    Ok(Model { credit: None, flavors: flavors(&stays), profiles })
}

fn days(from: Timestamp, to: Timestamp) -> f64 {
    to.seconds_since(from) as f64 / DAY_S as f64
}

fn recorded_stays(trace: &Lifecycle) -> Option<Vec<Stay<'_>>> {
    let (first, last) = trace.span()?;
    let stays = trace.vms.iter().map(|vm| Stay {
        name: &vm.name,
        size: Some((vm.vcpus, vm.ram_mib, vm.cpu_level)),
        days: days(vm.start, vm.end.unwrap_or(last)),
        arrived: vm.start > first,
        left: vm.end.is_some(),
    });
    Some(stays.collect())
}

fn sampled_stays(trace: &Usage) -> Option<Vec<Stay<'_>>> {
    let (first, last) = trace.span()?;
    let pairs = trace.vms.iter().filter_map(|vm| vm.samples.first_chunk());
    let mut gaps: Vec<_> = pairs.map(|[a, b]| b.time.seconds_since(a.time) as f64).collect();
    let step_s = if gaps.is_empty() { 0 } else { percentile(&mut gaps, 0.5) as i64 };
    let stays = trace.vms.iter().map(|vm| {
        let ((start, end), (vcpus, ram_mib)) = (vm.span(), vm.largest_size());
        Stay {
            name: &vm.name,
            size: ram_mib.map(|ram_mib| (vcpus, ram_mib, None)),
            days: days(start, Timestamp(end.0 + step_s)),
            // Collectors do not reach every VM at the same instant.
            arrived: start.seconds_since(first) > step_s,
            left: last.seconds_since(end) > step_s,
        }
    });
    Some(stays.collect())
}

fn rounded(value: f64, decimals: i32) -> f64 {
    (value * 10f64.powi(decimals)).round() / 10f64.powi(decimals)
}

fn flavors(stays: &[Stay]) -> Vec<Flavor> {
    let mut days = BTreeMap::new();
    for (size, stay) in stays.iter().filter_map(|stay| Some((stay.size?, stay))) {
        *days.entry(size).or_insert(0.0) += stay.days;
    }
    let total: f64 = days.values().sum();
    let flavor = |((vcpus, ram_mib, cpu_level), days): (_, f64)| {
        let share = rounded(days / total, 6);
        (share > 0.0).then_some(Flavor { vcpus, ram_mib, cpu_level, share })
    };
    let mut flavors: Vec<_> = days.into_iter().filter_map(flavor).collect();
    flavors.sort_by(|a, b| b.share.total_cmp(&a.share));
    flavors.truncate(MOST_FLAVORS);
    flavors
}

#[derive(Default)]
struct Traffic {
    days: f64,
    arrivals: f64,
    departures: f64,
}

impl Traffic {
    fn of<'a>(stays: impl IntoIterator<Item = &'a Stay<'a>>) -> Self {
        stays.into_iter().fold(Self::default(), |sum, stay| Self {
            days: sum.days + stay.days,
            arrivals: sum.arrivals + f64::from(stay.arrived),
            departures: sum.departures + f64::from(stay.left),
        })
    }

    fn plus(self, share: f64, other: &Self) -> Self {
        Self {
            days: self.days + share * other.days,
            arrivals: self.arrivals + share * other.arrivals,
            departures: self.departures + share * other.departures,
        }
    }

    fn profile(&self, name: &str, share: f64) -> Profile {
        Profile {
            name: crate::name(name),
            share: rounded(share, 6),
            arrivals_per_day: rounded(self.arrivals / self.days, 6),
            departures_per_day: rounded(self.departures / self.days, 6),
            cpu: None,
            ram_peak_pct: None,
        }
    }
}

impl Use {
    /// `None` if no sample gives the VM's CPU use.
    fn of(series: &Series, detector: &mut Detector) -> Option<Self> {
        let percent = |used: f32, size: f64| (100.0 * f64::from(used) / size).min(100.0);
        let sized = series.samples.iter().map(|sample| (sample, series.size_at(sample.time)));
        let cpu = sized.clone().filter_map(|(s, size)| Some((s.cpu_cores()?, size.vcpus.into())));
        let ram = sized.filter_map(|(s, size)| Some((s.ram_used_mib()?, size.ram_mib?.into())));
        let mut cpu: Vec<_> = cpu.map(|(used, size)| percent(used, size)).collect();
        (!cpu.is_empty()).then(|| Self {
            mean_and_p95: [mean(&cpu), percentile(&mut cpu, 0.95)],
            ram_peak: ram.map(|(used, size)| percent(used, size)).reduce(f64::max),
            periodic: detector.repeats(series, DAY_S),
        })
    }
}

fn usage_profiles(stays: &[Stay], usage: &Usage, k: usize) -> Result<Vec<Profile>, Invalid> {
    let measure = |detector: &mut _, series| Use::of(series, detector);
    let uses: Vec<_> = usage.vms.par_iter().map_init(Detector::default, measure).collect();
    let named = usage.vms.iter().zip(&uses);
    let uses: HashMap<_, _> = named.filter_map(|(vm, u)| Some((&vm.name, u.as_ref()?))).collect();
    let (measured, unmeasured): (Vec<_>, Vec<_>) =
        stays.iter().partition(|stay| stay.days > 0.0 && uses.contains_key(stay.name));
    let none = "has no cpu_cores for any VM; if there are two traces, do their VM names match?";
    Invalid::unless(!measured.is_empty(), "usage", none)?;

    let points: Vec<_> = measured.iter().map(|s| (uses[s.name].mean_and_p95, s.days)).collect();
    let mut centres = kmeans::centres(&points, k);
    centres.sort_by(|a, b| (a[0] + a[1]).total_cmp(&(b[0] + b[1])));
    let mut clusters = vec![Vec::new(); centres.len()];
    for (stay, (point, _)) in measured.iter().zip(points) {
        clusters[kmeans::nearest(&centres, point)].push((*stay, uses[stay.name]));
    }
    let (measured, unmeasured) = (Traffic::of(measured), Traffic::of(unmeasured));
    let profile = |(index, members): (usize, &Vec<(&Stay, &Use)>)| {
        let traffic = Traffic::of(members.iter().map(|(stay, _)| *stay));
        let share = traffic.days / measured.days;
        let figure = |of: fn(&Use) -> Option<f64>| {
            spread(members.iter().filter_map(|(stay, used)| Some((of(used)?, stay.days))))
        };
        let periodic = figure(|used| used.periodic.map(|yes| 100.0 * f64::from(yes)));
        Some(Profile {
            cpu: Some(Cpu {
                mean_pct: figure(|used| Some(used.mean_and_p95[0]))?,
                p95_pct: figure(|used| Some(used.mean_and_p95[1]))?,
                periodic: periodic.map_or(0.0, |pct| rounded(pct.centre() / 100.0, 4)),
            }),
            ram_peak_pct: figure(|used| used.ram_peak),
            // VMs with no samples still come and go, so each profile takes its share of them.
            ..traffic.plus(share, &unmeasured).profile(&format!("profile-{}", index + 1), share)
        })
    };
    Ok(clusters.iter().enumerate().filter_map(profile).collect())
}

/// The bounds and weighted average of some values, if there are any.
fn spread(values: impl Iterator<Item = (f64, f64)> + Clone) -> Option<Spread> {
    let bound = |pick: fn(f64, f64) -> f64| values.clone().map(|(value, _)| value).reduce(pick);
    let (min, max) = (bound(f64::min)?, bound(f64::max)?);
    let (sum, weight) = values.fold((0.0, 0.0), |(sum, all), (v, w)| (sum + v * w, all + w));
    let [min, average, max] = [min, (sum / weight).clamp(min, max), max].map(|v| rounded(v, 2));
    Some(Spread { min, max, average: Some(average) })
}
