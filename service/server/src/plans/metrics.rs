//! Gauges of plans, reserves and recoveries.

use berth_engine::fleet::Fleet;
use berth_engine::recovery;
use berth_engine::reserve::{self, ReserveState};

use super::{StepState, table};
use crate::app::App;
use crate::clock;

/// Each gauge's name, help and value. Those of plans are left out while the database is down.
pub async fn gauges(app: &App) -> Vec<(&'static str, &'static str, usize)> {
    let of_fleet = |fleet: &Fleet| {
        let verdicts = reserve::verdicts(fleet);
        let count = |state| verdicts.iter().filter(|verdict| verdict.state == state).count();
        let (spare, emergency) =
            (reserve::spare_hosts(fleet, &verdicts), fleet.policy().in_emergency(clock::now()));
        vec![
            ("reserves_lost", "Failure reserves that are not there", count(ReserveState::Lost)),
            ("reserves_scattered", "Reserves on hosts in use", count(ReserveState::Scattered)),
            ("hosts_spare", "Empty hosts in service that no reserve needs", spare),
            ("instances_stranded", "VMs on hosts that are down", recovery::stranded(fleet)),
            ("emergency", "Whether an emergency is declared", emergency.into()),
        ]
    };
    let mut gauges = app.store.apart(move |store| store.read(of_fleet)).await;
    if !app.store.is_up() {
        return gauges;
    }
    let pool = app.store.pool();
    if let Ok((busy, failed)) = tokio::try_join!(table::busy(pool), table::count_failed(pool)) {
        let running = busy.iter().flat_map(|plan| plan.in_state(StepState::Running));
        let oldest = running.filter_map(|(_, step)| step.started_at).min();
        let age = oldest.map_or(0, |since| (chrono::Utc::now() - since).num_seconds().max(0));
        let pending = busy.iter().filter(|plan| plan.is_running());
        let pending = pending.flat_map(|plan| plan.in_state(StepState::Pending)).count();
        gauges.extend([
            ("plans_failed", "Plans that stopped at a failure, with none run since", failed as _),
            ("plan_moves_pending", "Moves that the running plan has yet to start", pending),
            ("plan_move_age_seconds", "Age of the oldest move under way", age as _),
        ]);
    }
    gauges
}
