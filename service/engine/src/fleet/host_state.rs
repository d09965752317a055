//! One host with all that counts on it.

use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::tree::NodeIx;
use crate::capacity::{Capacity, Load, Room, Standing, Usage};
use crate::hold::{Hold, Operation, Slot};
use crate::host::{BuildFailures, Host};
use crate::ids::{DecisionId, HostId, InstanceId, Timestamp};
use crate::interference::Climate;
use crate::isolation::tenancy::Tenancy;
use crate::oversell::Outlook;
use crate::pinning::Agent;
use crate::size::Size;

#[derive(Clone, Debug)]
pub struct Resident {
    pub instance: InstanceId,
    pub size: Arc<Size>,
    pub since: Timestamp,
}

/// A host's load with its open holds counted in.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HeldLoads {
    /// If Nova takes every first choice.
    pub expected: Load,
    /// If every hold lands here.
    pub worst: Load,
}

#[derive(Clone, Debug)]
pub struct HostState {
    /// The host's, at hand.
    pub uuid: HostId,
    pub host: Arc<Host>,
    pub capacity: Capacity,
    pub failures: Option<BuildFailures>,
    pub agent: Option<Arc<Agent>>,
    pub(crate) climate: Option<Arc<Climate>>,
    pub(crate) residents: Vec<Resident>,
    pub(crate) holds: Vec<(Arc<Hold>, Slot)>,
    pub(crate) settled: Load,
    pub(super) held: Option<Box<HeldLoads>>,
    pub(crate) tenancy: Tenancy,
    /// Positions in the fleet's list of the racks and zones that it names.
    pub(crate) domains: SmallVec<[u32; 4]>,
    /// Its nodes in the search tree, from the widest.
    pub(crate) ancestors: SmallVec<[NodeIx; 4]>,
    /// From 0 for the fleet's oldest hypervisor to 1 for its newest.
    pub(crate) newness: f64,
    /// Under its expected load.
    pub(crate) standing: Standing,
    /// When its oldest VM came.
    pub(crate) oldest: Option<Timestamp>,
    /// Worked out when a decision first asks.
    pub(crate) lane: OnceLock<Option<u32>>,
}

impl HostState {
    pub(super) fn new(host: Arc<Host>, capacity: Capacity, tenancy: Tenancy) -> Self {
        Self {
            uuid: host.uuid,
            host,
            capacity,
            failures: None,
            agent: None,
            climate: None,
            residents: Vec::new(),
            holds: Vec::new(),
            settled: Load::default(),
            held: None,
            tenancy,
            domains: SmallVec::new(),
            ancestors: SmallVec::new(),
            newness: 0.0,
            standing: Standing::default(),
            oldest: None,
            lane: OnceLock::new(),
        }
    }

    pub fn climate(&self) -> Climate {
        self.climate.as_deref().copied().unwrap_or_default()
    }

    pub fn residents(&self) -> &[Resident] {
        &self.residents
    }

    pub fn holds(&self) -> impl ExactSizeIterator<Item = &Arc<Hold>> {
        self.holds.iter().map(|(hold, _)| hold)
    }

    /// The VMs that are here.
    pub fn settled(&self) -> &Load {
        &self.settled
    }

    /// With the holds that have it as a first choice.
    pub fn expected(&self) -> &Load {
        self.held.as_ref().map_or(&self.settled, |held| &held.expected)
    }

    /// With every hold.
    pub fn worst(&self) -> &Load {
        self.held.as_ref().map_or(&self.settled, |held| &held.worst)
    }

    pub fn usage(&self) -> Usage {
        self.capacity.usage(self.expected())
    }

    /// Whether both are idle, and neither the filter nor a score can tell them apart.
    pub(super) fn is_idle_twin_of(&self, other: &Self) -> bool {
        let idle = |it: &Self| it.residents.is_empty() && it.holds.is_empty();
        idle(self)
            && idle(other)
            && (&self.capacity, self.failures) == (&other.capacity, other.failures)
            && (&self.domains, &self.ancestors) == (&other.domains, &other.ancestors)
            && self.newness == other.newness
            && self.agent == other.agent
            && self.climate == other.climate
            && self.is_open() == other.is_open()
    }

    pub(super) fn room(&self) -> Room {
        self.capacity.room(&self.settled)
    }

    /// The VMs that are here, as `outlook` would price them.
    pub(crate) fn load_under(&self, outlook: &Outlook) -> Load {
        Load::of(self.residents.iter().map(|vm| (&*vm.size, vm.since)), outlook)
    }

    /// Sums the loads afresh, so that they cannot drift.
    pub(super) fn recount(&mut self) {
        self.settled = self.load_under(&self.capacity.outlook);
        self.lane.take();
        self.oldest = self.residents.iter().map(|resident| resident.since).min();
        self.held = (!self.holds.is_empty()).then(|| Box::new(self.loads_without(&[])));
        self.standing = self.capacity.standing(self.expected(), &Size::default(), 0);
    }

    pub(crate) fn loads_without(&self, left_out: &[DecisionId]) -> HeldLoads {
        let mut loads = HeldLoads { expected: self.settled.clone(), worst: self.settled.clone() };
        for (hold, slot) in self.holds.iter().filter(|(hold, _)| !left_out.contains(&hold.id)) {
            let arrived = self.arrivals_of(hold);
            let outlook = &self.capacity.outlook;
            loads.expected.add(&hold.size, slot.expected.saturating_sub(arrived), None, outlook);
            loads.worst.add(&hold.size, slot.most.saturating_sub(arrived), None, outlook);
        }
        loads
    }

    /// A VM that is seen here while its hold is open must not count twice. One that is being
    /// resized in place does, as in Placement.
    pub(crate) fn arrivals_of(&self, hold: &Hold) -> u32 {
        let is_here = |id: InstanceId| {
            let mut places = self.residents.iter().filter(|resident| resident.instance == id);
            match hold.operation {
                Operation::Move => places.any(|place| place.size.same_flavor(&hold.size)),
                // One that a move may have brought has not used the room that was kept for a boot.
                Operation::Boot => {
                    let moves_it =
                        |other: &Arc<Hold>| other.operation == Operation::Move && other.covers(id);
                    places.next().is_some() && !self.holds().any(moves_it)
                }
            }
        };
        hold.instances.iter().filter(|held| is_here(held.uuid)).count() as u32
    }
}
