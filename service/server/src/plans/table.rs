//! Stored plans. The API and the executor change one only under its row's lock.

use sqlx::types::Json;
use sqlx::{PgExecutor, PgPool};
use uuid::Uuid;

use super::{Plan, PlanSummary, StepState};
use crate::store::prune;

pub async fn save(database: impl PgExecutor<'_>, plan: &mut Plan) -> sqlx::Result<()> {
    plan.summary.moves_done = plan.in_state(StepState::Done).count();
    plan.summary.changed_at = chrono::Utc::now();
    let busy = plan.is_running() || plan.in_state(StepState::Running).next().is_some();
    sqlx::query(
        "INSERT INTO plans VALUES ($1, $2->>'state', $3, now(), $2) ON CONFLICT (id) DO UPDATE
         SET state = excluded.state, busy = $3, changed_at = now(), doc = $2",
    )
    .bind(plan.summary.id)
    .bind(Json(&*plan))
    .bind(busy)
    .execute(database)
    .await
    .map(drop)
}

/// Saves what `edit` does, unless it fails. `None` if there is no such plan.
pub async fn update<E>(
    pool: &PgPool,
    id: Uuid,
    edit: impl FnOnce(&mut Plan) -> Result<(), E>,
) -> sqlx::Result<Option<Result<Plan, E>>> {
    let mut transaction = pool.begin().await?;
    let query = sqlx::query_scalar("SELECT doc FROM plans WHERE id = $1 FOR UPDATE").bind(id);
    let found: Option<Json<Plan>> = query.fetch_optional(&mut *transaction).await?;
    let Some(Json(mut plan)) = found else { return Ok(None) };
    if let Err(error) = edit(&mut plan) {
        return Ok(Some(Err(error)));
    }
    save(&mut *transaction, &mut plan).await?;
    transaction.commit().await?;
    Ok(Some(Ok(plan)))
}

pub async fn get(pool: &PgPool, id: Uuid) -> sqlx::Result<Option<Plan>> {
    let query = sqlx::query_scalar("SELECT doc FROM plans WHERE id = $1").bind(id);
    Ok(query.fetch_optional(pool).await?.map(|Json(plan)| plan))
}

/// Newest first.
pub async fn list(
    pool: &PgPool,
    before: Option<Uuid>,
    limit: u32,
) -> sqlx::Result<Vec<PlanSummary>> {
    let query = sqlx::query_scalar(
        "SELECT doc - 'moves' - 'blocked' FROM plans WHERE $1::uuid IS NULL OR id < $1
         ORDER BY id DESC LIMIT $2",
    );
    let found = query.bind(before).bind(i64::from(limit)).fetch_all(pool).await?;
    Ok(found.into_iter().map(|Json(summary)| summary).collect())
}

async fn matching(pool: &PgPool, condition: &'static str) -> sqlx::Result<Vec<Plan>> {
    let statement = format!("SELECT doc FROM plans WHERE {condition} ORDER BY id");
    let found = sqlx::query_scalar(&statement).fetch_all(pool).await?;
    Ok(found.into_iter().map(|Json(plan)| plan).collect())
}

pub async fn busy(pool: &PgPool) -> sqlx::Result<Vec<Plan>> {
    matching(pool, "busy").await
}

pub async fn run_this_hour(pool: &PgPool) -> sqlx::Result<Vec<Plan>> {
    matching(pool, "state <> 'proposed' AND changed_at > now() - interval '1 hour'").await
}

/// Those that failed within a day, with no plan run since.
pub async fn count_failed(pool: &PgPool) -> sqlx::Result<i64> {
    sqlx::query_scalar(
        "SELECT count(*) FROM plans WHERE state = 'failed' AND changed_at > now() - interval '1 day'
         AND NOT EXISTS (SELECT FROM plans AS later
                         WHERE later.state IN ('running', 'done') AND later.changed_at > plans.changed_at)",
    )
    .fetch_one(pool)
    .await
}

pub async fn prune(pool: &PgPool, retention_days: u16) -> sqlx::Result<()> {
    let days = retention_days.max(1);
    prune::delete(
        pool,
        "plans",
        &format!("NOT busy AND changed_at < now() - interval '{days} days'"),
    )
    .await
}
