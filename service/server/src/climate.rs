//! Keeps the fleet told of each host's contention, from samples, and of its counters, from agents.

use std::sync::Arc;

use anyhow::Result;
use berth_engine::fleet::{Change, Fleet};
use berth_engine::ids::HostId;
use berth_engine::interference::{Climate, Smoothed};

use crate::app::App;
use crate::clock;

/// Stores one part of each host's climate, where it has changed by enough. A calm fleet costs no write.
pub async fn publish<T: Copy + Send + 'static>(
    app: &App,
    mut news: Vec<(HostId, T)>,
    set: fn(&mut Climate, T),
) -> Result<()> {
    let change = move |fleet: &Fleet, &(id, part): &(HostId, T)| {
        let stored = fleet.host(id)?.climate();
        let mut climate = stored;
        set(&mut climate, part);
        let record = || (climate != Climate::default()).then(|| Arc::new(climate));
        climate.supersedes(&stored).then(|| Change::Climate(id, record()))
    };
    app.store.read(|fleet| news.retain(|new| change(fleet, new).is_some()));
    if !news.is_empty() {
        let write = app.store.write(move |txn| {
            let changes: Vec<_> = news.iter().filter_map(|new| change(txn.fleet(), new)).collect();
            txn.apply(changes);
        });
        write.await?;
    }
    Ok(())
}

pub async fn publish_contention(app: &App, hosts: Vec<(HostId, Smoothed)>) -> Result<()> {
    let tolerance = app.store.read(|fleet| fleet.policy().interference.tolerance);
    let now = clock::now();
    let fresh = |known: Smoothed| known.worth_recording(tolerance).filter(|it| it.until > now);
    let news = hosts
        .into_iter()
        .filter(|(_, it)| it.is_known())
        .map(|(id, known)| (id, fresh(known)))
        .collect();
    publish(app, news, |climate, contention| climate.contention = contention).await
}
