//! Reads the part of history that bears on one customer, as changes for the engine to replay.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_engine::dedicated::proof::{self, Moment, Proof};
use berth_engine::fleet::{Change, Fleet};
use berth_engine::host::Host;
use berth_engine::ids::{HostId, InstanceId, Name, ProjectId, Timestamp};
use berth_engine::instance::{Instance, Place};
use berth_engine::isolation::{Owner, Rule};
use berth_engine::policy::Policy;
use berth_engine::size::{Cores, Mib};
use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use sqlx::postgres::PgRow;
use sqlx::types::Json;
use sqlx::{FromRow, PgConnection};
use uuid::Uuid;

use crate::store::Store;

const MOST_STAYS: usize = 500_000;
/// Each change within the period is one look at every host.
const MOST_WORK: usize = 50_000_000;
const OVERLAPS: &str = "since < $2 AND (until IS NULL OR until > $1)";

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error("too much happened on these hosts to replay at once; ask for a shorter period")]
    TooLong,
}

type Time = DateTime<Utc>;
type Labels = (Name, BTreeMap<Name, BTreeSet<Name>>);
type StayRow = (Uuid, String, Uuid, Time, Option<Time>);

struct Version<K, V> {
    key: K,
    doc: V,
    since: Time,
    until: Option<Time>,
}

struct Reader<'a> {
    database: &'a mut PgConnection,
    period: (Time, Time),
}

impl Reader<'_> {
    async fn versions<K: std::str::FromStr, V: DeserializeOwned + Send + Unpin + 'static>(
        &mut self,
        kind: &str,
        keys: Option<Vec<String>>,
    ) -> sqlx::Result<Vec<Version<K, V>>> {
        let query = format!(
            "SELECT key, doc, since, until FROM versions
             WHERE {OVERLAPS} AND kind = '{kind}' AND ($3 IS NULL OR key = ANY($3))"
        );
        let rows: Vec<(String, Json<V>, _, _)> = self.fetch(&query, keys).await?;
        let version = |(key, Json(doc), since, until): (String, _, _, _)| {
            Some(Version { key: key.parse().ok()?, doc, since, until })
        };
        Ok(rows.into_iter().filter_map(version).collect())
    }

    async fn stays(&mut self, which: &str, keys: Vec<String>) -> Result<Vec<StayRow>, LoadError> {
        let query = format!(
            "SELECT instance, project, host, since, until FROM stays
             WHERE {OVERLAPS} AND {which} LIMIT {MOST_STAYS}"
        );
        let rows = self.fetch(&query, Some(keys)).await?;
        if rows.len() < MOST_STAYS { Ok(rows) } else { Err(LoadError::TooLong) }
    }

    async fn fetch<T: for<'r> FromRow<'r, PgRow> + Send + Unpin>(
        &mut self,
        query: &str,
        keys: Option<Vec<String>>,
    ) -> sqlx::Result<Vec<T>> {
        let query = sqlx::query_as(query).bind(self.period.0).bind(self.period.1).bind(keys);
        query.fetch_all(&mut *self.database).await
    }

    /// The one in force at the start, and those that followed.
    async fn policies(&mut self) -> sqlx::Result<Vec<(Json<Policy>, Time)>> {
        let query = "SELECT doc, created_at FROM policies WHERE created_at < $2 AND key::integer >=
                         (SELECT coalesce(max(key::integer), 0) FROM policies WHERE created_at <= $1)
                     ORDER BY key::integer";
        let query = sqlx::query_as(query).bind(self.period.0).bind(self.period.1);
        query.fetch_all(&mut *self.database).await
    }
}

pub struct History {
    customer: Owner,
    period: (Moment, Moment),
    /// With each, whether it begins something. What ends at that moment must come first.
    changes: Vec<(Moment, bool, Change)>,
    /// A VM that moves is two stays, so each stay is an instance of its own, numbered by this list.
    vms: Vec<InstanceId>,
    pub host_names: BTreeMap<HostId, Name>,
}

