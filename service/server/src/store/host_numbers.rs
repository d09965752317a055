//! A decision lists up to thousands of hosts, so it is stored with two or three bytes for each.

use anyhow::Result;
use berth_engine::ids::HostId;
use foldhash::{HashMap, HashSet};
use sqlx::{PgConnection, PgPool};
use uuid::Uuid;

/// The numbers that the writer has met.
#[derive(Default)]
pub(super) struct HostNumbers(HashMap<HostId, u32>);

impl HostNumbers {
    pub async fn pack(&mut self, database: &mut PgConnection, hosts: &[HostId]) -> Result<Vec<u8>> {
        loop {
            let numbers: Option<Vec<&u32>> = hosts.iter().map(|host| self.0.get(host)).collect();
            if let Some(numbers) = numbers {
                return Ok(postcard::to_extend(&numbers, Vec::with_capacity(3 * hosts.len()))?);
            }
            let new = hosts.iter().filter(|host| !self.0.contains_key(host)).map(|host| host.0);
            let rows: Vec<(Uuid, i32)> = sqlx::query_as(
                "WITH known AS (SELECT uuid, number FROM host_numbers WHERE uuid = ANY($1)),
                      added AS (INSERT INTO host_numbers (uuid)
                                SELECT unnest($1) EXCEPT SELECT uuid FROM known
                                RETURNING uuid, number)
                 SELECT * FROM known UNION ALL SELECT * FROM added",
            )
            .bind(new.collect::<Vec<_>>())
            .fetch_all(&mut *database)
            .await?;
            self.0.extend(rows.into_iter().map(|(id, n)| (HostId(id), n.cast_unsigned())));
        }
    }
}

/// The hosts of each packed list.
pub(super) async fn unpack(pool: &PgPool, packed: &[&[u8]]) -> sqlx::Result<Vec<Vec<HostId>>> {
    let lists = packed.iter().map(|bytes| postcard::from_bytes::<Vec<u32>>(bytes));
    let lists = lists.collect::<Result<Vec<_>, _>>().map_err(sqlx::Error::decode)?;
    let wanted: HashSet<i32> = lists.iter().flatten().map(|n| n.cast_signed()).collect();
    let query = sqlx::query_as("SELECT number, uuid FROM host_numbers WHERE number = ANY($1)");
    let rows: Vec<(i32, Uuid)> = query.bind(Vec::from_iter(wanted)).fetch_all(pool).await?;
    let hosts: HashMap<i32, Uuid> = rows.into_iter().collect();
    let host = |n: &u32| hosts.get(&n.cast_signed()).copied().map(HostId);
    let lists = lists.iter().map(|list| list.iter().map(host).collect());
    lists.collect::<Option<_>>().ok_or(sqlx::Error::RowNotFound)
}
