//! What is kept of each decision, so that it can be explained without the fleet that it saw.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use berth_engine::decide::{Choice, GroupPolicy, Rejection};
use berth_engine::fleet::Fleet;
use berth_engine::hold::{Hold, Operation};
use berth_engine::ids::{DecisionId, HostId, InstanceId, Name, ProjectId, RequestId, Timestamp};
use berth_engine::instance::Belonging;
use berth_engine::search::Search;
use berth_engine::size::Size;
use berth_engine::steering::Steered;
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgConnection, PgPool};
use utoipa::ToSchema;
use uuid::Uuid;

use super::host_numbers::{self, HostNumbers};
use super::statement::Statement;

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Term {
    pub value: f64,
    pub weight: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Shortlisted {
    pub uuid: HostId,
    /// The sum of each term's value times its weight.
    pub score: f64,
    /// Nova gets to it only if a claim or a build fails.
    pub spare: bool,
    pub terms: BTreeMap<std::borrow::Cow<'static, str>, Term>,
}

impl From<Choice> for Shortlisted {
    fn from(Choice { host, score, terms, spare }: Choice) -> Self {
        let terms =
            terms.iter().map(|t| (t.name.into(), Term { value: t.value, weight: t.weight }));
        Self { uuid: host, score, spare, terms: terms.collect() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ShimMode {
    #[default]
    Enforce,
    /// The decision is recorded, and Nova chooses by itself.
    Shadow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnOutage {
    #[default]
    Refuse,
    Pass,
    /// Unprotected projects boot in the open pool.
    OpenPool,
}

/// How the calling shim is set up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Shim {
    pub mode: ShimMode,
    pub on_outage: OnOutage,
}

impl Shim {
    /// Whether it can let a VM by without Berth's filter, other than into the open pool.
    fn is_unguarded(self) -> bool {
        self.mode != ShimMode::Enforce || self.on_outage == OnOutage::Pass
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub id: DecisionId,
    pub request: RequestId,
    pub instance: InstanceId,
    pub hold: Option<DecisionId>,
    pub belonging: Belonging,
    pub size: Arc<Size>,
    pub flavor: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Name>,
    /// Its server group's policy, and the most members that may share a host.
    pub group_terms: Option<(GroupPolicy, u32)>,
    pub operation: Operation,
    pub count: u32,
    pub unplaced: u32,
    pub shim: Shim,
    pub made_at: Timestamp,
    pub waited_ms: u64,
    pub policy_version: u32,
    pub search: Search,
    pub seed: u64,
    #[serde(default)]
    pub steered: Steered,
    pub shortlist: Vec<Shortlisted>,
    pub outranked: usize,
    pub rejections: Vec<(Rejection, usize)>,
    pub notes: Vec<String>,
}

impl Record {
    /// How many candidates were rejected for each reason.
    pub fn rejected(&self) -> BTreeMap<&'static str, usize> {
        let mut counts = BTreeMap::new();
        for (rejection, count) in &self.rejections {
            *counts.entry(rejection.reason()).or_default() += count;
        }
        counts
    }
}

/// The lowest id of a decision made at `time` or later.
pub fn first_id_at(time: Timestamp) -> Uuid {
    let millis = time.0.max(0).cast_unsigned() * 1000;
    uuid::Builder::from_unix_timestamp_millis(millis, &[0; 10]).into_uuid()
}

pub struct NewDecision {
    pub record: Record,
    /// The outranked hosts, then those of each rejection in turn.
    pub hosts: Vec<HostId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HoldEnd {
    pub at: Timestamp,
    /// Missing if it ended on evidence.
    pub released_by: Option<Arc<str>>,
    pub landings: BTreeMap<InstanceId, HostId>,
}

impl HoldEnd {
    /// `fleet` must already know where the hold's instances are.
    pub fn new(fleet: &Fleet, hold: &Hold, released_by: Option<Arc<str>>) -> Self {
        let host_of = |id| Some((id, fleet.instance(id)?.places.first()?.host));
        let landings = hold.instances.iter().filter_map(|held| host_of(held.uuid)).collect();
        Self { at: crate::clock::now(), released_by, landings }
    }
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
