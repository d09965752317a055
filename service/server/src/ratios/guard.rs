//! Whether every placement is passing through Berth's filter, and would stop without it.
//!
//! Only then may a ratio leave room that the filter alone keeps level-less VMs out of. A shim that
//! is off makes no call, so it shows as VMs that arrive without a decision.

use anyhow::Result;
use berth_engine::ids::Timestamp;
use sqlx::types::Json;
use uuid::Uuid;

use crate::app::App;
use crate::store::decisions::{OnOutage, Shim, ShimMode, first_id_at};

/// A decision older than this no longer says how the shim is set up.
const OLDEST_EVIDENCE_S: i64 = 24 * 3600;
const MOST_DECISIONS: i64 = 1000;

/// The hosts of the open pool are never guarded, and each host's own plan sees to that.
fn guards(shim: &Shim) -> bool {
    shim.mode == ShimMode::Enforce && shim.on_outage != OnOutage::Pass
}

pub async fn is_guarded(app: &App, now: Timestamp) -> Result<bool> {
    let pool = app.store.pool();
    let oldest = first_id_at(Timestamp(now.0 - OLDEST_EVIDENCE_S));
    let latest: Vec<(Json<Shim>, i64)> = sqlx::query_as(
        "SELECT doc->'shim', (doc->>'made_at')::bigint FROM decisions
         WHERE id >= $1 ORDER BY id DESC LIMIT $2",
    )
    .bind(oldest)
    .bind(MOST_DECISIONS)
    .fetch_all(pool)
    .await?;
    let Some((_, last)) = latest.first() else { return Ok(false) };
    // A doubt lasts for the stated time, and then until a good decision follows it.
    let since = (now.0 - app.settings.ratios.doubt_s.0.as_secs() as i64).min(*last);
    if latest.iter().any(|(shim, made_at)| *made_at >= since && !guards(shim)) {
        return Ok(false);
    }
    if app.follower.is_none() {
        return Ok(true);
    }
    let store = app.store.clone();
    let newcomers = tokio::task::spawn_blocking(move || -> Vec<Uuid> {
        store.read(|fleet| {
            let residents = fleet.hosts().iter().flat_map(|host| host.residents());
            let new = residents.filter(|vm| vm.since.0 >= since);
            new.take(MOST_DECISIONS as usize).map(|vm| vm.instance.0).collect()
        })
    });
    let all_asked = sqlx::query_scalar(
        "SELECT NOT EXISTS (
             SELECT FROM unnest($1) AS new (uuid)
             WHERE NOT EXISTS (SELECT FROM decisions WHERE instance = new.uuid AND id >= $2))",
    );
    Ok(all_asked.bind(newcomers.await?).bind(oldest).fetch_one(pool).await?)
}
