//! The background work. Most of it runs on the leader alone.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::app::App;
use crate::follow::HoldWatch;
use crate::plans::{self, executor};
use crate::ratios::{self, RatioLoop};
use crate::store::leadership::Leadership;
use crate::store::prune;
use crate::{clock, history, prometheus, samples};

const SECOND: Duration = Duration::from_secs(1);
const HOLD_TICK: Duration = Duration::from_millis(100);
const PRUNE_INTERVAL: Duration = Duration::from_secs(60);

pub fn start(app: &Arc<App>) -> JoinSet<()> {
    let mut loops = JoinSet::new();
    loops.spawn(campaign(app.clone()));
    loops.spawn(every(app.clone(), "reload tokens", 2 * SECOND, |app| async move {
        Ok(app.tokens.reload().await?)
    }));
    if let Some(follower) = app.follower.clone() {
        loops.spawn(follower.first_look(app.settings.cloud.sync_interval_s.0));
    }
    loops
}

/// Dropping the set stops them, wherever they are. Each write is whole or absent.
fn lead(app: &Arc<App>) -> JoinSet<()> {
    let mut loops = JoinSet::new();
    loops.spawn(every(app.clone(), "prune", PRUNE_INTERVAL, |app| async move {
        Ok(prune::run(app.store.pool(), app.settings.decisions.retention_days).await?)
    }));
    loops.spawn(every(app.clone(), "report overdue holds", 60 * SECOND, |app| async move {
        app.store.read(|fleet| {
            for hold in app.overdue_holds(fleet).take(10) {
                tracing::warn!(
                    request = %hold.request,
                    "a hold is overdue; if Nova has abandoned it, DELETE /v1/decisions/{}/hold",
                    hold.id
                );
            }
        });
        Ok(())
    }));
    loops.spawn(every(app.clone(), "watch agents", 2 * SECOND, |app| async move {
        crate::agents::drop_silent(&app.store).await
    }));
    loops.spawn(every(app.clone(), "run plans", executor::TICK, |app| async move {
        executor::tick(&app).await
    }));
    loops.spawn(every(app.clone(), "prune plans", PRUNE_INTERVAL, |app| async move {
        Ok(plans::table::prune(app.store.pool(), app.settings.decisions.retention_days).await?)
    }));
    loops.spawn(every(app.clone(), "prune history", PRUNE_INTERVAL, |app| async move {
        Ok(history::prune(app.store.pool(), &app.settings.history).await?)
    }));
    let watch = Arc::new(history::watch::Watch::new(app.clone()));
    loops.spawn(every(watch, "record its watch", history::watch::TICK, |watch| async move {
        watch.tick().await
    }));
    let ratio_loop = Arc::new(RatioLoop::new(app.clone()));
    loops.spawn(every(ratio_loop, "plan ratios", ratios::TICK, |ratio_loop| async move {
        ratio_loop.tick().await
    }));
    loops.spawn(every(app.clone(), "roll up samples", PRUNE_INTERVAL, |app| async move {
        let now = clock::now();
        samples::upkeep::run(app.store.pool(), now, app.settings.ratios.oldest(now)).await
    }));
    if let Some(puller) = app.prometheus.clone() {
        let state = Arc::new((puller, app.clone()));
        loops.spawn(every(state, "pull from Prometheus", prometheus::TICK, |state| async move {
            state.0.tick(&state.1).await
        }));
    }
    if let Some(follower) = &app.follower {
        let cloud = &app.settings.cloud;
        let (interval, full_interval) = (cloud.sync_interval_s.0, cloud.full_sync_interval_s.0);
        loops.spawn(every(follower.clone(), "read changes", interval, |follower| async move {
            follower.read_changes().await
        }));
        let (retry, follower_) = (interval.min(2 * SECOND), follower.clone());
        loops.spawn(every(follower_, "read the whole cloud", retry, move |follower| async move {
            follower.read_everything_if_due(full_interval).await
        }));
        let watch = Arc::new(HoldWatch::new(follower.clone()));
        loops.spawn(every(
            watch,
            "end holds",
            HOLD_TICK,
            |watch| async move { watch.pass().await },
        ));
    }
    loops
}

async fn campaign(app: Arc<App>) {
    loop {
        if let Ok(leadership) = Leadership::win(app.store.pool()).await {
            tracing::info!("this replica now runs the background loops");
            app.leading.store(true, Ordering::Relaxed);
            let mut loops = lead(&app);
            leadership.lost().await;
            loops.shutdown().await;
            app.leading.store(false, Ordering::Relaxed);
            tracing::warn!("this replica no longer runs the background loops");
        }
        sleep(SECOND).await;
    }
}

/// Runs `work` for ever with `pause` in between. A failure is logged when it is new.
async fn every<S, F>(state: Arc<S>, name: &str, pause: Duration, work: impl Fn(Arc<S>) -> F)
where
    F: Future<Output = anyhow::Result<()>>,
{
    let mut last_error = None;
    loop {
        let outcome = std::panic::AssertUnwindSafe(work(state.clone())).catch_unwind().await;
        let error = match outcome {
            Ok(outcome) => outcome.err().map(|error| format!("{error:#}")),
            Err(_) => Some("it panicked".to_owned()),
        };
        match &error {
            Some(new) if error != last_error => tracing::warn!("cannot {name}: {new}"),
            None if last_error.is_some() => tracing::info!("able to {name} again"),
            _ => {}
        }
        last_error = error;
        sleep(pause).await;
    }
}
