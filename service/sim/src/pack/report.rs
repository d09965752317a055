//! The outcomes of one trace, as JSON, a table, a page or a list of placements.

use std::io::{self, Write};

use rayon::prelude::*;
use serde::Serialize;

use super::{Cloud, Demand, MOMENTS, Outcome, Strategy, TooLarge, Watch};
use crate::DAY_S;
use crate::output::{guarded, io_error};
use crate::report::{Page, Series, Table, bars, lines, percent};
use crate::trace::Lifecycle;

#[derive(Debug, Serialize)]
pub struct Report<'a> {
    /// Those that were skipped too.
    pub vms: usize,
    /// VMs that fit no empty host.
    pub skipped: usize,
    pub lower_bound: usize,
    pub results: Vec<Outcome>,
    #[serde(skip)]
    cloud: &'a Cloud,
    #[serde(skip)]
    demand: &'a Demand,
    #[serde(skip)]
    fixed_fleet: bool,
}

impl<'a> Report<'a> {
    pub fn new(
        cloud: &'a Cloud,
        demand: &'a Demand,
        strategies: &[Strategy],
        hosts: Option<usize>,
        watch: &dyn Watch,
    ) -> Result<Self, TooLarge> {
        let results = strategies.par_iter().map(|each| cloud.simulate(demand, *each, hosts, watch));
        Ok(Self {
            vms: demand.len() + demand.skipped(),
            skipped: demand.skipped(),
            lower_bound: demand.lower_bound(&cloud.layout),
            results: results.collect::<Result<_, _>>()?,
            cloud,
            demand,
            fixed_fleet: hosts.is_some(),
        })
    }

    fn days(&self) -> f64 {
        self.demand.seconds() as f64 / DAY_S as f64
    }

    pub fn summary(&self) -> String {
        let shapes: Vec<_> = self.cloud.layout.shapes().iter().map(ToString::to_string).collect();
        let Self { vms, skipped, lower_bound, .. } = self;
        let net = match self.cloud.policy.reserves.is_empty() {
            true => "",
            false => " Each fleet keeps the policy's reserves, which the bound does not.",
        };
        format!(
            "{vms} VMs over {:.1} days, on hosts of {}. Skipped, as they fit no empty host: \
             {skipped}. Lower bound: {lower_bound} hosts.{net}",
            self.days(),
            shapes.join(" and "),
        )
    }

    pub fn table(&self) -> Table {
        let second = if self.fixed_fleet { "refused" } else { "over bound" };
        let mut table = Table::new([
            "strategy",
            "hosts",
            second,
            "mean non-empty",
            "stranded CPU",
            "stranded RAM",
        ]);
        for outcome in &self.results {
            let excess = outcome.hosts.saturating_sub(self.lower_bound) as f64;
            let over_bound = percent(excess / self.lower_bound.max(1) as f64);
            table.row([
                outcome.strategy.to_string(),
                outcome.hosts.to_string(),
                if self.fixed_fleet { outcome.refused.to_string() } else { over_bound },
                format!("{:.1}", outcome.mean_non_empty_hosts),
                percent(outcome.stranded_cpu),
                percent(outcome.stranded_ram),
            ]);
        }
        table
    }

    /// What the first strategy saves against each of the others.
    fn savings(&self) -> Option<Table> {
        let (first, others) = self.results.split_first()?;
        let saves = format!("hosts that {} saves", first.strategy);
        let mut table = Table::new(["against", &saves, "share"]);
        for other in others {
            let saved = other.hosts as f64 - first.hosts as f64;
            let share = percent(saved / other.hosts.max(1) as f64);
            table.row([other.strategy.to_string(), saved.to_string(), share]);
        }
        (!self.fixed_fleet && !others.is_empty()).then_some(table)
    }

    pub fn html(&self, trace_name: &str) -> String {
        let column = |figure: fn(&Outcome) -> f64| -> Vec<(String, f64)> {
            self.results.iter().map(|each| (each.strategy.to_string(), figure(each))).collect()
        };
        let mut page = Page::new(&format!("Packing {trace_name}"));
        page.paragraph(&self.summary()).table(&self.table());
        if self.fixed_fleet {
            let refused = column(|outcome| outcome.refused as f64);
            page.heading("VMs refused").chart(&bars("VMs", &refused, None));
        } else {
            let bound = Some(("lower bound", self.lower_bound as f64));
            page.heading("Hosts needed to refuse nothing");
            page.chart(&bars("hosts", &column(|outcome| outcome.hosts as f64), bound));
        }
        if let Some(savings) = self.savings() {
            page.table(&savings);
        }

        let series = |name: String, counts: &[usize]| {
            let day = |moment: usize| self.days() * moment as f64 / (MOMENTS - 1) as f64;
            let points = counts.iter().enumerate().map(|(at, count)| (day(at), *count as f64));
            Series { name, points: points.collect() }
        };
        let busy = |each: &Outcome| series(each.strategy.to_string(), &each.replay.non_empty);
        let mut over_time: Vec<Series> = self.results.iter().map(busy).collect();
        over_time
            .push(series("lower bound".into(), &self.demand.bounds_over_time(&self.cloud.layout)));
        page.heading("Hosts in use").chart(&lines("days", "non-empty hosts", &over_time));

        page.heading("Stranded resources");
        page.paragraph("What no VM has on the hosts that are in use, averaged over time.");
        page.chart(&bars(
            "% of cores",
            &column(|each| (each.stranded_cpu * 1e3).round() / 10.0),
            None,
        ));
        page.chart(&bars(
            "% of RAM",
            &column(|each| (each.stranded_ram * 1e3).round() / 10.0),
            None,
        ));
        page.finish()
    }
}

/// Writes `vm,host` for each VM of `trace` that was placed.
pub fn write_placements(trace: &Lifecycle, outcome: &Outcome, out: impl Write) -> io::Result<()> {
    let mut out = csv::Writer::from_writer(out);
    out.write_record(["vm", "host"]).map_err(io_error)?;
    for (vm, host) in trace.vms.iter().zip(&outcome.replay.placements) {
        if let Some(host) = host {
            out.write_record([&*guarded(vm.name.as_str()), &host.to_string()]).map_err(io_error)?;
        }
    }
    out.flush()
}
