//! The loop: measure, plan, pin, report.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use berth_engine::ids::HostId;
use berth_engine::pinning::wire::{GuestReading, Report};
use berth_engine::pinning::{CpuSet, Fit, Layout, Topology};

use crate::backlog::Backlog;
use crate::client::Client;
use crate::libvirt::Domains;
use crate::probe::Probe;
use crate::settings::Settings;
use crate::state::StateDir;
use crate::status::{mode, print};
use crate::{affinity, files, hook, machine, pinner};

/// How soon a guest that came or went is noticed, where there is no hook.
const GLANCE: Duration = Duration::from_secs(1);
const HOOK_RETRY: Duration = Duration::from_secs(60);

pub struct Daemon {
    settings: Settings,
    dir: StateDir,
    client: Client,
    domains: Domains,
    topology: Option<Topology>,
    probe: Probe,
    /// The last test of the hook: when, the file's time, and what was wrong.
    hook_test: Option<(Instant, SystemTime, Option<String>)>,
}

impl Daemon {
    pub fn new(settings: Settings, dir: StateDir) -> Result<Self> {
        let client = Client::new(&settings)?;
        let (domains, probe) = Default::default();
        Ok(Self { settings, dir, client, domains, topology: None, probe, hook_test: None })
    }

    pub async fn run(mut self) -> Result<()> {
        // What is wrong from the start should stop the unit, where it is seen.
        self.refresh_topology()?;
        self.dir.lock()?;
        let interval = Duration::from_secs(self.settings.interval_s.into());
        let (mut backlog, mut due) = (Backlog::default(), Instant::now());
        let (mut seen, mut told) = (None, None);
        loop {
            let signs = Some((files::modified(&self.settings.libvirt_run_dir), self.dir.pins()));
            let is_due = Instant::now() >= due;
            if is_due {
                due = (due + interval).max(Instant::now() + interval / 2);
                let running = self.domains.running(&self.settings).unwrap_or_default();
                let sample = self.probe.measure(&self.settings, &running, Instant::now());
                sample.into_iter().for_each(|sample| backlog.add(sample));
            }
            if is_due || signs != seen {
                seen = signs;
                let cycle = async {
                    let (host, report) = self.converse().await?;
                    backlog.send(&self.client, host).await?;
                    anyhow::Ok(report)
                };
                let news = match cycle.await {
                    Ok(report) => (mode(&report), report.problems),
                    Err(error) => ("out of touch", vec![format!("{error:#}")]),
                };
                if told.as_ref() != Some(&news) {
                    tracing::info!("the agent is {}", news.0);
                    news.1.iter().for_each(|problem| tracing::warn!("{problem}"));
                    told = Some(news);
                }
            }
            tokio::time::sleep(GLANCE.min(due.saturating_duration_since(Instant::now()))).await;
        }
    }

    /// Pins by the stored orders and reports. If new ones come back, it does both again.
    pub async fn converse(&mut self) -> Result<(HostId, Report)> {
        let mut rounds = 0;
        loop {
            let report = self.work(true)?;
            let asked_at = SystemTime::now();
            let orders = self.client.report(&report).await.context("cannot report to Berth")?;
            let host = orders.host;
            let is_news = self.dir.edit(|state| {
                Ok(state.take(orders, asked_at, &self.domains.running(&self.settings)?))
            })?;
            rounds += 1;
            if !is_news || rounds == 3 {
                return Ok((host, report));
            }
        }
    }

    pub async fn pin(mut self) -> Result<()> {
        self.converse().await.context("nothing was pinned")?;
        self.dir.edit(|_| self.dir.set_pins(true))?;
        let (_, report) = self.converse().await?;
        print(&report);
        ensure!(report.pins, "some threads could not be pinned");
        Ok(())
    }

    pub fn status(mut self) -> Result<()> {
        print(&self.work(false)?);
        Ok(())
    }

    fn refresh_topology(&mut self) -> Result<Topology> {
        let topology = machine::read(&self.settings, self.topology.take())?;
        Ok(self.topology.insert(topology).clone())
    }

