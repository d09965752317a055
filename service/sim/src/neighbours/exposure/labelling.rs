//! Hosts with random labels, as in the paper's section VI-B.

use berth_engine::Invalid;
use berth_engine::exposure::{LabelTable, Preferences};
use berth_engine::ids::Name;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::neighbours::name;

/// How many values each label has. The paper's have 2 to 7, and it does not say which.
const VALUES: [u8; 7] = [4, 4, 3, 3, 5, 2, 4];

pub(super) struct Labelling {
    pub hosts: usize,
    labels: Vec<Name>,
    values: Vec<Name>,
    /// Each host's value of each label, and 0 for a label that is not shown.
    cells: Vec<[u8; VALUES.len()]>,
}

impl Labelling {
    /// Fewer `labels` leave the others as they were.
    pub fn new(hosts: usize, labels: usize, seed: u64) -> Self {
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let host = |_| {
            let mut cells = VALUES.map(|values| random.random_range(1..=values));
            cells[labels..].fill(0);
            cells
        };
        Self {
            hosts,
            labels: (0..labels).map(|at| name(format_args!("label-{at}"))).collect(),
            values: (0..=7).map(name).collect(),
            cells: (0..hosts).map(host).collect(),
        }
    }

    pub fn labels(&self) -> usize {
        self.labels.len()
    }

    /// The host's labels, which are also the preferences that ask for a host like it.
    pub fn of(&self, host: usize) -> Preferences {
        let value = |cell: u8| [self.values[usize::from(cell)].clone()].into();
        self.labels.iter().cloned().zip(self.cells[host].map(value)).collect()
    }

    pub fn are_alike(&self, a: usize, b: usize) -> bool {
        self.cells[a] == self.cells[b]
    }

    pub fn in_common(&self, a: usize, b: usize) -> usize {
        (0..self.labels()).filter(|label| self.cells[a][*label] == self.cells[b][*label]).count()
    }

    pub fn table(&self) -> Result<LabelTable, Invalid> {
        let mut table = LabelTable::new(self.hosts);
        for (at, label) in self.labels.iter().enumerate() {
            let value =
                |cells: &[u8; VALUES.len()]| Some(self.values[usize::from(cells[at])].as_str());
            table.add(label.clone(), self.cells.iter().map(value))?;
        }
        Ok(table)
    }
}
