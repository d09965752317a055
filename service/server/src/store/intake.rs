//! The writer's queue, and the part of it that shares the next commit.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::Txn;

const LARGEST_BATCH: usize = 256;
/// For this long, writes that arrive join the batch that is being worked on.
const OPEN_FOR: Duration = Duration::from_millis(4);
/// After this much work the batch is committed, and the other replicas get their turn.
const LONGEST_WORK: Duration = Duration::from_millis(50);

/// Called once the work is durable, and dropped if it is not.
pub(super) type Acknowledge = Box<dyn FnOnce() + Send>;
pub(super) type Work = Box<dyn FnOnce(&mut Txn) -> Acknowledge + Send>;

pub(super) enum Job {
    CatchUp(oneshot::Sender<()>),
    Write(Work),
    Stop,
}

pub(super) struct Intake {
    queue: mpsc::Receiver<Job>,
    writes: VecDeque<Work>,
    readers: Vec<oneshot::Sender<()>>,
    taken: usize,
    opened_at: Instant,
    working_since: Option<Instant>,
    stopped: bool,
}

impl Intake {
    pub fn new(queue: mpsc::Receiver<Job>) -> Self {
        let (writes, readers, taken, working_since, stopped) = Default::default();
        Self { queue, writes, readers, taken, opened_at: Instant::now(), working_since, stopped }
    }

    /// Begins a batch, which is empty if no job comes within `patience`. False when told to stop.
    pub async fn open(&mut self, patience: Duration) -> bool {
        (self.taken, self.working_since) = (self.writes.len(), None);
        if !self.stopped
            && !self.has_writes()
            && let Ok(first) = timeout(patience, self.queue.recv()).await
        {
            self.add(first.unwrap_or(Job::Stop));
        }
        self.gather();
        self.opened_at = Instant::now();
        !self.stopped
    }

    pub fn has_writes(&self) -> bool {
        !self.writes.is_empty()
    }

    /// Up to `most` more of the batch's writes. Only the holder of the lock may ask, since the
    /// readers that this lets in must see all that any replica has committed by now.
    pub fn take(&mut self, most: usize) -> Vec<Work> {
        if self.working_since.get_or_insert_with(Instant::now).elapsed() > LONGEST_WORK {
            return Vec::new();
        } else if self.opened_at.elapsed() < OPEN_FOR {
            self.gather();
        }
        self.writes.drain(..most.min(self.writes.len())).collect()
    }

    /// Ends the batch. The callers of one that has failed learn so by being dropped.
    pub fn close(&mut self, succeeded: bool) {
        self.writes.retain(|_| succeeded);
        let readers = self.readers.drain(..).filter(|_| succeeded);
        readers.for_each(|reader| reader.send(()).unwrap_or(()));
    }

    fn gather(&mut self) {
        while self.taken < LARGEST_BATCH
            && !self.stopped
            && let Ok(job) = self.queue.try_recv()
        {
            self.add(job);
        }
    }

    fn add(&mut self, job: Job) {
        self.taken += 1;
        match job {
            Job::CatchUp(reader) => self.readers.push(reader),
            Job::Write(work) => self.writes.push_back(work),
            Job::Stop => self.stopped = true,
        }
    }
}
