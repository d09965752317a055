//! One host's turn in a pass: what is due for it, and what there is to store afterwards.

use std::sync::Arc;

use berth_engine::capacity::Usage;
use berth_engine::fleet::HostState;
use berth_engine::ids::{HostId, Timestamp};
use berth_engine::oversell::{self, Experience, Inputs, Mode, Plan, Resource, Restoration};
use berth_engine::policy::Policy;
use berth_engine::recovery::Recovery;
use berth_engine::size::CpuLevel;

use super::books::{Books, Cause, RatioChange, or_initial};
use super::standing::{Standing, Standings};
use super::watch::Watch;

/// Advice that moves by this share is worth a line in the host's history.
const NOTABLE: f64 = 0.1;

/// What the leader remembers of a host between passes.
#[derive(Default)]
pub struct Memory {
    pub watch: Watch,
    pub contention: berth_engine::interference::Smoothed,
    pub books: Books,
    /// As last stored.
    pub standings: Option<Standings>,
    pub planned_at: Timestamp,
    /// The advice that the host's history last mentioned.
    pub noted: [Option<f64>; 2],
    /// The latest sample in the stored checkpoint.
    pub checkpoint: Option<Timestamp>,
}

/// What all hosts' plans have in common.
#[derive(Clone)]
pub struct Context {
    pub policy: Arc<Policy>,
    pub policy_version: u32,
    pub guarded: bool,
    pub recovery: Recovery,
    pub loosest_level: Option<CpuLevel>,
    pub now: Timestamp,
}

pub struct Case {
    pub state: HostState,
    pub memory: Memory,
    pub plan: Plan,
    /// Placement's count of what is allocated, once it has been read.
    pub claimed: Usage,
    pub changes: Vec<RatioChange>,
    pub books_changed: bool,
    pub error: Option<String>,
}

fn plan(
    state: &HostState,
    memory: &Memory,
    claimed: Usage,
    context: &Context,
    experience: &Experience,
) -> Plan {
    let [cpu, ram] = Resource::BOTH.map(|r| memory.books.ledger(r, r.ratio(&state.host)));
    context.recovery.plan(&Inputs {
        policy: &context.policy.ratios,
        host: state,
        history: &memory.watch.history,
        experience,
        cpu,
        ram,
        claimed,
        guarded: context.guarded && !state.is_open(),
        loosest_level: context.loosest_level,
        now: context.now,
    })
}

fn settle(state: &HostState, books: &mut Books) -> Vec<RatioChange> {
    Resource::BOTH.into_iter().filter_map(|r| books.settle(r, r.ratio(&state.host))).collect()
}

impl Case {
    pub fn new(
        state: HostState,
        mut memory: Memory,
        context: &Context,
        experience: &Experience,
    ) -> Self {
        let (changes, claimed) = (settle(&state, &mut memory.books), Usage::default());
        let plan = plan(&state, &memory, claimed, context, experience);
        let mut books_changed = !changes.is_empty();
        for resource in Resource::BOTH {
            let advice = plan.advice(resource);
            if let Some(book) = memory.books.slot(resource) {
                // A raised ratio is safe only while the forecast binds, which in `advise` it does not.
                let raised = advice.current > advice.original && advice.overwritten.is_none();
                let restoring = advice.settings.mode == Mode::Advise && (book.restoring || raised);
                books_changed |= std::mem::replace(&mut book.restoring, restoring) != restoring;
            }
        }
        Self { state, memory, plan, claimed, changes, books_changed, error: None }
    }

    pub fn id(&self) -> HostId {
        self.state.uuid
    }

    pub fn ratios(&self) -> [Option<f64>; 2] {
        Resource::BOTH.map(|resource| resource.ratio(&self.state.host))
    }

    /// Plans again, for the ratios that the host has turned out to have.
    pub fn found(&mut self, ratios: [Option<f64>; 2], context: &Context, experience: &Experience) {
        let host = Arc::make_mut(&mut self.state.host);
        [host.cpu_ratio, host.ram_ratio] = ratios;
        let settled = settle(&self.state, &mut self.memory.books);
        self.books_changed |= !settled.is_empty();
        self.changes.extend(settled);
        self.plan = plan(&self.state, &self.memory, self.claimed, context, experience);
    }

