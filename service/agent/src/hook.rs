//! libvirt's hook. It clears a starting guest's CPUs and pins it, with or without the daemon.
//!
//! libvirt waits for the hook twice: at `start`, before QEMU exists, and at `started`. In between
//! it sets the threads' affinity itself, which an escort undoes as it happens.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use berth_engine::pinning::{CpuSet, Fit};

use crate::client::Client;
use crate::libvirt::{Domain, Domains};
use crate::settings::Settings;
use crate::state::{Starting, StateDir};
use crate::{affinity, files, machine, pinner};

const TEST_DOMAIN: &str = "berth-agent-hook-test";
const ESCORT_TICK: Duration = Duration::from_micros(500);

fn test_answer(dir: &StateDir) -> String {
    format!("the hook of {} works", dir.0.display())
}

/// An error makes libvirt give the start up. So one counts only while a rule could be at stake.
pub async fn run(config: &Path, dir: &StateDir, name: &str, operation: &str) -> Result<()> {
    let xml = std::io::read_to_string(std::io::stdin()).unwrap_or_default();
    ensure!((name, operation) != (TEST_DOMAIN, "prepare"), test_answer(dir));
    if !dir.pins() || name == TEST_DOMAIN {
        return Ok(());
    }
    let outcome = match operation {
        "start" => start(config, dir, name, &xml).await,
        "started" | "release" => settle(config, dir, name, operation == "started"),
        _ => return Ok(()),
    };
    let guards = operation != "release" && dir.read().map_or(true, |state| state.rules_below_host);
    match outcome {
        Err(error) if !guards => tracing::warn!("{name}: {error:#}"),
        outcome => outcome.context("a rule below the host could break")?,
    }
    Ok(())
}

async fn start(config: &Path, dir: &StateDir, name: &str, xml: &str) -> Result<()> {
    let (settings, domain) = (Settings::read(config)?, Domain::parse(xml)?);
    let topology = machine::read(&settings, None)?;
    let asked_at = SystemTime::now();
    let answer = async { Client::new(&settings)?.orders().await }.await;
    match answer {
        Ok(orders) => dir.edit(|state| {
            state.take(orders, asked_at, &Domains::default().running(&settings)?);
            Ok(())
        })?,
        // Any guest that came since these orders were stored has refreshed them.
        Err(_) if dir.read()?.order_for(&domain).is_some() => {}
        Err(error) => return Err(error.context("the guest is new here, and Berth cannot be asked")),
    }
    let is_divided = dir.edit(|state| {
        if !dir.pins() {
            return Ok(false);
        }
        let running = Domains::default().running(&settings)?;
        let is_known = state.order_for(&domain).is_some();
        let is_at_risk = state.rules_below_host && state.guarded && !is_known;
        ensure!(!is_at_risk, "Berth did not send this guest here, and may keep its project away");
        // A violation that came with a later rule is the audit's to report, and stops no reboot.
        let is_excused = state.have_run.contains(&domain.uuid) && !domain.is_foreign;
        let starting = Starting { domain, since: SystemTime::now(), home: CpuSet::default() };
        state.starting.insert(name.to_owned(), starting);
        let guests = pinner::plan(state, &topology, &running);
        let has_a_place =
            is_excused || !state.rules_below_host || state.layout.fit != Fit::Unseparated;
        ensure!(has_a_place, "the host has too few free units to keep this guest apart");
        pinner::apply(&settings, state, &guests, &running)?;
        Ok(state.orders.iter().any(|order| order.enclave.is_some()))
    })?;
    if is_divided {
        let mut escort = Command::new(std::env::current_exe()?);
        escort.arg("--config").arg(config).arg("--state-dir").arg(&dir.0);
        // libvirt waits until all that have the hook's streams have closed them.
        escort.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        escort.args(["escort", "--", name]).spawn().context("cannot start the escort")?;
    }
    Ok(())
}

/// The guest has started, or is gone.
fn settle(config: &Path, dir: &StateDir, name: &str, has_started: bool) -> Result<()> {
    let settings = Settings::read(config)?;
    let topology = machine::read(&settings, None)?;
    dir.edit(|state| {
        let started = state.starting.remove(name).filter(|_| has_started);
        let running = Domains::default().running(&settings)?;
        let guests = pinner::plan(state, &topology, &running);
        Ok(if started.is_some_and(|it| !guests.contains_key(&it.domain.uuid)) {
            Err(anyhow::anyhow!("the guest is not in {}", settings.libvirt_run_dir.display()))
        } else if dir.pins() {
            pinner::apply(&settings, state, &guests, &running)
        } else {
            Ok(())
        })
    })?
}

/// Ends when the guest is no longer starting.
pub fn escort(settings: &Settings, dir: &StateDir, name: &str) -> Result<()> {
    let pid_file = settings.libvirt_run_dir.join(format!("{name}.pid"));
    loop {
        let read_at = files::modified(&dir.file());
        let Some(Starting { domain, since, home }) = dir.read()?.starting.remove(name) else {
            return Ok(());
        };
        while files::modified(&dir.file()) == read_at {
            let in_time = since.elapsed().is_ok_and(|age| age < pinner::LONGEST_START);
            if home.is_empty() || !in_time || !dir.pins() {
                return Ok(());
            }
            let pid = files::parsed(&pid_file).ok();
            let qemu = pid.filter(|pid| domain.runs_as(&settings.procfs, *pid));
            for thread in qemu.into_iter().flat_map(|it| affinity::threads_of(&settings.procfs, it))
            {
                if affinity::get(thread).is_some_and(|now| !home.covers(now)) {
                    // libvirt may be moving it between cgroups. The next tick tries again.
                    let _ = affinity::set(thread, home);
                }
            }
            std::thread::sleep(ESCORT_TICK);
        }
    }
}

/// libvirt looks for hooks only when it starts or reloads, so the file alone proves nothing. This
/// asks it for a domain that could never start, and listens for the hook's refusal.
pub fn test(settings: &Settings, dir: &StateDir) -> Result<()> {
    let mut xml = tempfile::NamedTempFile::new_in(&dir.0)?;
    write!(
        xml,
        "<domain type='qemu'><name>{TEST_DOMAIN}</name><memory unit='MiB'>16</memory>
         <os><type>hvm</type><kernel>/dev/null/kernel</kernel></os></domain>"
    )?;
    let mut virsh = Command::new("timeout");
    virsh.args(["20", "virsh", "--connect", &settings.libvirt_uri, "create", "--paused"]);
    let output = virsh.arg("--autodestroy").arg(xml.path()).stdin(Stdio::null()).output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    if !said.contains(&test_answer(dir)) {
        let said = said.lines().rfind(|line| !line.is_empty()).unwrap_or("nothing");
        bail!("libvirt does not call the hook; restart libvirtd. virsh said: {said}");
    }
    Ok(())
}
