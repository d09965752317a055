//! How far apart two CPUs are (thesis, Algorithm 3).

use super::{CpuSet, Machine};
use crate::Invalid;

const STEP: u32 = 10;
/// ACPI's distance from a NUMA node to itself, and Linux's default for any other.
const LOCAL: u32 = 10;
const REMOTE: u32 = 20;

/// The CPUs that share each cache: L1 data, L1 instruction, L2 and L3. A level may be empty.
pub type Caches = [Vec<CpuSet>; 4];

/// Where one CPU is, as positions in the lists of units and caches.
#[derive(Clone, Copy, Debug, Default)]
struct Seat {
    core: usize,
    node: usize,
    socket: usize,
    caches: [Option<usize>; 4],
}

#[derive(Clone, Debug)]
pub struct Topology {
    machine: Machine,
    seats: Vec<Seat>,
    numa_distances: Vec<Vec<u32>>,
}

impl Topology {
    /// `numa_distances` follows the order of the machine's nodes, and may be empty.
    pub fn new(
        machine: Machine,
        caches: &Caches,
        numa_distances: Vec<Vec<u32>>,
    ) -> Result<Self, Invalid> {
        machine.validate()?;
        let seat = |cpu| {
            let among = |sets: &Vec<CpuSet>| sets.iter().position(|set| set.contains(cpu));
            let [core, node, socket] =
                [&machine.cores, &machine.nodes, &machine.sockets].map(|of| among(of).unwrap_or(0));
            Seat { core, node, socket, caches: caches.each_ref().map(among) }
        };
        let seats = (0..=machine.cpus().iter().last().unwrap_or(0)).map(seat).collect();
        Ok(Self { machine, seats, numa_distances })
    }

    pub fn narrowed_to(mut self, shared: CpuSet) -> Self {
        self.machine.shared = self.machine.shared & shared;
        self
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// One step for each cache up to the first that is shared, then one for the core and one for
    /// the socket, as in the table that SlackVM publishes for its EPYC. The NUMA distance is added
    /// beyond the socket, and its excess between two nodes of one socket.
    pub fn distance(&self, a: usize, b: usize) -> u32 {
        if a == b {
            return 0;
        }
        let (a, b) = (self.seats[a], self.seats[b]);
        if a.core == b.core {
            return STEP;
        }
        let listed = self.numa_distances.get(a.node).and_then(|row| row.get(b.node)).copied();
        let numa = listed.unwrap_or(if a.node == b.node { LOCAL } else { REMOTE });
        let shared = a.caches.iter().zip(b.caches).position(|(a, b)| a.is_some() && *a == b);
        let steps = shared.map_or(6, |level| level as u32 + 1);
        let beyond = if a.socket == b.socket { numa.saturating_sub(LOCAL) } else { numa };
        (steps * STEP).saturating_add(beyond)
    }

    /// From `cpu` to the nearest of `set`, and to all of them together.
    pub(super) fn reach(&self, cpu: usize, set: CpuSet) -> (u32, u64) {
        let distances = set.iter().map(|other| self.distance(cpu, other));
        distances.fold((u32::MAX, 0), |(least, sum), it| (least.min(it), sum + u64::from(it)))
    }

    /// The threads of its core that pools may use, itself included.
    pub(super) fn siblings(&self, cpu: usize) -> CpuSet {
        self.machine.cores[self.seats[cpu].core] & self.machine.shared
    }
}
