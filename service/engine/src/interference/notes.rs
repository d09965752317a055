//! Says what a decision's interference and contention terms rest on.

use super::Guest;
use crate::decide::Request;
use crate::fleet::Fleet;
use crate::ids::HostId;
use crate::oversell::Signal;

/// What is known of the chosen host, and how many of the `others` were marked down. Empty where
/// nothing is contended and the policy does not predict.
pub fn notes(
    fleet: &Fleet,
    request: &Request,
    chosen: Option<HostId>,
    others: &[HostId],
) -> Vec<String> {
    let (guest, now) = (Guest::of(fleet, request), request.now);
    let Some(host) =
        chosen.and_then(|id| fleet.host(id)).filter(|_| guest.is_some() || fleet.has_climates())
    else {
        return Vec::new();
    };
    let (name, climate) = (&host.host.name, host.climate());
    let mut notes = Vec::new();
    if let Some(guest) = guest {
        let whose = guest
            .profile
            .as_ref()
            .map_or("a VM with no profile".into(), |name| format!("the profile `{name}`"));
        notes.push(match climate.pressure_at(now) {
            Some(pressure) => {
                let (suffered, caused) = guest.slowdowns(host, pressure, 0);
                let (suffered, caused) = (100.0 * suffered, 100.0 * caused);
                format!(
                    "By the counters of {name}, {whose} would be slowed by {suffered:.0}%, and \
                     would cost the others {caused:.0}% of its own CPU time."
                )
            }
            None => format!("{name} has no counters, so only its measured contention counted."),
        });
    }
    notes.extend(climate.contention_at(now).map(|contention| {
        let signal = match contention.signal {
            Signal::CpuWait => "run-queue wait",
            Signal::CpuPressure => "CPU pressure",
            _ => "memory pressure",
        };
        let slowdown = 100.0 * contention.slowdown;
        format!(
            "{name} is contended: its measured {signal} stands for a slowdown of {slowdown:.0}%."
        )
    }));
    let measured = |id: &&HostId| {
        fleet.host(**id).is_some_and(|host| host.climate().contention_at(now).is_some())
    };
    let contended = others.iter().filter(measured).count();
    notes.extend((contended > 0).then(|| {
        format!("Measured contention marked down {contended} of the hosts that were outranked.")
    }));
    notes
}