    fn restoration(&self, resource: Resource) -> Option<Restoration> {
        self.memory.books.of(resource).filter(|book| book.restoring)?;
        let ledger = self.memory.books.ledger(resource, resource.ratio(&self.state.host));
        Some(oversell::restore(&self.state, resource, ledger, resource.of(self.claimed)))
    }

    fn write(&self, resource: Resource) -> Option<(f64, Cause)> {
        match self.restoration(resource) {
            Some(restoration) => Some((restoration.write?, Cause::Restored)),
            None => Some((self.plan.advice(resource).write?, Cause::Applied)),
        }
    }

    fn is_newly_overwritten(&self, resource: Resource) -> bool {
        let known =
            self.memory.standings.as_ref().and_then(|s| s.of(resource).overwritten.as_ref());
        let found = self.plan.advice(resource).overwritten.as_ref();
        found.is_some() && found != known
    }

    /// Whether anything is due that must not rest on the fleet's copy of Placement, which lags.
    pub fn is_due(&self) -> bool {
        Resource::BOTH.into_iter().any(|resource| {
            self.write(resource).is_some()
                || self.is_newly_overwritten(resource)
                || self.restoration(resource).is_some_and(|restoration| !restoration.too_full)
        })
    }

    fn change(&self, resource: Resource, cause: Cause, from: f64, to: f64, v: u32) -> RatioChange {
        let inputs = serde_json::value::to_raw_value(self.plan.advice(resource));
        let inputs = inputs.expect("a plan is plain data");
        RatioChange { at: self.plan.at, resource, cause, from, to, policy_version: v, inputs }
    }

    /// Enters the writes that are due in the books. Returns the ratios to set, if any differs.
    pub fn intend(&mut self, context: &Context) -> Option<[Option<f64>; 2]> {
        let mut ratios = self.ratios();
        for resource in Resource::BOTH {
            let Some((to, cause)) = self.write(resource) else { continue };
            let (ratio, from) =
                (&mut ratios[resource as usize], self.plan.advice(resource).current);
            let change = self.change(resource, cause, from, to, context.policy_version);
            self.memory.books.intend(*ratio, change);
            let had_none = self.memory.books.of(resource).is_some_and(|book| book.found.is_none());
            let back_to_none = cause == Cause::Restored && had_none;
            *ratio = (!back_to_none || to != or_initial(None, resource)).then_some(to);
        }
        (ratios != self.ratios()).then_some(ratios)
    }

    /// Closes the books that have nothing left to put back.
    pub fn finish_restoring(&mut self, context: &Context, experience: &Experience) {
        for resource in Resource::BOTH {
            if self.restoration(resource) == Some(Restoration { write: None, too_full: false }) {
                *self.memory.books.slot(resource) = None;
                self.books_changed = true;
                self.found(self.ratios(), context, experience);
            }
        }
    }

    /// Adds to the host's history what happened without a write of Berth's.
    pub fn take_note(&mut self, context: &Context) {
        let version = context.policy_version;
        for resource in Resource::BOTH {
            let advice = self.plan.advice(resource);
            if let Some(seen) = &advice.overwritten
                && self.is_newly_overwritten(resource)
            {
                tracing::warn!(
                    host = %self.state.host.name,
                    "Berth's ratio of {} was overwritten with {}; remove `{}` from the host's \
                     nova.conf, then run `berth ratios resume`",
                    seen.written, seen.found, seen.remove_option
                );
                let (from, to) = (seen.written, seen.found);
                self.changes.push(self.change(resource, Cause::Overwritten, from, to, version));
            }
            let stored = self.memory.standings.as_ref().map(|known| known.of(resource).advised);
            let noted = self.memory.noted[resource as usize].or(stored).unwrap_or(advice.current);
            let (moved, to) = ((advice.advised - noted).abs() >= NOTABLE * noted, advice.advised);
            if moved && advice.settings.mode == Mode::Advise {
                self.changes.push(self.change(resource, Cause::Advised, noted, to, version));
            }
            self.memory.noted[resource as usize] = Some(if moved { to } else { noted });
        }
    }

    pub fn standings(&self) -> Standings {
        let [cpu, ram] = Resource::BOTH.map(|resource| {
            let too_full = self.restoration(resource).is_some_and(|left| left.too_full);
            Standing::new(self.plan.advice(resource), self.memory.books.of(resource), too_full)
        });
        Standings { cpu, ram, error: self.error.clone() }
    }
}
