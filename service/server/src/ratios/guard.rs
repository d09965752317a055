//! Whether every placement is passing through Berth's filter, and would stop without it.
//!
//! Only then may a ratio leave room that the filter alone keeps level-less VMs out of. A shim that
//! is off makes no call, so it shows as VMs that arrive without a decision.

use anyhow::Result;
use berth_engine::ids::Timestamp;
use uuid::Uuid;

use crate::app::App;
use crate::store::decisions::first_id_at;

/// A decision older than this no longer says how the shim is set up.
const OLDEST_EVIDENCE_S: i64 = 24 * 3600;

/// The hosts of the open pool are never guarded, and each host's own plan sees to that.
pub async fn is_guarded(app: &App, now: Timestamp) -> Result<bool> {
    let pool = app.store.pool();
    let oldest = first_id_at(Timestamp(now.0 - OLDEST_EVIDENCE_S));
    let latest = sqlx::query_scalar(
        "SELECT (doc->>'made_at')::bigint FROM decisions WHERE id >= $1 ORDER BY id DESC LIMIT 1",
    );
    let Some(last) = latest.bind(oldest).fetch_optional(pool).await? else { return Ok(false) };
    // A doubt lasts for the stated time, and then until a good decision follows it.
    let since = (now.0 - app.settings.ratios.doubt_s.0.as_secs() as i64).min(last);
    let doubt =
        sqlx::query_scalar("SELECT EXISTS (SELECT FROM decisions WHERE unguarded AND id >= $1)");
    if doubt.bind(first_id_at(Timestamp(since))).fetch_one(pool).await? {
        return Ok(false);
    }
    if app.follower.is_none() {
        return Ok(true);
    }
    let newcomers = app.store.apart(move |store| -> Vec<Uuid> {
        store.read(|fleet| {
            let residents = fleet.hosts().iter().flat_map(|host| host.residents());
            residents.filter(|vm| vm.since.0 >= since).map(|vm| vm.instance.0).collect()
        })
    });
    let all_asked = sqlx::query_scalar(
        "SELECT NOT EXISTS (
             SELECT FROM unnest($1) AS new (uuid)
             WHERE NOT EXISTS (SELECT FROM decisions WHERE instance = new.uuid AND id >= $2))",
    );
    Ok(all_asked.bind(newcomers.await).bind(oldest).fetch_one(pool).await?)
}
