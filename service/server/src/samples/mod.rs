//! Hosts' samples in Postgres. Storing only appends, so any replica can take them at any rate and
//! in any order; reading sorts them out.

mod chunk;
mod merge;
pub mod upkeep;

use std::collections::BTreeMap;

use berth_engine::ids::{HostId, Timestamp};
use berth_engine::oversell::HostSample;
use foldhash::HashMap;
use sqlx::{PgExecutor, PgPool};
use uuid::Uuid;

pub use self::merge::Stored;
use self::merge::period;

/// Far past any host, and short of what a value in the wrong unit comes to.
pub const MOST_CORES: f64 = 65_536.0;
pub const MOST_MIB: f64 = 134_217_728.0;
const HOUR: i64 = 3600;
const ARRIVALS_AT_ONCE: i64 = 20_000;

/// Samples as rows, ready to insert. Building them is work for a blocking thread.
#[derive(Default)]
pub struct Batch {
    hosts: Vec<Uuid>,
    first_at: Vec<i64>,
    last_at: Vec<i64>,
    data: Vec<Vec<u8>>,
}

impl Batch {
    /// The samples must be valid.
    pub fn add(&mut self, host: HostId, mut samples: Vec<HostSample>) {
        samples.sort_by_key(|sample| sample.at);
        for hour in samples.chunk_by_mut(|a, b| period(a.at.0, HOUR) == period(b.at.0, HOUR)) {
            self.hosts.push(host.0);
            self.first_at.push(hour[0].at.0);
            self.last_at.push(hour[hour.len() - 1].at.0);
            self.data.push(chunk::encode(hour));
        }
    }

    /// Stores all or none, and leaves word for the ratio loop.
    pub async fn store(&self, pool: &PgPool) -> sqlx::Result<()> {
        if self.hosts.is_empty() {
            return Ok(());
        }
        let mut transaction = pool.begin().await?;
        self.insert(&mut *transaction, false).await?;
        let word = sqlx::query("INSERT INTO sample_arrivals (hosts, earliest) VALUES ($1, $2)");
        word.bind(&self.hosts).bind(&self.first_at).execute(&mut *transaction).await?;
        transaction.commit().await
    }

    async fn insert(&self, database: impl PgExecutor<'_>, rolled_up: bool) -> sqlx::Result<()> {
        let insert = sqlx::query(
            "INSERT INTO samples (rolled_up, host, last_at, data) SELECT $1, * FROM unnest($2, $3, $4)",
        );
        let insert = insert.bind(rolled_up).bind(&self.hosts).bind(&self.last_at).bind(&self.data);
        insert.execute(database).await.map(drop)
    }
}

/// Each host's samples from the given time on, and maybe up to an hour before it.
pub async fn read(
    pool: &PgPool,
    from: &[(HostId, Timestamp)],
) -> sqlx::Result<BTreeMap<HostId, Stored>> {
    if from.is_empty() {
        return Ok(BTreeMap::new());
    }
    let (hosts, times): (Vec<Uuid>, Vec<i64>) = from.iter().map(|(id, at)| (id.0, at.0)).unzip();
    // `OFFSET 0` keeps this to one index scan a host, whatever the planner thinks of the table.
    let rows = sqlx::query_as(
        "SELECT found.* FROM unnest($1, $2) AS wanted (host, since), LATERAL (
             SELECT host, rolled_up, data FROM samples
             WHERE host = wanted.host AND last_at >= since OFFSET 0) AS found",
    );
    Ok(by_host(rows.bind(hosts).bind(times).fetch_all(pool).await?))
}

fn by_host(rows: Vec<(Uuid, bool, Vec<u8>)>) -> BTreeMap<HostId, Stored> {
    let mut hosts: BTreeMap<HostId, Stored> = BTreeMap::new();
    for (host, rolled_up, data) in rows {
        hosts.entry(HostId(host)).or_default().0.push((rolled_up, data));
    }
    hosts
}

/// The samples that the ratio loop has not looked at.
pub struct Arrivals {
    ids: Vec<i64>,
    /// The time of each host's earliest new sample.
    pub earliest: HashMap<HostId, Timestamp>,
}

impl Arrivals {
    pub async fn read(pool: &PgPool) -> sqlx::Result<Self> {
        let rows: Vec<(i64, Vec<Uuid>, Vec<i64>)> =
            sqlx::query_as("SELECT id, hosts, earliest FROM sample_arrivals ORDER BY id LIMIT $1")
                .bind(ARRIVALS_AT_ONCE)
                .fetch_all(pool)
                .await?;
        let mut earliest = HashMap::default();
        for (host, at) in rows.iter().flat_map(|(_, hosts, times)| hosts.iter().zip(times)) {
            let known = earliest.entry(HostId(*host)).or_insert(Timestamp(*at));
            *known = Timestamp(*at).min(*known);
        }
        Ok(Self { ids: rows.iter().map(|(id, ..)| *id).collect(), earliest })
    }

    pub async fn clear(self, pool: &PgPool) -> sqlx::Result<()> {
        let delete = sqlx::query("DELETE FROM sample_arrivals WHERE id = ANY($1)");
        delete.bind(self.ids).execute(pool).await.map(drop)
    }
}
