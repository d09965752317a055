//! Carries out what is due: in Placement, or with no cloud in the fleet itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use berth_engine::capacity::Usage;
use berth_engine::fleet::Change;
use berth_engine::host::Host;
use berth_engine::ids::HostId;
use berth_engine::oversell::{Experience, Resource};
use futures_util::{StreamExt, stream};

use super::case::{Case, Context};
use super::tables::{self, BOOKS};
use crate::app::App;
use crate::cloud::Cloud;
use crate::cloud::placement::Inventories;

const CALLS_AT_ONCE: usize = 4;
/// Every claim on a host changes its generation, so a busy one can take a few.
const ATTEMPTS: usize = 5;
/// How much of one pass may go on calls that fail. Forecasts must go on while Placement is down.
const PATIENCE: Duration = Duration::from_secs(20);

type Ratios = [Option<f64>; 2];

pub struct Actor<'a> {
    pub app: &'a App,
    pub context: &'a Context,
    pub experience: &'a Experience,
    /// The time that this pass has lost to failed calls.
    pub lost: &'a parking_lot::Mutex<Duration>,
}

impl Actor<'_> {
    pub async fn act(&self, cases: &mut [Case]) -> Result<()> {
        let due = cases.iter_mut().filter(|case| case.is_due()).collect();
        match &self.app.follower {
            Some(follower) => self.in_placement(&follower.cloud, due).await,
            None => self.in_fleet(due).await,
        }
    }

    async fn in_fleet(&self, mut due: Vec<&mut Case>) -> Result<()> {
        let wanted: Vec<_> = due.iter_mut().map(|case| case.intend(self.context)).collect();
        self.save_books(&due).await?;
        let moves = due.iter().zip(wanted).map(|(case, wanted)| {
            (case.id(), case.ratios(), wanted.unwrap_or_else(|| case.ratios()))
        });
        let moves = moves.collect();
        for (case, ratios) in due.into_iter().zip(self.set_in_fleet(moves).await?) {
            case.found(ratios, self.context, self.experience);
            case.finish_restoring(self.context, self.experience);
        }
        Ok(())
    }

    async fn in_placement(&self, cloud: &Cloud, mut cases: Vec<&mut Case>) -> Result<()> {
        let before: Vec<Ratios> = cases.iter().map(|case| case.ratios()).collect();
        let mut due: Vec<&mut Case> = cases.iter_mut().map(|case| &mut **case).collect();
        for _ in 0..ATTEMPTS {
            due = self.attempt(cloud, due).await?;
        }
        for case in due {
            self.failed(case, anyhow::anyhow!("the provider changed under {ATTEMPTS} attempts"));
        }
        let moves = cases.iter().zip(before).map(|(case, from)| (case.id(), from, case.ratios()));
        self.set_in_fleet(moves.collect()).await.map(drop)
    }

    /// Reads, plans on what it read, and writes. Returns the hosts that met a conflict.
    async fn attempt<'c>(
        &self,
        cloud: &Cloud,
        due: Vec<&'c mut Case>,
    ) -> Result<Vec<&'c mut Case>> {
        let reads = self.calls(due.iter().map(|case| read(cloud, case.id())).collect()).await;
        let (mut writers, mut stocks) = (Vec::new(), Vec::new());
        for (case, read) in due.into_iter().zip(reads) {
            let (mut stock, claimed) = match read {
                Ok(read) => read,
                Err(error) => {
                    self.failed(case, error);
                    continue;
                }
            };
            case.claimed = claimed;
            case.found(ratios_in(&stock), self.context, self.experience);
            let Some(wanted) = case.intend(self.context) else {
                case.finish_restoring(self.context, self.experience);
                continue;
            };
            for (resource, ratio) in Resource::BOTH.into_iter().zip(wanted) {
                ratio.inspect(|ratio| stock.set_ratio(resource.placement_class(), *ratio));
            }
            stocks.push((case.id(), stock));
            writers.push(case);
        }
        self.save_books(&writers).await?;

        let writes = stocks.iter().map(|(id, stock)| cloud.replace_inventories(*id, stock));
        let writes = self.calls(writes.collect()).await;
        let mut conflicts = Vec::new();
        for (case, write) in writers.into_iter().zip(writes) {
            match write {
                Ok(Some(stock)) => {
                    self.app.metrics.ratios.wrote("written");
                    case.found(ratios_in(&stock), self.context, self.experience);
                    case.finish_restoring(self.context, self.experience);
                }
                Ok(None) => {
                    self.app.metrics.ratios.wrote("conflict");
                    conflicts.push(case);
                }
                Err(error) => self.failed(case, error),
            }
        }
        Ok(conflicts)
    }

    async fn calls<T>(&self, calls: Vec<impl Future<Output = Result<T>>>) -> Vec<Result<T>> {
        let calls: Vec<_> = calls.into_iter().map(|call| self.timed(call)).collect();
        stream::iter(calls).buffered(CALLS_AT_ONCE).collect().await
    }

    async fn timed<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        ensure!(*self.lost.lock() < PATIENCE, "Placement is not answering");
        let started = Instant::now();
        call.await.inspect_err(|_| *self.lost.lock() += started.elapsed())
    }

    fn failed(&self, case: &mut Case, error: anyhow::Error) {
        self.app.metrics.ratios.wrote("failed");
        if case.memory.standings.as_ref().is_none_or(|known| known.error.is_none()) {
            tracing::warn!(host = %case.state.host.name, "cannot set a ratio: {error:#}");
        }
        case.error = Some(format!("{error:#}"));
    }

    async fn save_books(&self, cases: &[&mut Case]) -> Result<()> {
        let rows = tables::rows(cases.iter().map(|case| (case.id(), &case.memory.books)))?;
        tables::save(self.app.store.pool(), BOOKS, rows).await
    }

    /// Moves each host from one pair of ratios to another, unless it has been given a third in the
    /// meantime. Returns what each has now.
    async fn set_in_fleet(&self, moves: Vec<(HostId, Ratios, Ratios)>) -> Result<Vec<Ratios>> {
        if moves.iter().all(|(_, from, to)| from == to) {
            return Ok(moves.into_iter().map(|(_, from, _)| from).collect());
        }
        let write = self.app.store.write(move |txn| {
            let mut changes = Vec::new();
            let now = moves.into_iter().map(|(id, from, to @ [cpu_ratio, ram_ratio])| {
                let Some(host) = txn.fleet().host(id).map(|state| &state.host) else { return from };
                let current = [host.cpu_ratio, host.ram_ratio];
                if current != from || from == to {
                    return current;
                }
                let host = Host { cpu_ratio, ram_ratio, ..Host::clone(host) };
                changes.push(Change::Host(id, Some(Arc::new(host))));
                to
            });
            let now = now.collect();
            txn.apply(changes);
            now
        });
        Ok(write.await?)
    }
}

/// Usage is read second: a claim that it misses has changed the generation, and fails the write.
async fn read(cloud: &Cloud, host: HostId) -> Result<(Inventories, Usage)> {
    let stock = cloud.inventories(host).await?.context("Placement no longer has this provider")?;
    let usages = cloud.usages(host).await?;
    let [cores, ram_mib] = Resource::BOTH
        .map(|resource| usages.get(resource.placement_class()).map_or(0.0, |used| *used as f64));
    Ok((stock, Usage { cores, ram_mib }))
}

fn ratios_in(stock: &Inventories) -> Ratios {
    Resource::BOTH.map(|resource| Some(stock.of(resource.placement_class())?.allocation_ratio))
}
