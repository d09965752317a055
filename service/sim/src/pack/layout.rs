//! The simulated hardware. Hosts are numbered from 0, and a smaller fleet is the start of a larger.

use std::fmt;
use std::str::FromStr;

use berth_engine::capacity::{Capacity, Load, Usage};
use berth_engine::host::Host;
use berth_engine::ids::{HostId, Name};
use berth_engine::isolation::{HOST_LEVEL, Hierarchy};
use berth_engine::size::{Cores, Mib, Size};

use super::MOST_HOSTS;
use crate::padded;
use crate::trace::{MOST_RAM_MIB, MOST_VCPUS};

/// `32x128` is 32 cores and 128 GiB. In a mixed fleet, `32x128:3` is three such hosts a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostShape {
    pub cores: Cores,
    pub ram_mib: Mib,
    pub share: u32,
}

const MOST_SHARE: u32 = 1000;

impl HostShape {
    pub const fn new(cores: u32, ram_gib: u32) -> Self {
        Self { cores: Cores(cores), ram_mib: Mib(ram_gib * 1024), share: 1 }
    }

    fn physical(self) -> Usage {
        Usage { cores: self.cores.into(), ram_mib: self.ram_mib.into() }
    }
}

impl FromStr for HostShape {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (shape, share) = text.split_once(':').unwrap_or((text, "1"));
            let (cores, gib) = shape.split_once(['x', 'X', '×'])?;
            let whole =
                |text: &str, most| text.trim().parse().ok().filter(|n| (1..=most).contains(n));
            let mib = (gib.trim().parse::<f64>().ok()? * 1024.0).round();
            let mib = (1.0..=MOST_RAM_MIB.into()).contains(&mib).then_some(mib as u32)?;
            let (cores, share) = (whole(cores, MOST_VCPUS)?, whole(share, MOST_SHARE)?);
            Some(Self { cores: Cores(cores), ram_mib: Mib(mib), share })
        };
        parse().ok_or("write CORESxGIB, such as 32x128, or CORESxGIB:SHARE with a share up to 1000")
    }
}

impl fmt::Display for HostShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.cores.0, f64::from(self.ram_mib) / 1024.0)?;
        if self.share > 1 { write!(f, ":{}", self.share) } else { Ok(()) }
    }
}

/// `zone=5,rack=20` has five racks in a zone and twenty hosts in a rack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Racking(Vec<(Name, usize)>);

impl Racking {
    fn checked_hierarchy(&self) -> Result<Hierarchy, String> {
        let levels = self.0.iter().map(|(level, _)| level.clone());
        levels.chain(HOST_LEVEL.parse()).collect::<Vec<_>>().try_into()
    }

    pub(super) fn hierarchy(&self) -> Hierarchy {
        self.checked_hierarchy().expect("it was checked when it was parsed")
    }
}

impl FromStr for Racking {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let level = |part: &str| {
            let (level, width) = part.split_once('=')?;
            let width = width.trim().parse().ok().filter(|n| (1..=MOST_HOSTS).contains(n))?;
            Some((level.parse().ok()?, width))
        };
        let levels = text.split(',').map(level).collect::<Option<_>>();
        let racking = Self(levels.ok_or("write LEVEL=COUNT from the widest: zone=5,rack=20")?);
        racking.checked_hierarchy().map_err(|cause| format!("the hierarchy {cause}"))?;
        Ok(racking)
    }
}

#[derive(Clone, Debug)]
pub struct Layout {
    /// Hosts take these shapes in turn.
    round: Vec<HostShape>,
    shapes: Vec<HostShape>,
    pub(super) racking: Racking,
}

impl Layout {
    /// Shapes are interleaved, so that a fleet of any size has about the given shares.
    pub fn new(shapes: &[HostShape], racking: Racking) -> Self {
        assert!(!shapes.is_empty(), "a fleet needs a host shape");
        let turns = |shape: &HostShape| {
            let shape = *shape;
            (0..shape.share).map(move |n| ((f64::from(n) + 0.5) / f64::from(shape.share), shape))
        };
        let mut round: Vec<(f64, HostShape)> = shapes.iter().flat_map(turns).collect();
        round.sort_by(|a, b| a.0.total_cmp(&b.0));
        let round = round.into_iter().map(|(_, shape)| shape).collect();
        Self { round, shapes: shapes.to_vec(), racking }
    }

    pub fn shapes(&self) -> &[HostShape] {
        &self.shapes
    }

    /// Whether all hosts are alike, and in no rack.
    pub(super) fn is_uniform(&self) -> bool {
        self.shapes.len() == 1 && self.racking.0.is_empty()
    }

    pub(crate) fn host(&self, number: usize) -> Host {
        let HostShape { cores, ram_mib, .. } = self.round[number % self.round.len()];
        let mut host = Host::new(HostId::numbered(number as u64), padded(number), cores, ram_mib);
        let mut domain = number;
        for (level, width) in self.racking.0.iter().rev() {
            domain /= width;
            host.domains.insert(level.clone(), [padded(domain)].into());
        }
        host
    }

    pub(crate) fn fits_an_empty_host(&self, size: &Size) -> bool {
        self.shapes.iter().any(|shape| {
            let host = Host { cores: shape.cores, ram_mib: shape.ram_mib, ..self.host(0) };
            let capacity = Capacity::new(&host, Default::default(), Default::default());
            capacity.lacks(&Load::default(), size, 1).is_none()
        })
    }

    /// The fewest hosts whose cores and RAM add up to `wanted`.
    pub(super) fn hosts_for(&self, wanted: Usage) -> usize {
        // Thirds of a core do not add up exactly.
        let cores = wanted.cores - 1e-6;
        let mut round = Usage::default();
        self.round.iter().for_each(|shape| round += shape.physical());
        let rounds = (cores / round.cores).max(wanted.ram_mib / round.ram_mib).floor().max(0.0);
        let mut have = Usage { cores: round.cores * rounds, ram_mib: round.ram_mib * rounds };
        let more = self.round.iter().take_while(|shape| {
            let short = have.cores < cores || have.ram_mib < wanted.ram_mib;
            have += shape.physical();
            short
        });
        rounds as usize * self.round.len() + more.count()
    }
}
