//! Runs the closed loop, and sums what it comes to.

use std::io::{self, Write};
use std::ops::Range;

use berth_engine::Invalid;
use berth_engine::ids::{Name, Timestamp};
use berth_engine::oversell::{RatioPolicy, Resource};
use berth_engine::size::{Cores, Mib};
use rayon::prelude::*;
use serde::Serialize;

use super::cloud::{Cloud, has_room, host_name};
use super::grid::{Grid, Vm};
use super::queue::Guest;
use super::{Predictor, STEP_S, STEPS_A_DAY};
use crate::output::{guarded, io_error};

#[derive(Clone, Debug, PartialEq)]
pub struct Setup {
    pub cores: Cores,
    pub ram_mib: Mib,
    pub hosts: u32,
    /// Each is a fleet of its own, which learns nothing from the others.
    pub seeds: Range<u64>,
    /// Left out of the figures, but never more than half the trace.
    pub warm_up_days: f64,
    pub risk: f64,
    /// RAM's bound, and its ratio under a static predictor.
    pub max_ram_ratio: f64,
    pub per_vm_samples: bool,
}

impl Setup {
    pub fn new(cores: Cores, ram_mib: Mib) -> Self {
        Self {
            cores,
            ram_mib,
            hosts: 32,
            seeds: 1..2,
            warm_up_days: 3.0,
            risk: RatioPolicy::default().risk,
            max_ram_ratio: 1.0,
            per_vm_samples: true,
        }
    }

    /// As in `64x1024`.
    pub fn shape(&self) -> String {
        format!("{}x{}", self.cores.0, f64::from(self.ram_mib) / 1024.0)
    }

    pub(super) fn fits(&self, vm: &Vm) -> bool {
        vm.size.vcpus.0 <= self.cores.0 && vm.size.ram_mib <= self.ram_mib
    }

    /// How many of the trace's VMs fit no empty host. It is an error if none fits.
    pub fn skipped(&self, grid: &Grid) -> Result<usize, Invalid> {
        let skipped = grid.vms.iter().filter(|vm| !self.fits(vm)).count();
        let message = format_args!("no VM of the trace fits {}", self.shape());
        Invalid::unless(skipped < grid.vms.len(), "host", message).map(|()| skipped)
    }

    pub(super) fn warm_up_steps(&self, grid: &Grid) -> usize {
        ((self.warm_up_days * STEPS_A_DAY as f64) as usize).min(grid.steps / 2)
    }
}

/// Means over hosts, seeds and time, for one resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    /// What is allocated, over what the host has.
    pub ratio: f64,
    /// `None`, as is `overloaded`, where the trace does not record use.
    pub utilisation: Option<f64>,
    /// The share of 5-minute means in which demand exceeded the host.
    pub overloaded: Option<f64>,
    pub ratio_changes_per_host_day: f64,
}

