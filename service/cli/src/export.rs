//! `berth export`: a live cloud's history as a lifecycle trace.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use berth_server::cloud::history::Stay;
use berth_server::cloud::{Cloud, Login};
use berth_server::settings::Settings;
use berth_sim::output::distinct;
use berth_sim::trace::{Lifecycle, Vm};
use indicatif::ProgressBar;

use crate::output::{self, save_or_print};

#[derive(clap::Args)]
pub struct Args {
    /// An administrator's entry in clouds.yaml [default: OS_CLOUD, else the OS_* variables]
    #[arg(long, value_name = "NAME", alias = "os-cloud")]
    cloud: Option<String>,
    /// Take the [cloud] settings from the service's TOML file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Save the trace here, in place of printing it
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[tokio::main]
pub async fn run(args: Args) -> Result<()> {
    distinct(args.config.iter().chain(&args.out))?;
    let settings = args.config.as_deref().map(Settings::from_file).transpose()?.unwrap_or_default();
    let login = Login::find(args.cloud.as_deref().or(settings.cloud.name.as_deref()))?
        .context("no cloud is named; give --cloud, or set OS_CLOUD or the OS_* variables")?;
    let cloud = Cloud::new(login, &settings.cloud)?;

    let spinner = ProgressBar::new_spinner();
    let history = cloud.history(|servers| {
        spinner.inc(servers as u64);
        spinner.set_message(format!("{} servers read", spinner.position()));
    });
    let history = history.await;
    spinner.finish_and_clear();
    let history = history.context("cannot read the cloud's history")?;
    ensure!(!history.stays.is_empty(), "Nova remembers no VM that ever ran");

    let trace = Lifecycle::new(history.stays.into_iter().map(vm).collect::<Result<_>>()?);
    save_or_print(args.out.as_deref(), |out| trace.write(out))?;
    output::note(format_args!(
        "{} VMs, of which {} have left. Left out: {} that never ran, {} on bare metal.",
        trace.vms.len(),
        trace.vms.iter().filter(|vm| vm.end.is_some()).count(),
        history.never_ran,
        history.bare_metal,
    ));
    Ok(())
}

fn vm(stay: Stay) -> Result<Vm> {
    let Stay { uuid, project, vcpus, ram_mib, cpu_level, cpu_template, start, end } = stay;
    let (name, project) = (uuid.to_string().parse()?, Some(project));
    Ok(Vm { name, project, vcpus, ram_mib, cpu_level, cpu_template, start, end, batch: None })
}
