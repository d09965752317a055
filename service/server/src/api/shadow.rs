//! Nova's choices in shadow mode, beside those that Berth would have made.

use std::collections::BTreeMap;

use axum::Json;
use berth_engine::ids::{DecisionId, HostId, InstanceId, ProjectId};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::State;
use super::dry_run::{ReplayTotals, latest_boots, replay_under};
use super::error::Result;
use super::extract::Query;
use crate::store::decisions::{ShimMode, StoredDecision};

#[derive(Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Window {
    /// How many of the latest decisions to look at: 500 by default.
    #[param(minimum = 1, maximum = 2000)]
    pub decisions: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub struct Disagreement {
    pub decision: DecisionId,
    pub instance: InstanceId,
    pub project: ProjectId,
    pub nova: HostId,
    /// Null if Berth would have refused.
    pub berth: Option<HostId>,
    /// What Berth had against Nova's host, if it was not just outranked.
    pub objection: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ShadowReport {
    /// Shadow boots that Nova has placed.
    pub boots: usize,
    pub same_host: usize,
    pub berth_would_refuse: usize,
    /// How often Nova took a host that Berth had rejected, by reason.
    pub objections: BTreeMap<&'static str, usize>,
    pub hosts_in_use: usize,
    /// Had Berth placed all of these boots.
    pub with_berth: ReplayTotals,
    /// Oldest first.
    pub disagreements: Vec<Disagreement>,
}

/// Compares the latest shadow boots with where Nova put them.
#[utoipa::path(get, path = "/v1/shadow", params(Window), responses((status = OK, body = ShadowReport)))]
pub async fn report(app: State, Query(window): Query<Window>) -> Result<Json<ShadowReport>> {
    let mut boots = latest_boots(&app, window.decisions).await?;
    let (landings, policy, hosts_in_use) = app
        .store
        .read_latest(|fleet| {
            let landing = |boot: &StoredDecision| {
                let id = boot.record.instance;
                let first = boot.hold_end.as_ref().and_then(|end| end.landings.get(&id).copied());
                first.or_else(|| Some(fleet.instance(id)?.places.first()?.host))
            };
            boots.retain(|boot| {
                boot.record.shim.mode == ShimMode::Shadow && landing(boot).is_some()
            });
            let landings: Vec<HostId> = boots.iter().filter_map(landing).collect();
            (landings, fleet.policy().clone(), fleet.hosts_in_use())
        })
        .await?;
    let [replayed] = replay_under(&app, [policy], &boots).await?;

    let (mut objections, mut disagreements) = (BTreeMap::new(), Vec::new());
    for (StoredDecision { record, rejections, .. }, nova) in boots.iter().zip(landings) {
        let berth = record.shortlist.first().map(|best| best.uuid);
        let objection =
            rejections.iter().find(|(_, hosts)| hosts.contains(&nova)).map(|(why, _)| why);
        if let Some(why) = objection {
            *objections.entry(why.reason()).or_default() += 1;
        }
        if berth != Some(nova) {
            disagreements.push(Disagreement {
                decision: record.id,
                instance: record.instance,
                project: record.belonging.project.clone(),
                nova,
                berth,
                objection: objection.map(ToString::to_string),
            });
        }
    }
    Ok(Json(ShadowReport {
        boots: boots.len(),
        same_host: boots.len() - disagreements.len(),
        berth_would_refuse: disagreements.iter().filter(|boot| boot.berth.is_none()).count(),
        objections,
        hosts_in_use,
        with_berth: (&replayed).into(),
        disagreements,
    }))
}
