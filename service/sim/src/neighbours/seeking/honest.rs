//! A real trace, whose tenants knew nothing of these hosts: every alarm is false, and every extra
//! host is a defence's cost.

use std::collections::BTreeSet;

use berth_engine::Invalid;
use berth_engine::ids::Timestamp;
use berth_engine::seeking::{Class, Defence};
use rayon::prelude::*;
use serde::Serialize;

use super::{BETTER, Mix, Suspicion, policy, spelt};
use crate::neighbours::site::{Placed, Site};
use crate::neighbours::{name, share};
use crate::pack::{Demand, HostShape, Layout, MOST_HOSTS, Racking};
use crate::report::{Table, percent};
use crate::trace::Lifecycle;

/// Around the policy's default.
const EVIDENCE: [f64; 3] = [2.0, 3.0, 4.0];

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub defence: Defence,
    pub hosts: usize,
    pub projects: usize,
    /// Those that deleted a VM.
    pub watched: usize,
    /// For each threshold of evidence, how many were ever marked.
    pub false_alarms: Vec<(f64, usize)>,
    /// The share of the VMs that went to better hosts.
    pub better: f64,
    pub mean_non_empty_hosts: f64,
    pub peak_non_empty_hosts: usize,
    pub refused: usize,
}

#[derive(Clone, Debug)]
pub struct Replay {
    pub shape: HostShape,
    /// By default, a fifth more than the trace's volume needs.
    pub hosts: Option<usize>,
    pub mix: Mix,
    pub seed: u64,
}

impl Replay {
    pub fn run(&self, trace: &Lifecycle, defences: &[Defence]) -> Result<Vec<Row>, Invalid> {
        let layout = Layout::new(&[self.shape], Racking::default());
        let demand = Demand::new(trace, &layout);
        Invalid::unless(!demand.is_empty(), "host", "no VM of the trace fits such a host")?;
        let hosts = self.hosts.unwrap_or_else(|| (demand.lower_bound(&layout) * 6).div_ceil(5));
        Invalid::unless(
            hosts <= MOST_HOSTS,
            "trace",
            format_args!("needs over {MOST_HOSTS} hosts"),
        )?;
        Ok(defences
            .par_iter()
            .map(|defence| self.under(*defence, &demand, &layout, hosts))
            .collect())
    }

    fn under(&self, defence: Defence, demand: &Demand, layout: &Layout, hosts: usize) -> Row {
        let host = |at: usize| {
            let better_before = |at: usize| (at as f64 * self.mix.better()) as usize;
            let mut host = layout.host(at);
            host.traits.extend((better_before(at + 1) > better_before(at)).then(|| name(BETTER)));
            host
        };
        let mut site =
            Site::new((0..hosts).map(host), &policy(Default::default(), defence), self.seed);
        let mut suspicion = Suspicion { next_look: demand.span.0, ..Suspicion::default() };
        let mut placed: Vec<Option<Placed>> = vec![None; demand.guests.len()];
        for event in demand.events.iter() {
            suspicion.look(&site.fleet, event.at);
            if event.arrives {
                let guest = &demand.guests[event.vm];
                let request = site.request(&guest.project, &guest.size, event.at);
                placed[event.vm] = site.boot(request);
            } else if let Some(vm) = placed[event.vm] {
                site.delete(vm, event.at);
            }
        }
        suspicion.look(&site.fleet, Timestamp(demand.span.1.0.max(suspicion.next_look.0)));
        let vms = || placed.iter().flatten();
        let better = vms().filter(|vm| site.fleet.classes().of(vm.at) == Class::Better).count();
        Row {
            defence,
            hosts,
            projects: demand
                .guests
                .iter()
                .map(|guest| &guest.project)
                .collect::<BTreeSet<_>>()
                .len(),
            watched: suspicion.most.len(),
            false_alarms: EVIDENCE
                .map(|evidence| (evidence, suspicion.reached(evidence).count()))
                .into(),
            better: share(better, vms().count()),
            mean_non_empty_hosts: site.mean_in_use(demand.span),
            peak_non_empty_hosts: site.most_in_use,
            refused: demand.len() - vms().count(),
        }
    }
}

pub fn table(rows: &[Row]) -> Table {
    let alarms = EVIDENCE.map(|evidence| format!("Alarms at {evidence}"));
    let before = ["Defence", "Hosts", "Projects", "Watched"].map(String::from);
    let after = ["On better", "Mean in use", "Peak in use", "Refused"].map(String::from);
    let mut table = Table::new([&before[..], &alarms, &after].concat());
    for row in rows {
        let mut cells = vec![spelt(row.defence)];
        let alarms = row.false_alarms.iter().map(|(_, projects)| *projects);
        cells.extend(
            [row.hosts, row.projects, row.watched].into_iter().chain(alarms).map(|n| n.to_string()),
        );
        cells.extend([percent(row.better), format!("{:.1}", row.mean_non_empty_hosts)]);
        cells.extend([row.peak_non_empty_hosts, row.refused].map(|n| n.to_string()));
        table.row(cells);
    }
    table
}
