//! One pass over some hosts: gather, plan, act and store, a few hosts at a time, so that neither
//! the fleet's lock nor an async thread is held for long.

use std::time::Duration;

use anyhow::Result;
use berth_engine::fleet::{Change, HostState};
use berth_engine::ids::{HostId, Timestamp};
use berth_engine::oversell::{Experience, Resource};
use foldhash::HashMap;
use tokio::task::spawn_blocking;

use super::act::Actor;
use super::case::{Case, Context, Memory};
use super::tables::{self, Action, BOOKS, Docs, HISTORIES, Order, PLANS, Rows, STANDINGS};
use super::watch::Watch;
use super::{EXPERIENCE, Learnt};
use crate::app::App;
use crate::store::notes;
use crate::{climate, clock, samples};

const HOSTS_AT_ONCE: usize = 64;
/// How many seconds of samples the next leader may have to read again.
const CHECKPOINT_S: i64 = 3600;
/// How old a stored plan may get while nothing in it changes much.
const PLAN_REFRESH_S: i64 = 600;

pub struct Pass<'a> {
    pub app: &'a App,
    pub learnt: &'a mut Learnt,
    pub earliest: &'a HashMap<HostId, Timestamp>,
    pub orders: &'a [Order],
    pub lost: parking_lot::Mutex<Duration>,
}