impl Figures {
    fn mean(all: impl Iterator<Item = Self> + Clone) -> Self {
        let count = all.clone().count() as f64;
        let mean =
            |of: fn(Self) -> Option<f64>| Some(all.clone().map(of).sum::<Option<f64>>()? / count);
        Self {
            ratio: all.clone().map(|one| one.ratio).sum::<f64>() / count,
            utilisation: mean(|one| one.utilisation),
            overloaded: mean(|one| one.overloaded),
            ratio_changes_per_host_day: mean(|one| Some(one.ratio_changes_per_host_day))
                .unwrap_or(0.0),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outcome {
    pub predictor: Predictor,
    /// A shape, or `all` for several pooled.
    pub host: String,
    /// The trace's VMs that fit no empty host. For several shapes, the most of any.
    pub skipped: usize,
    pub cpu: Figures,
    pub ram: Figures,
}

impl Outcome {
    pub fn cpu_overloaded(&self) -> f64 {
        self.cpu.overloaded.unwrap_or(0.0)
    }
}

/// The mean of one predictor's outcomes on several shapes. There must be at least one.
pub fn pooled(outcomes: &[Outcome]) -> Outcome {
    Outcome {
        predictor: outcomes[0].predictor,
        host: if outcomes.len() == 1 { outcomes[0].host.clone() } else { "all".into() },
        skipped: outcomes.iter().map(|outcome| outcome.skipped).max().unwrap_or(0),
        cpu: Figures::mean(outcomes.iter().map(|outcome| outcome.cpu)),
        ram: Figures::mean(outcomes.iter().map(|outcome| outcome.ram)),
    }
}

pub fn run(grid: &Grid, setup: &Setup, predictor: Predictor) -> Result<Outcome, Invalid> {
    let skipped = setup.skipped(grid)?;
    let seeds = setup.seeds.clone().into_par_iter();
    let runs: Vec<_> =
        seeds.map(|seed| run_seed(grid, setup, predictor, seed, |_, _| {})).collect();
    let [cpu, ram] = [0, 1].map(|r| Figures::mean(runs.iter().map(|run| run[r])));
    Ok(Outcome { predictor, host: setup.shape(), skipped, cpu, ram })
}

fn run_seed(
    grid: &Grid,
    setup: &Setup,
    predictor: Predictor,
    seed: u64,
    mut admitted: impl FnMut(u32, Guest),
) -> [Figures; 2] {
    let mut cloud = Cloud::new(grid, setup, predictor, seed);
    let physical: [f64; 2] = [setup.cores.into(), setup.ram_mib.into()];
    let warm_up = setup.warm_up_steps(grid);
    // Sold, used, overloaded and changed, for each resource.
    let mut sums = [[0.0; 4]; 2];
    for step in 0..grid.steps {
        for host in 0..setup.hosts as usize {
            cloud.remove_ended(host, step);
            while let Some(guest) = cloud.offer(host, step, has_room) {
                admitted(host as u32, guest);
            }
            let readings = cloud.run_step(host, step);
            for (r, reading) in readings.iter().enumerate().filter(|_| step >= warm_up) {
                sums[r][0] += reading.sold / physical[r];
                sums[r][1] += (reading.demand / physical[r]).min(1.0);
                // Means are single precision, and a host that is exactly full is not overloaded.
                sums[r][2] += f64::from(reading.demand > physical[r] * (1.0 + 1e-6));
                sums[r][3] += f64::from(reading.ratio_changed);
            }
        }
    }
    let count = (grid.steps - warm_up) as f64 * f64::from(setup.hosts);
    Resource::BOTH.map(|resource| {
        let [ratio, used, overloaded, changes] = sums[resource as usize].map(|sum| sum / count);
        let measured = grid.resources.contains(&resource);
        Figures {
            ratio,
            utilisation: measured.then_some(used),
            overloaded: measured.then_some(overloaded),
            ratio_changes_per_host_day: changes * STEPS_A_DAY as f64,
        }
    })
}

/// One admission, in the trace's own time. A VM of the trace is admitted many times.
#[derive(Clone, Debug, PartialEq)]
pub struct Stay {
    pub vm: Name,
    pub host: u32,
    pub start: Timestamp,
    pub end: Timestamp,
}

/// What [`run`] admits under the first seed.
pub fn placements(grid: &Grid, setup: &Setup, predictor: Predictor) -> Result<Vec<Stay>, Invalid> {
    setup.skipped(grid)?;
    let time = |seconds: i64| Timestamp(grid.start.0 + seconds.min(grid.steps as i64 * STEP_S));
    let mut stays = Vec::new();
    run_seed(grid, setup, predictor, setup.seeds.start, |host, guest| {
        let (start, end) = (time(guest.start as i64 * STEP_S), time(guest.end_s));
        stays.push(Stay { vm: guest.vm.name.clone(), host, start, end });
    });
    Ok(stays)
}

pub fn write_placements(stays: &[Stay], out: impl Write) -> io::Result<()> {
    let mut out = csv::Writer::from_writer(out);
    out.write_record(["vm", "host", "start_s", "end_s"]).map_err(io_error)?;
    for Stay { vm, host, start, end } in stays {
        out.serialize((guarded(vm.as_str()), host_name(*host), start, end)).map_err(io_error)?;
    }
    out.flush()
}
