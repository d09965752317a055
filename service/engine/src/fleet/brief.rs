//! The little that a scan of the whole fleet reads of each host. A [`HostState`] is ten times the
//! size, and fetching 40,000 of them from memory would take most of a decision's time.

use smallvec::SmallVec;

use super::HostState;
use crate::ids::Name;
use crate::reserve::Hardware;

#[derive(Clone, Debug, Default)]
pub(crate) struct Brief {
    pub is_in_service: bool,
    pub is_down: bool,
    /// Of holds too.
    pub is_empty: bool,
    pub has_residents: bool,
    pub zone: Option<Name>,
    pub domains: SmallVec<[u32; 4]>,
    /// What it would take to replace.
    pub stake: Hardware,
}

impl Brief {
    pub fn of(host: &HostState) -> Self {
        Self {
            is_in_service: host.host.is_in_service(),
            is_down: host.host.is_down,
            is_empty: host.tenancy.is_empty(),
            has_residents: !host.residents.is_empty(),
            zone: host.host.zone().cloned(),
            domains: host.domains.clone(),
            stake: Hardware::lost_with(host),
        }
    }

    pub fn is_spare(&self) -> bool {
        self.is_empty && self.is_in_service
    }
}
