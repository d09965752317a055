//! `berth simulate overcommit`.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use berth_sim::output::{check_outputs, save};
use berth_sim::overcommit::report::Study;
use berth_sim::overcommit::{Grid, HIGHEST_RATIO, Predictor, Setup, placements, write_placements};
use berth_sim::pack::HostShape;
use berth_sim::trace::Usage;
use clap::value_parser;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Usage traces: CSV, plain or gzipped, with vm,time_s,vcpus,ram_mib,cpu_cores,ram_used_mib
    #[arg(required = true)]
    usage: Vec<PathBuf>,
    /// Cores and GiB, as in 64x1024. Each of several shapes is a fleet of its own
    #[arg(long, required = true, value_delimiter = ',', value_name = "CORESxGIB")]
    host: Vec<HostShape>,
    /// Hosts in a fleet
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u32).range(1..=10_000))]
    hosts: u32,
    /// berth, static:RATIO, borg, doa, rclike, nsigma:N, max, scroogevm (or scroogevm:average,
    /// :percentile, :p-value), or all
    #[arg(long, default_value = "berth", value_delimiter = ',', value_parser = predictors)]
    predictor: Vec<Predictors>,
    /// The first seed of the queues
    #[arg(long, default_value_t = 1)]
    seed: u32,
    /// How many seeds to pool
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..=1000))]
    seeds: u64,
    /// Days left out of the figures, up to half the trace
    #[arg(long, default_value_t = 3.0, value_parser = within(0.0..=1000.0))]
    warm_up_days: f64,
    /// The share of the time for which a host may be overloaded
    #[arg(long, default_value_t = 0.01, value_parser = within(0.0001..=0.2))]
    risk: f64,
    /// How far RAM may be oversold
    #[arg(long, default_value_t = 1.0, value_parser = within(1.0..=HIGHEST_RATIO))]
    max_ram_ratio: f64,
    /// Give Berth's predictor no per-VM samples
    #[arg(long)]
    host_samples_only: bool,
    /// Also search for the best static CPU ratio in hindsight, and compare with it
    #[arg(long)]
    best_static: bool,
    /// Also score forecasts under rising and falling load, and the four quiescence tests
    #[arg(long)]
    scores: bool,
    /// Write each admission as vm,host,start_s,end_s
    #[arg(long, value_name = "OUT")]
    placements: Option<PathBuf>,
    /// Write a page with the tables, and a chart of ratio against overload
    #[arg(long, value_name = "OUT")]
    report: Option<PathBuf>,
    /// Print JSON in place of tables
    #[arg(long)]
    json: bool,
}

#[derive(Clone)]
struct Predictors(Vec<Predictor>);

fn predictors(text: &str) -> Result<Predictors, String> {
    Ok(Predictors(if text == "all" { Predictor::ALL.into() } else { vec![text.parse()?] }))
}

fn within(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("must be from {} to {}", range.start(), range.end()))
    }
}

impl Args {
    fn study(&self) -> Study {
        let setups = self.host.iter().map(|shape| Setup {
            hosts: self.hosts,
            seeds: self.seed.into()..u64::from(self.seed) + self.seeds,
            warm_up_days: self.warm_up_days,
            risk: self.risk,
            max_ram_ratio: self.max_ram_ratio,
            per_vm_samples: !self.host_samples_only,
            ..Setup::new(shape.cores, shape.ram_mib)
        });
        let mut predictors = Vec::new();
        for predictor in self.predictor.iter().flat_map(|given| &given.0) {
            if !predictors.contains(predictor) {
                predictors.push(*predictor);
            }
        }
        let (best_static, scores) = (self.best_static, self.scores);
        Study { setups: setups.collect(), predictors, best_static, scores }
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let study = args.study();
    ensure!(
        args.host.iter().all(|shape| shape.share == 1),
        "--host takes no :SHARE here; use --hosts"
    );
    let runs = args.usage.len() * study.setups.len() * study.predictors.len() * args.seeds as usize;
    ensure!(
        args.placements.is_none() || runs == 1,
        "--placements needs one trace, one host shape, one predictor and one seed"
    );
    check_outputs(&args.usage, &[&args.placements, &args.report])?;

    let progress = output::progress((args.usage.len() * study.parts()) as u64);
    let mut traces = Vec::new();
    for path in &args.usage {
        let name = path.display().to_string();
        progress.set_message(name.clone());
        let grid = Grid::new(&Usage::read(path)?).with_context(|| name.clone())?;
        traces.push(study.of(name.clone(), &grid, &|| progress.inc(1)).context(name)?);
        if let Some(out) = &args.placements {
            let stays = placements(&grid, &study.setups[0], study.predictors[0])?;
            save(out, |out| write_placements(&stays, out))?;
        }
    }
    drop(progress);

    let findings = study.report(traces);
    if args.json {
        output::json(&findings)?;
    } else {
        for (n, (heading, table)) in findings.tables().iter().enumerate() {
            output::line(format_args!("{}{heading}", if n > 0 { "\n" } else { "" }))?;
            output::table(table)?;
        }
    }
    if let Some(out) = &args.report {
        save(out, |out| out.write_all(findings.html().as_bytes()))?;
    }
    Ok(())
}
