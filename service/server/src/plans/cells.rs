//! Which cell each host is in, learnt from scheduling rounds. No VM migrates live between cells.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::decide::Request;
use berth_engine::ids::{CellId, HostId};
use foldhash::HashMap;
use parking_lot::Mutex;
use sqlx::PgPool;
use uuid::Uuid;

use crate::store::Store;

/// In a burst, long lists of candidates repeat each other, and one a second teaches enough.
const LONG_LIST: usize = 100;
const BETWEEN_LONG_LISTS: Duration = Duration::from_secs(1);

/// What this replica has stored.
#[derive(Default)]
pub struct Cells {
    known: Arc<Mutex<HashMap<HostId, CellId>>>,
    last_long_list: Mutex<Option<Instant>>,
}

impl Cells {
    fn is_due(&self) -> bool {
        let mut last = self.last_long_list.lock();
        let is_due = last.is_none_or(|at| at.elapsed() >= BETWEEN_LONG_LISTS);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }

    /// Stores what is new, in the background. A round that finds another at it does not wait.
    pub fn learn(&self, store: &Store, request: &Request) {
        let (Some(usual), Some(mut known)) = (request.cell, self.known.try_lock()) else { return };
        let candidates =
            request.candidates.as_deref().filter(|all| all.len() < LONG_LIST || self.is_due());
        let offered = candidates.into_iter().flatten().map(|host| {
            let own = request.facts.as_ref().and_then(|facts| facts.get(host)?.cell);
            (*host, own.unwrap_or(usual))
        });
        // A round with a scope has no candidates, and only assumes the usual cell.
        let told =
            request.facts.iter().flatten().filter_map(|(host, facts)| Some((*host, facts.cell?)));
        let source = request.source_cell.and_then(|cell| {
            store.read(|fleet| match &fleet.instance(request.instance)?.places[..] {
                [only] => Some((only.host, cell)),
                _ => None,
            })
        });
        let (mut hosts, mut cells) = (Vec::new(), Vec::new());
        for (host, cell) in offered.chain(told).chain(source) {
            if known.insert(host, cell) != Some(cell) {
                hosts.push(host.0);
                cells.push(cell.0);
            }
        }
        if hosts.is_empty() {
            return;
        }
        let (pool, known) = (store.pool().clone(), self.known.clone());
        tokio::spawn(async move {
            let query = sqlx::query(
                "INSERT INTO host_cells SELECT * FROM unnest($1, $2) ORDER BY 1
                 ON CONFLICT (host) DO UPDATE SET cell = excluded.cell",
            );
            if let Err(error) = query.bind(hosts).bind(cells).execute(&pool).await {
                tracing::warn!("cannot store the cells of hosts: {error}");
                known.lock().clear();
            }
        });
    }
}

pub(super) async fn read(pool: &PgPool) -> sqlx::Result<HashMap<HostId, CellId>> {
    let rows: Vec<(Uuid, Uuid)> =
        sqlx::query_as("SELECT host, cell FROM host_cells").fetch_all(pool).await?;
    Ok(rows.into_iter().map(|(host, cell)| (HostId(host), CellId(cell))).collect())
}