impl Pass<'_> {
    pub async fn run(mut self, hosts: &[HostId]) -> Result<()> {
        for hosts in hosts.chunks(HOSTS_AT_ONCE) {
            let (context, mut cases, checkpoints) = self.plan(hosts).await?;
            self.checkpoint(checkpoints).await?;
            // The outlook binds at once, however long Placement takes.
            let repriced = self.publish_outlooks(&cases).await?;
            let contention = cases.iter().map(|case| (case.id(), case.memory.contention));
            climate::publish_contention(self.app, contention.collect()).await?;
            let experience = &self.learnt.experience;
            let actor = Actor { app: self.app, context: &context, experience, lost: &self.lost };
            actor.act(&mut cases).await?;
            cases.iter_mut().for_each(|case| case.take_note(&context));
            self.store(&mut cases, &repriced).await?;
            self.learnt.hosts.extend(cases.into_iter().map(|case| (case.id(), case.memory)));
        }
        Ok(())
    }

    async fn plan(&mut self, hosts: &[HostId]) -> Result<(Context, Vec<Case>, Rows)> {
        let unknown = hosts.iter().filter(|id| !self.learnt.hosts.contains_key(id));
        let unknown: Vec<HostId> = unknown.copied().collect();
        self.recall(unknown.clone()).await?;
        let has_news = |id: &&HostId| self.earliest.contains_key(id) || unknown.contains(id);
        let from = hosts.iter().filter(has_news).map(|id| {
            (*id, self.learnt.hosts[id].watch.reads_from(self.earliest.get(id).copied()))
        });
        let from: Vec<_> = from.collect();
        let stored = samples::read(self.app.store.pool(), &from).await?;

        let (context, states): (Context, Vec<HostState>) = self.app.store.read(|fleet| {
            let context = Context {
                policy: fleet.policy().clone(),
                policy_version: fleet.policy_version(),
                guarded: self.learnt.guarded,
                recovery: self.learnt.recovery,
                loosest_level: self.learnt.loosest_level,
                now: clock::now(),
            };
            (context, hosts.iter().filter_map(|id| fleet.host(*id).cloned()).collect())
        });
        let memories = states.iter().filter_map(|state| self.learnt.hosts.remove(&state.uuid));
        let memories: Vec<Memory> = memories.collect();
        let mut experience = std::mem::take(&mut self.learnt.experience);
        let (oldest, orders) = (self.app.settings.ratios.oldest(context.now), self.orders.to_vec());
        let work = move || {
            let (mut cases, mut checkpoints) = (Vec::new(), Vec::new());
            for (state, mut memory) in states.into_iter().zip(memories) {
                let new = stored.get(&state.uuid).map(|new| new.samples()).unwrap_or_default();
                new.iter().for_each(|sample| memory.contention.observe(sample));
                let Memory { watch, checkpoint, .. } = &mut memory;
                let policy = &context.policy.ratios;
                let again = watch.observe(policy, &state, &new, &mut experience, context.now);
                watch.forget_gaps_before(oldest);
                let latest = watch.history.latest();
                if again || latest > checkpoint.map(|at| Timestamp(at.0 + CHECKPOINT_S)) {
                    *checkpoint = latest;
                    checkpoints.push(cases.len());
                }
                let mut case = Case::new(state, memory, &context, &experience);
                orders.iter().for_each(|order| obey(&mut case, order, &context, &experience));
                cases.push(case);
            }
            let checkpoints = checkpoints.iter().map(|n| (cases[*n].id(), &cases[*n].memory.watch));
            let checkpoints = tables::rows(checkpoints)?;
            anyhow::Ok((experience, (context, cases, checkpoints)))
        };
        let planned;
        (self.learnt.experience, planned) = spawn_blocking(work).await??;
        Ok(planned)
    }

    /// Loads what an earlier leader left of these hosts.
    async fn recall(&mut self, hosts: Vec<HostId>) -> Result<()> {
        if hosts.is_empty() {
            return Ok(());
        }
        let read = |table| Docs::read(self.app.store.pool(), table, Some(&hosts));
        let (books, standings) = (read(BOOKS).await?, read(STANDINGS).await?);
        let histories = read(HISTORIES).await?;
        let memory = move |id| {
            let watch: Watch = histories.get(id).unwrap_or_default();
            let memory = Memory {
                checkpoint: watch.history.latest(),
                watch,
                books: books.books(id)?,
                standings: standings.get(id),
                ..Memory::default()
            };
            anyhow::Ok((id, memory))
        };
        let memories = spawn_blocking(|| hosts.into_iter().map(memory).collect::<Result<Vec<_>>>());
        self.learnt.hosts.extend(memories.await??);
        Ok(())
    }

    /// The next leader skips the samples in a checkpoint, so what they taught the fleet goes with it.
    async fn checkpoint(&self, histories: Rows) -> Result<()> {
        if histories.0.is_empty() {
            return Ok(());
        }
        let mut transaction = self.app.store.pool().begin().await?;
        tables::save(&mut *transaction, HISTORIES, histories).await?;
        notes::save(&mut *transaction, EXPERIENCE, &self.learnt.experience).await?;
        Ok(transaction.commit().await?)
    }

    /// Returns the hosts whose outlook has changed.
    async fn publish_outlooks(&self, cases: &[Case]) -> Result<Vec<HostId>> {
        let differs = |case: &&Case| !case.plan.outlook().is_close_to(&case.state.capacity.outlook);
        let outlooks = cases.iter().filter(differs).map(|case| (case.id(), case.plan.outlook()));
        let mut outlooks: Vec<_> = outlooks.collect();
        let hosts = outlooks.iter().map(|(id, _)| *id).collect();
        if !outlooks.is_empty() {
            let write = self.app.store.write(move |txn| {
                outlooks.retain(|(id, _)| txn.fleet().host(*id).is_some());
                txn.apply(outlooks.into_iter().map(|(id, new)| Change::Outlook(id, Some(new))));
            });
            write.await?;
        }
        Ok(hosts)
    }

    async fn store(&self, cases: &mut [Case], repriced: &[HostId]) -> Result<()> {
        for case in cases.iter_mut() {
            let standings = case.standings();
            let known = &mut case.memory;
            if repriced.contains(&case.state.uuid)
                || !case.changes.is_empty()
                || case.plan.at.seconds_since(known.planned_at) >= PLAN_REFRESH_S
                || !known.standings.as_ref().is_some_and(|known| known.is_close_to(&standings))
            {
                (known.standings, known.planned_at) = (Some(standings), case.plan.at);
            }
        }
        let fresh = || cases.iter().filter(|case| case.memory.planned_at == case.plan.at);
        let books = cases.iter().filter(|case| case.books_changed);
        let docs = [
            (BOOKS, tables::rows(books.map(|case| (case.id(), &case.memory.books)))?),
            (STANDINGS, tables::rows(fresh().map(|case| (case.id(), &case.memory.standings)))?),
            (PLANS, tables::rows(fresh().map(|case| (case.id(), &case.plan)))?),
        ];
        if docs.iter().all(|(_, (hosts, _))| hosts.is_empty()) {
            return Ok(());
        }
        let mut transaction = self.app.store.pool().begin().await?;
        for (table, rows) in docs {
            tables::save(&mut *transaction, table, rows).await?;
        }
        let mut changes = Vec::new();
        for case in cases.iter() {
            changes.extend(case.changes.iter().map(|change| (case.id(), change)));
        }
        tables::add_changes(&mut transaction, changes).await?;
        Ok(transaction.commit().await?)
    }
}

fn obey(case: &mut Case, order: &Order, context: &Context, experience: &Experience) {
    if order.hosts.as_ref().is_some_and(|hosts| !hosts.contains(&case.id())) {
        return;
    }
    for resource in Resource::BOTH {
        let overwritten = case.plan.advice(resource).overwritten.is_some();
        match (order.action, case.memory.books.slot(resource)) {
            (Action::Restore, Some(book)) => book.restoring = true,
            // What the other writer left is what Berth now finds, and will put back.
            (Action::Resume, book) if overwritten => *book = None,
            _ => continue,
        }
        case.books_changed = true;
    }
    case.found(case.ratios(), context, experience);
}
