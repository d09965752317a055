//! Watches the servers of each open hold, and ends it when Nova shows them all at rest.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use berth_engine::evidence::{self, Phase, Sighting};
use berth_engine::hold::{Hold, Operation};
use berth_engine::ids::{DecisionId, InstanceId};
use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use super::{CALLS_AT_ONCE, Follower};
use crate::store::decisions::HoldEnd;

/// A hold is looked at again after a tenth of its age, within these bounds.
const SOONEST: Duration = Duration::from_millis(400);
const LATEST: Duration = Duration::from_secs(15);
/// A server that is deleted while it builds can still claim its host just after its 404.
const DELETION_GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
struct Watch {
    since: Instant,
    next_look: Instant,
    /// The instance that was last found busy. Starting there saves reading the others in vain.
    start_at: usize,
}

pub struct HoldWatch {
    follower: Arc<Follower>,
    watches: Mutex<HashMap<DecisionId, Watch>>,
    first_missed: Mutex<HashMap<InstanceId, Instant>>,
}

impl HoldWatch {
    pub fn new(follower: Arc<Follower>) -> Self {
        Self { follower, watches: Mutex::default(), first_missed: Mutex::default() }
    }

    /// Looks at the holds that are due, oldest first.
    pub async fn pass(&self) -> Result<()> {
        let now = Instant::now();
        let due: Vec<(DecisionId, Watch)> = self.follower.store.read(|fleet| {
            let mut watches = self.watches.lock();
            watches.retain(|id, _| fleet.hold(*id).is_some());
            self.first_missed.lock().retain(|id, _| fleet.holds_of_instance(*id).next().is_some());
            let new = Watch { since: now, next_look: now + SOONEST, start_at: 0 };
            let watched =
                fleet.holds().map(|hold| (hold.id, *watches.entry(hold.id).or_insert(new)));
            watched.filter(|(_, watch)| watch.next_look <= now).collect()
        });
        let look = |(id, mut watch): (DecisionId, Watch)| async move {
            let outcome = self.look(id, &mut watch).await;
            watch.next_look = Instant::now() + (watch.since.elapsed() / 10).clamp(SOONEST, LATEST);
            self.watches.lock().insert(id, watch);
            outcome
        };
        let outcomes: Vec<_> =
            stream::iter(due).map(look).buffer_unordered(CALLS_AT_ONCE).collect().await;
        outcomes.into_iter().collect()
    }

    async fn look(&self, id: DecisionId, watch: &mut Watch) -> Result<()> {
        let follower = &self.follower;
        let started = follower.start_reading();
        let Some(hold) = follower.store.read(|fleet| fleet.hold(id).cloned()) else {
            return Ok(());
        };
        let mut sightings = Vec::new();
        for step in 0..hold.instances.len() {
            let at = (watch.start_at + step) % hold.instances.len();
            let instance = hold.instances[at].uuid;
            let sighting = self.sight(&hold, instance).await?;
            let at_rest = sighting.is_at_rest();
            sightings.push((instance, sighting));
            if !at_rest {
                watch.start_at = at;
                // Where a server is building tells the next member of its group where to go.
                return follower.record(sightings, started, HashMap::default()).await.map(drop);
            }
        }
        let end = follower.store.write(move |txn| {
            let changes = evidence::end_hold(txn.fleet(), id, &sightings, started.read);
            if let Some(changes) = changes.filter(|_| txn.descends_from(started.stamp)) {
                txn.apply(changes);
                txn.record_hold_end(id, HoldEnd::new(txn.fleet(), &hold, None));
            }
        });
        Ok(end.await?)
    }

    async fn sight(&self, hold: &Hold, instance: InstanceId) -> Result<Sighting> {
        let mut sighting = self.follower.glance_at(instance).await?;
        let revertible =
            matches!(&sighting, Sighting::Seen(seen) if seen.phase == Phase::Revertible);
        if revertible || (hold.operation == Operation::Move && sighting.is_at_rest()) {
            sighting = self.follower.inspect(instance).await?;
        }
        if sighting == Sighting::Deleted {
            let missed = *self.first_missed.lock().entry(instance).or_insert_with(Instant::now);
            let was_placed = self.follower.store.read(|fleet| fleet.instance(instance).is_some());
            // If it has a host it may be only soft-deleted, in a cell that is down.
            let unsure = was_placed && self.follower.ensure_cells_up().await.is_err();
            if missed.elapsed() < DELETION_GRACE || unsure {
                return Ok(Sighting::Unknown);
            }
        }
        Ok(sighting)
    }
}
