//! How many more VMs of one kind fit.

use super::Request;
use super::round::Round;
use crate::capacity::how_many;
use crate::fleet::Fleet;

const MOST_ON_A_HOST: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RoomLeft {
    pub all: u64,
    /// Those that take no host past its forecast.
    pub within_forecast: u64,
}

/// A project's VMs never clash with each other, so each lawful host can be counted by itself.
pub fn room(fleet: &Fleet, request: &Request) -> RoomLeft {
    let round = Round::new(fleet, request, None);
    let verdicts = round.verdicts();
    let offered = round.offered.clone().unwrap_or_else(|| (0..fleet.hosts().len()).collect());
    let (mut left, mut caps) = (RoomLeft::default(), round.caps.clone());
    for at in
        offered.into_iter().filter(|at| round.rejection(*at, &verdicts).is_none() && caps.take(*at))
    {
        let (host, all) = (round.host(at), round.room_for(at, MOST_ON_A_HOST));
        let usage = |count| host.capacity.usage_with(host.worst(), &request.size, count);
        let within =
            how_many(all, |count| !usage(count).share_of(host.capacity.physical).is_over());
        left.all += u64::from(all);
        left.within_forecast += u64::from(within);
    }
    left
}
