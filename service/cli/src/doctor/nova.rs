//! Checks of Nova's settings, whether nova.conf gives them or a shim reports them.

use anyhow::{Context, Result};
use berth_server::doctor::{Check, Outcome, some_of};
use berth_sim::input::oslo::Conf;
use serde::Deserialize;

use super::shim;

pub const SECTION: &str = "filter_scheduler";
pub const FILTER: &str = "BerthFilter";
const STOCK_FILTERS: &str = "nova.scheduler.filters.all_filters";
const STOCK_WEIGHERS: &str = "nova.scheduler.weights.all_weighers";
const USUAL_PLACEMENT_RESULTS: usize = 1000;

#[derive(Deserialize)]
pub struct Scheduler {
    name: String,
    filters: Vec<String>,
    weighers: Vec<String>,
    max_placement_results: usize,
}

/// The package exports each class, and so does its module.
fn has_class(paths: &[String], class: &str) -> bool {
    let packages = ["nova_berth.", "nova_berth.scheduler."];
    paths.iter().any(|path| packages.iter().any(|start| path.strip_prefix(start) == Some(class)))
}

impl Scheduler {
    pub fn checks(&self, hosts: Option<usize>) -> [Check; 3] {
        [self.filter_order(), self.weighers(), self.candidates(hosts)]
    }

    fn filter_order(&self) -> Check {
        let check = format!("filter order ({})", self.name);
        let found = match self.filters.iter().position(|name| name == FILTER) {
            Some(at) if at + 1 == self.filters.len() => {
                return Check::ok(check, "BerthFilter is last");
            }
            Some(at) => {
                format!("BerthFilter is followed by `{}`", some_of(&self.filters[at + 1..]))
            }
            None => "BerthFilter is not enabled".into(),
        };
        let fix =
            "end `[filter_scheduler] enabled_filters` with BerthFilter, and no comment after it";
        Outcome::Failed.of(check, found, fix)
    }

    fn weighers(&self) -> Check {
        let check = format!("weighers ({})", self.name);
        let fix =
            format!("set `[{SECTION}] weight_classes = {STOCK_WEIGHERS},nova_berth.BerthWeigher`");
        if !has_class(&self.weighers, "BerthWeigher") {
            Outcome::Failed.of(check, "without BerthWeigher, Nova ignores Berth's order", fix)
        } else if self.weighers.len() == 1 {
            Outcome::Warning.of(check, "nothing ranks hosts while Berth is not enforcing", fix)
        } else {
            Check::ok(check, "BerthWeigher, and others for when it is not enforcing")
        }
    }

    fn candidates(&self, hosts: Option<usize>) -> Check {
        let check = format!("max_placement_results ({})", self.name);
        let limit = self.max_placement_results;
        match hosts {
            Some(hosts) if hosts <= limit => {
                Check::ok(check, format!("{limit}, for {hosts} hosts"))
            }
            Some(hosts) => Outcome::Failed.of(
                check,
                format!("Berth is offered at most {limit} of {hosts} hosts"),
                format!("set `[scheduler] max_placement_results` to {hosts} or more"),
            ),
            None => Outcome::NotChecked.of(
                check,
                format!("it is {limit}, and the number of hosts is not known"),
                "start the service, or give the cloud's credentials",
            ),
        }
    }
}

pub fn number<T: std::str::FromStr>(name: &str, value: Option<String>) -> Result<Option<T>> {
    let parse = |text: String| {
        let problem = || format!("`{name}` is not a number; a comment needs a line of its own");
        text.trim().parse().ok().with_context(problem)
    };
    value.filter(|text| !text.is_empty()).map(parse).transpose()
}

pub fn checks(conf: &Conf, hosts: Option<usize>, applies_ratios: bool) -> Result<Vec<Check>> {
    let mut checks = vec![fixed_ratios(conf, applies_ratios)?];
    let schedules = [SECTION, "scheduler", "berth"].iter().any(|name| conf.has_section(name));
    if !schedules && conf.get("DEFAULT", "compute_driver")?.is_some() {
        let found = "these files are a compute host's, and set nothing for the scheduler";
        let fix = "also give nova-scheduler's nova.conf";
        checks.push(Outcome::NotChecked.of("scheduler (nova.conf)", found, fix));
        return Ok(checks);
    }
    let limit = "max_placement_results";
    let scheduler = Scheduler {
        name: "nova.conf".into(),
        filters: conf.list(SECTION, "enabled_filters")?.unwrap_or_default(),
        weighers: conf.list(SECTION, "weight_classes")?.unwrap_or_default(),
        max_placement_results: number(limit, conf.get("scheduler", limit)?)?
            .unwrap_or(USUAL_PLACEMENT_RESULTS),
    };
    checks.push(available_filters(conf)?);
    checks.extend(scheduler.checks(hosts));
    let subset: Option<u32> = number("host_subset_size", conf.get(SECTION, "host_subset_size")?)?;
    checks.extend(subset.filter(|size| *size > 1).map(|size| {
        let found = format!("Nova picks at random among Berth's best {size}, which packs worse");
        let fix = "remove `[filter_scheduler] host_subset_size`";
        Outcome::Warning.of("host_subset_size (nova.conf)", found, fix)
    }));
    checks.extend(shim::checks(conf)?);
    Ok(checks)
}

fn available_filters(conf: &Conf) -> Result<Check> {
    let check = "available filters (nova.conf)";
    let paths = conf.all(SECTION, "available_filters")?;
    let paths: Vec<String> = paths.into_iter().map(|(_, path)| path).collect();
    let found = if !has_class(&paths, FILTER) {
        "Nova cannot load BerthFilter"
    } else if !paths.iter().any(|path| path.starts_with("nova.scheduler.filters.")) {
        "Nova cannot load its own filters"
    } else {
        return Ok(Check::ok(check, "Nova's and Berth's"));
    };
    let fix = format!(
        "give `[{SECTION}] available_filters` twice, once as {STOCK_FILTERS} and once as \
         nova_berth.BerthFilter"
    );
    Ok(Outcome::Failed.of(check, found, fix))
}

/// Each file is judged alone, since they may be different hosts'. To Nova, 0 is not set.
fn fixed_ratios(conf: &Conf, applies_ratios: bool) -> Result<Check> {
    let (check, mut fixed) = ("fixed ratios (nova.conf)", Vec::new());
    for name in ["cpu_allocation_ratio", "ram_allocation_ratio"] {
        let last: std::collections::BTreeMap<_, _> =
            conf.all("DEFAULT", name)?.into_iter().collect();
        for (file, value) in last {
            let ratio = number::<f64>(name, Some(value))?.filter(|ratio| *ratio != 0.0);
            fixed.extend(ratio.map(|ratio| format!("{name} = {ratio} in {}", file.display())));
        }
    }
    if fixed.is_empty() {
        return Ok(Check::ok(check, "none is set"));
    }
    let found = format!("nova-compute overwrites what Berth applies: {}", some_of(&fixed));
    let fix = "on compute hosts, put `initial_` before the option's name, and restart nova-compute";
    Ok(Outcome::failed_if(applies_ratios).of(check, found, fix))
}
