//! Projects: which exist, and which Keystone domain each is in.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use berth_engine::fleet::Change;
use berth_engine::ids::ProjectId;
use berth_engine::isolation::Project;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{CALLS_AT_ONCE, Follower};

/// For more projects than this, one list is cheaper than asking for each.
const MOST_BY_ID: usize = 20;

impl Follower {
    /// Reads every project, and notes those that are gone.
    pub async fn read_projects(&self) -> Result<()> {
        let mut found: BTreeMap<_, _> = self.cloud.projects().await?.into_iter().collect();
        let mut wanted: BTreeSet<ProjectId> = self.store.read(|fleet| {
            let living = fleet.projects().filter(|(_, project)| !project.deleted).map(|(id, _)| id);
            living.chain(fleet.unresolved_projects()).cloned().collect()
        });
        self.find_the_rest(&wanted, &mut found).await?;
        wanted.extend(found.keys().cloned());
        self.store_projects(wanted, found).await
    }

    /// Asks about the projects that Berth has met and knows nothing of, `newcomer` among them.
    pub async fn resolve_projects(&self, newcomer: Option<ProjectId>) -> Result<()> {
        let mut wanted = self.store.read(|fleet| fleet.unresolved_projects().clone());
        wanted.extend(newcomer);
        let mut found = self.list_if_many(&wanted).await?;
        self.find_the_rest(&wanted, &mut found).await?;
        self.store_projects(wanted, found).await
    }

    /// One of `wanted` that Keystone does not know right now. If it knows all, they are stored.
    pub async fn first_unknown(&self, wanted: BTreeSet<ProjectId>) -> Result<Option<ProjectId>> {
        let mut found = self.list_if_many(&wanted).await?;
        for id in &wanted {
            if !found.contains_key(id) {
                let Some(project) = self.cloud.project(id).await? else {
                    return Ok(Some(id.clone()));
                };
                found.insert(id.clone(), project);
            }
        }
        self.store_projects(wanted, found).await.map(|()| None)
    }

    async fn list_if_many(
        &self,
        wanted: &BTreeSet<ProjectId>,
    ) -> Result<BTreeMap<ProjectId, Project>> {
        let listed =
            if wanted.len() > MOST_BY_ID { self.cloud.projects().await? } else { Vec::new() };
        Ok(listed.into_iter().collect())
    }

    async fn find_the_rest(
        &self,
        wanted: &BTreeSet<ProjectId>,
        found: &mut BTreeMap<ProjectId, Project>,
    ) -> Result<()> {
        let rest: Vec<ProjectId> =
            wanted.iter().filter(|id| !found.contains_key(id)).cloned().collect();
        let ask =
            |id| async move { anyhow::Ok(self.cloud.project(&id).await?.map(|found| (id, found))) };
        let answers = stream::iter(rest).map(ask).buffer_unordered(CALLS_AT_ONCE);
        found.extend(answers.try_collect::<Vec<_>>().await?.into_iter().flatten());
        Ok(())
    }

    /// A project that is gone keeps its domain, and so its rules, for the VMs that it left behind.
    async fn store_projects(
        &self,
        ids: BTreeSet<ProjectId>,
        mut found: BTreeMap<ProjectId, Project>,
    ) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let write = self.store.write(move |txn| {
            let change = |id: ProjectId| {
                let old = txn.fleet().project(&id);
                let gone = || Project { deleted: true, ..old.cloned().unwrap_or_default() };
                let new = found.remove(&id).unwrap_or_else(gone);
                (old != Some(&new)).then_some(Change::Project(id, new))
            };
            let changes: Vec<Change> = ids.into_iter().filter_map(change).collect();
            txn.apply(changes);
        });
        Ok(write.await?)
    }
}