    /// Plans, pins if it has been told to and `may_pin`, and says how things stand.
    fn work(&mut self, may_pin: bool) -> Result<Report> {
        let topology = self.refresh_topology()?;
        // Not under the lock: libvirt may be waiting for a hook that is waiting for that.
        let hook_fault = if self.dir.pins() { self.hook_fault() } else { None };
        let Self { settings, dir, domains, probe, .. } = self;
        dir.edit(|stored| {
            // A layout that is not applied must not become the next one's starting point.
            let mut draft = stored.clone();
            let state = if may_pin { stored } else { &mut draft };
            let running = domains.running(settings)?;
            let guests = pinner::plan(state, &topology, &running);
            let pinned =
                (dir.pins() && may_pin).then(|| pinner::apply(settings, state, &guests, &running));
            let pin_fault = pinned.and_then(Result::err).map(|error| format!("{error:#}"));
            let pins = dir.pins() && pin_fault.is_none();

            let machine = pinner::usable(state, &topology, &running).machine().clone();
            let waiting =
                Some(topology.machine().shared - machine.shared).filter(|it| !it.is_empty());
            let waiting = waiting.map(|cpus| {
                format!(
                    "CPUs {cpus} go unused: some guests started under a narrower cpu_shared_set"
                )
            });
            let threads = pinner::threads(settings, &running);
            let readings = running.iter().zip(threads).map(|(domain, threads)| {
                let fixed = guests[&domain.uuid].fixed;
                let cpus =
                    CpuSet::union(threads.into_iter().filter_map(affinity::get).chain(fixed));
                GuestReading { cpus, left_alone: fixed.is_some(), ..probe.latest(domain.uuid) }
            });
            Ok(Report {
                version: env!("CARGO_PKG_VERSION").parse()?,
                interval_s: settings.interval_s,
                pins,
                // Until it has stored that there are such rules, the hook lets any guest start.
                isolates: pins && hook_fault.is_none() && state.rules_below_host,
                problems: (pin_fault
                    .into_iter()
                    .chain(hook_fault)
                    .chain(waiting)
                    .chain(flaws(&state.layout)))
                .map(|problem| problem.chars().take(500).collect())
                .collect(),
                machine,
                layout: state.layout.clone(),
                guests: readings.collect(),
            })
        })
    }

    /// A hook that has passed its test is trusted for as long as its file stays as it is.
    fn hook_fault(&mut self) -> Option<String> {
        use std::os::unix::fs::PermissionsExt;
        let path = &self.settings.hook;
        let runnable = path.metadata().is_ok_and(|file| file.permissions().mode() & 0o111 != 0);
        let Some(written) = files::modified(path).filter(|_| runnable) else {
            self.hook_test = None;
            let effect = "guests start unpinned, and rules below the host take all of it";
            return Some(format!("there is no hook at {}, so {effect}", path.display()));
        };
        let stands = self.hook_test.as_ref().is_some_and(|(at, tested, fault)| {
            *tested == written && (fault.is_none() || at.elapsed() < HOOK_RETRY)
        });
        if !stands {
            let fault = hook::test(&self.settings, &self.dir).err().map(|it| format!("{it:#}"));
            self.hook_test = Some((Instant::now(), written, fault));
        }
        self.hook_test.as_ref().and_then(|(.., fault)| fault.clone())
    }
}

fn flaws(layout: &Layout) -> impl Iterator<Item = String> {
    let fit = match layout.fit {
        Fit::Whole => None,
        Fit::Squeezed => {
            Some("the guests' levels need more CPUs than there are; move a guest away")
        }
        Fit::Unseparated => Some("projects that a rule keeps apart share CPUs; move a guest away"),
    };
    let crowded = layout.pools.iter().any(|pool| pool.crowded && !pool.dynamic);
    let crowded =
        crowded.then_some("a guest that the agent leaves alone may run in a level's pool");
    fit.into_iter().chain(crowded).map(String::from)
}
