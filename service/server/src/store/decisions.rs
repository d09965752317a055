//! The tables of decisions, and of how their holds ended.

use anyhow::Result;
use berth_engine::decide::Rejection;
use berth_engine::ids::{DecisionId, HostId, InstanceId, ProjectId, RequestId, Timestamp};
use foldhash::HashSet;
use sqlx::types::Json;
use sqlx::{PgConnection, PgPool};
use uuid::Uuid;

pub use super::decision_record::{
    HoldEnd, NewDecision, OnOutage, Record, Shim, ShimMode, Shortlisted,
};
use super::host_numbers::{self, HostNumbers};
use super::statement::Statement;

/// The lowest id of a decision made at `time` or later.
pub fn first_id_at(time: Timestamp) -> Uuid {
    let millis = time.0.max(0).cast_unsigned() * 1000;
    uuid::Builder::from_unix_timestamp_millis(millis, &[0; 10]).into_uuid()
}

/// A decision that paused for spares is stored twice under one id, and the last one stands.
pub(super) async fn save(
    connection: &mut PgConnection,
    statement: &mut Statement,
    decisions: &[NewDecision],
    numbers: &mut HostNumbers,
) -> Result<()> {
    let (mut ids, mut requests, mut instances, mut holds) = (vec![], vec![], vec![], vec![]);
    let (mut docs, mut hosts, mut projects, mut refusals) = (vec![], vec![], vec![], vec![]);
    let (mut unguarded, mut seen) = (vec![], HashSet::default());
    for NewDecision { record, hosts: listed } in decisions.iter().rev() {
        if seen.insert(record.id) {
            ids.push(record.id.0);
            requests.push(record.request.as_str());
            instances.push(record.instance.0);
            holds.push(record.hold.map(|hold| hold.0));
            projects.push(record.belonging.project.as_str());
            refusals.push(record.unplaced > 0);
            unguarded.push(record.shim.is_unguarded());
            docs.push(serde_json::to_string(record)?);
            hosts.push(numbers.pack(connection, listed).await?);
        }
    }
    if ids.is_empty() {
        return Ok(());
    }
    let lists = [
        statement.bind(ids)?,
        statement.bind(requests)?,
        statement.bind(instances)?,
        statement.bind(holds)?,
        statement.bind(docs)?,
        statement.bind(hosts)?,
        statement.bind(projects)?,
        statement.bind(refusals)?,
        statement.bind(unguarded)?,
    ];
    statement.add(&format!(
        "INSERT INTO decisions (id, request, instance, hold, doc, hosts, project, refused, unguarded)
         SELECT id, request, instance, hold, doc::json, hosts, project, refused, unguarded
         FROM unnest({}) AS new (id, request, instance, hold, doc, hosts, project, refused, unguarded)
         ON CONFLICT (id) DO UPDATE
         SET hold = coalesce(excluded.hold, decisions.hold), refused = excluded.refused,
             doc = excluded.doc, hosts = excluded.hosts",
        lists.join(", ")
    ));
    Ok(())
}

pub(super) fn save_hold_ends(
    statement: &mut Statement,
    ends: &[(DecisionId, HoldEnd)],
) -> Result<()> {
    if ends.is_empty() {
        return Ok(());
    }
    let (holds, docs): (Vec<Uuid>, Vec<_>) = ends.iter().map(|(id, end)| (id.0, Json(end))).unzip();
    let (holds, docs) = (statement.bind(holds)?, statement.bind(docs)?);
    statement.add(&format!(
        "INSERT INTO hold_ends (hold, doc) SELECT * FROM unnest({holds}, {docs}::jsonb[]) ON CONFLICT DO NOTHING"
    ));
    Ok(())
}

pub struct StoredDecision {
    pub record: Record,
    pub outranked: Vec<HostId>,
    pub rejections: Vec<(Rejection, Vec<HostId>)>,
    pub hold_end: Option<HoldEnd>,
}

/// Every field that is set must match.
#[derive(Default)]
pub struct Filter {
    pub id: Option<DecisionId>,
    pub instance: Option<InstanceId>,
    pub request: Option<RequestId>,
    pub project: Option<ProjectId>,
    pub refused: Option<bool>,
    pub before: Option<DecisionId>,
}

/// Newest first.
pub async fn find(pool: &PgPool, filter: &Filter, limit: u32) -> sqlx::Result<Vec<StoredDecision>> {
    type Row = (Json<Record>, Option<Uuid>, Vec<u8>, Option<Json<HoldEnd>>);
    let rows: Vec<Row> = sqlx::query_as(
        "SELECT decisions.doc, decisions.hold, hosts, hold_ends.doc
         FROM decisions LEFT JOIN hold_ends USING (hold)
         WHERE ($1::uuid IS NULL OR id = $1) AND ($2::uuid IS NULL OR instance = $2)
           AND ($3::text IS NULL OR request = $3) AND ($4::uuid IS NULL OR id < $4)
           AND ($6::text IS NULL OR project = $6) AND ($7::boolean IS NULL OR refused = $7)
         ORDER BY id DESC LIMIT $5",
    )
    // A plan that is kept would have to suit every filter, and would use no index.
    .persistent(false)
    .bind(filter.id.map(|id| id.0))
    .bind(filter.instance.map(|id| id.0))
    .bind(filter.request.as_ref().map(RequestId::as_str))
    .bind(filter.before.map(|id| id.0))
    .bind(i64::from(limit))
    .bind(filter.project.as_ref().map(ProjectId::as_str))
    .bind(filter.refused)
    .fetch_all(pool)
    .await?;
    let packed: Vec<&[u8]> = rows.iter().map(|(_, _, hosts, _)| hosts.as_slice()).collect();
    let hosts = host_numbers::unpack(pool, &packed).await?;
    let decision = |((Json(record), hold, _, hold_end), hosts): (Row, Vec<HostId>)| {
        let mut hosts = hosts.into_iter();
        let mut take = |count| hosts.by_ref().take(count).collect();
        StoredDecision {
            outranked: take(record.outranked),
            rejections: record.rejections.iter().map(|(why, n)| (why.clone(), take(*n))).collect(),
            hold_end: hold_end.map(|end| end.0),
            record: Record { hold: hold.map(DecisionId), ..record },
        }
    };
    Ok(rows.into_iter().zip(hosts).map(decision).collect())
}
