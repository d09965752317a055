//! What agents count of their guests, as the interference model takes it.

use berth_engine::ids::{HostId, InstanceId};
use berth_engine::interference::{Expiring, Pressure, Reading};
use berth_engine::pinning::wire::Report;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::app::App;
use crate::{climate, clock};

/// A busy host's load never holds still, so its record is written no more often than this.
const SOONEST_AGAIN_S: i64 = 60;

type Latest = HashMap<InstanceId, Expiring<Reading>>;

/// Guests take turns at the hardware counters, so each one's last turn is remembered.
#[derive(Default)]
pub struct Turns(Mutex<HashMap<HostId, Latest>>);

/// It costs nothing unless the policy predicts.
pub async fn observe(app: &App, host: HostId, report: &Report) -> anyhow::Result<()> {
    if !app.store.read(|fleet| fleet.policy().interference.predict) {
        return Ok(());
    }
    let (now, before) =
        (clock::now(), app.counter_turns.0.lock().remove(&host).unwrap_or_default());
    let (mut latest, mut guests) = (Latest::default(), Vec::new());
    for (guest, reading) in report.guests.iter().filter_map(|it| Some((it, Reading::of(it)?))) {
        let fresh = reading.events[0].map(|_| Expiring::measured(reading, now));
        let turn = fresh.or(before.get(&guest.instance).copied());
        let counted = turn.and_then(|turn| turn.at(now)).unwrap_or(reading);
        guests.push((guest.instance, Reading { busy_cores: reading.busy_cores, ..counted }));
        latest.extend(turn.map(|turn| (guest.instance, turn)));
    }
    app.counter_turns.0.lock().insert(host, latest);
    let news = app.store.read(|fleet| {
        let state = fleet.host(host)?;
        let new = Pressure::of(fleet, state, &guests).map(|it| Expiring::measured(it, now));
        let is_due = match (state.climate().pressure, new) {
            (Some(old), Some(new)) => new.until.seconds_since(old.until) >= SOONEST_AGAIN_S,
            // Another replica may have seen turns that this one has not.
            (Some(old), None) => guests.is_empty() || old.at(now).is_none(),
            (None, _) => true,
        };
        is_due.then_some((host, new))
    });
    climate::publish(app, news.into_iter().collect(), |climate, new| climate.pressure = new).await
}