fn strings(items: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

impl History {
    pub async fn load(
        store: &Store,
        customer: Owner,
        period: (Time, Time),
    ) -> Result<Self, LoadError> {
        let snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
        let mut transaction = store.pool().begin_with(snapshot).await?;
        let mut reader = Reader { database: &mut transaction, period };
        let groups: Vec<Version<Name, BTreeSet<ProjectId>>> =
            reader.versions("groups", None).await?;
        let (projects, owners) = store.read(|fleet| parties(fleet, &customer, &groups));
        let owners: BTreeMap<String, Owner> = owners.map(|it| (it.to_string(), it)).collect();
        let rules: Vec<Version<String, Vec<Rule>>> =
            reader.versions("rules", Some(strings(owners.keys()))).await?;
        let own = reader.stays("project = ANY($3)", strings(&projects)).await?;
        let mut hosts: Vec<Version<Uuid, Labels>> = reader.versions("hosts", None).await?;
        let levels =
            rules.iter().flat_map(|version| &version.doc).map(|rule| &rule.level).collect();
        let reached = within_reach(&hosts, own.iter().map(|stay| stay.2).collect(), &levels);
        hosts.retain(|host| reached.contains(&host.key));
        let stays = reader.stays("host = ANY($3::uuid[])", strings(&reached)).await?;
        let policies = reader.policies().await?;

        let period = (period.0.timestamp_micros(), period.1.timestamp_micros());
        let (changes, vms, host_names) = Default::default();
        let mut history = Self { customer, period, changes, vms, host_names };
        for (Json(policy), at) in policies {
            history.add(at, None, |_| Change::Policy(0, Arc::new(policy.clone())));
        }
        for Version { key, doc, since, until } in groups {
            history.add(since, until, |is| Change::Group(key.clone(), is.then(|| doc.clone())));
        }
        for Version { key, doc, since, until } in rules {
            history.add(since, until, |is| {
                Change::Rules(owners[&key].clone(), is.then(|| doc.clone()))
            });
        }
        for Version { key, doc: (name, domains), since, until } in hosts {
            history.host_names.insert(HostId(key), name.clone());
            let host = Arc::new(Host { domains, ..Host::new(HostId(key), name, Cores(1), Mib(1)) });
            history.add(since, until, |is| Change::Host(host.uuid, is.then(|| host.clone())));
        }
        let mut met = projects;
        for (instance, project, host, since, until) in stays {
            let Ok(project) = project.parse::<ProjectId>() else { continue };
            let id = InstanceId::numbered(history.vms.len() as u64);
            let place = Place { host: HostId(host), size: Arc::default(), since: Timestamp(0) };
            let vm = Instance::new(id, project.clone().into(), place);
            history.add(since, until, |is| Change::Instance(id, is.then(|| vm.clone())));
            history.vms.push(InstanceId(instance));
            met.insert(project);
        }
        // A project never changes its domain.
        store.read(|fleet| {
            let record =
                |id: ProjectId| Some(Change::Project(id.clone(), fleet.project(&id)?.clone()));
            history.changes.extend(met.into_iter().filter_map(record).map(|it| (0, true, it)));
        });
        let steps = history.changes.iter().filter(|(at, ..)| *at > period.0).count();
        match steps * reached.len() <= MOST_WORK {
            true => Ok(history),
            false => Err(LoadError::TooLong),
        }
    }

    /// `change` gives the record, or with `false` its removal.
    fn add(&mut self, since: Time, until: Option<Time>, change: impl Fn(bool) -> Change) {
        if until != Some(since) {
            self.changes.push((since.timestamp_micros(), true, change(true)));
            self.changes.extend(until.map(|at| (at.timestamp_micros(), false, change(false))));
        }
    }

    /// Work for a blocking thread.
    pub fn replay(mut self) -> Proof {
        self.changes.sort_by_key(|(at, begins, _)| (*at, *begins));
        let changes = self.changes.into_iter().map(|(at, _, change)| (at, change)).collect();
        proof::replay(&self.customer, self.period, changes, |id| self.vms[id.0.as_u128() as usize])
    }
}

/// The projects that were ever the customer's, and the owners whose rules could bind them.
fn parties(
    fleet: &Fleet,
    customer: &Owner,
    groups: &[Version<Name, BTreeSet<ProjectId>>],
) -> (BTreeSet<ProjectId>, impl Iterator<Item = Owner> + use<>) {
    let projects: BTreeSet<ProjectId> = match customer {
        Owner::Project(id) => [id.clone()].into(),
        Owner::Domain(domain) => {
            let inside = fleet.projects().filter(|(_, it)| it.domain.as_ref() == Some(domain));
            inside.map(|(id, _)| id.clone()).collect()
        }
        Owner::Group(name) => {
            groups.iter().filter(|it| it.key == *name).flat_map(|it| it.doc.clone()).collect()
        }
    };
    let domains = projects.iter().filter_map(|id| fleet.project(id)?.domain.clone());
    let joined = groups.iter().filter(|group| !group.doc.is_disjoint(&projects));
    let owners = (projects.iter().cloned().map(Owner::Project))
        .chain(domains.map(Owner::Domain))
        .chain(joined.map(|group| Owner::Group(group.key.clone())));
    let owners: Vec<Owner> = owners.collect();
    (projects, owners.into_iter())
}

/// The hosts that were `used`, and those that ever shared a domain with one at these levels.
fn within_reach(
    hosts: &[Version<Uuid, Labels>],
    mut used: BTreeSet<Uuid>,
    levels: &BTreeSet<&Name>,
) -> BTreeSet<Uuid> {
    let labels = |host: &Version<Uuid, Labels>| -> BTreeSet<(Name, Name)> {
        let ruled = host.doc.1.iter().filter(|(level, _)| levels.contains(level));
        ruled
            .flat_map(|(level, all)| all.iter().map(|name| (level.clone(), name.clone())))
            .collect()
    };
    let touched = hosts.iter().filter(|host| used.contains(&host.key)).flat_map(labels).collect();
    used.extend(
        hosts.iter().filter(|host| !labels(host).is_disjoint(&touched)).map(|host| host.key),
    );
    used
}
