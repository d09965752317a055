//! Hosts against labels, with each value numbered (the paper's Algorithm 1).

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use rand::Rng;

use super::labels::{ABSENT, LabelIndex};
use super::rows::Rows;
use crate::Invalid;
use crate::host::Host;
use crate::ids::Name;

#[derive(Clone, Debug)]
pub(super) struct Column {
    pub label: Name,
    /// How many different values it has.
    pub values: u32,
    /// Each host's value, from 1. 0 is a missing one.
    cells: Vec<u32>,
}

impl Column {
    pub fn labelled(&self) -> usize {
        self.cells.iter().filter(|cell| **cell > 0).count()
    }
}

#[derive(Clone, Debug, Default)]
pub struct LabelTable {
    /// From the fewest values, which keeps searches narrow at the top.
    pub(super) columns: Vec<Column>,
    pub(super) hosts: usize,
}

impl LabelTable {
    pub const MOST_LABELS: usize = 512;

    pub fn new(hosts: usize) -> Self {
        Self { columns: Vec::new(), hosts }
    }

    /// Adds a label, with a value or none for each host. Values are numbered in order of size if
    /// all are numbers, and else of their text.
    pub fn add<'a>(
        &mut self,
        label: Name,
        values: impl Iterator<Item = Option<&'a str>>,
    ) -> Result<(), Invalid> {
        let values: Vec<Option<&str>> = values.collect();
        assert_eq!(values.len(), self.hosts, "a label needs one value for each host");
        let mut numbers: HashMap<&str, u32> = values.iter().flatten().map(|v| (*v, 0)).collect();
        if numbers.is_empty() {
            return Ok(());
        }
        let many = format_args!("at most {} can be measured", Self::MOST_LABELS);
        Invalid::unless(self.columns.len() < Self::MOST_LABELS, "labels", many)?;
        let size = |value: &str| value.parse::<f64>().ok().filter(|size| size.is_finite());
        let numeric = numbers.keys().all(|value| size(value).is_some());
        let sized = |value| (size(value).filter(|_| numeric).unwrap_or(0.0), value);
        let mut sorted: Vec<(f64, &str)> = numbers.keys().copied().map(sized).collect();
        sorted.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(b.1)));
        // `2` and `2.0` are one value.
        let mut count = 0;
        for same in sorted.chunk_by(|a, b| numeric && a.0 == b.0) {
            count += 1;
            numbers.extend(same.iter().map(|(_, value)| (*value, count)));
        }
        let cells = values.iter().map(|value| value.map_or(0, |value| numbers[value])).collect();
        let at = self.columns.partition_point(|old| (old.values, &old.label) < (count, &label));
        self.columns.insert(at, Column { label, values: count, cells });
        Ok(())
    }

    /// The enabled hosts, and the labels that tenants can tell them apart by.
    pub fn of(hosts: &[Arc<Host>]) -> Result<Self, Invalid> {
        let hosts: Vec<&Host> =
            hosts.iter().map(|host| &**host).filter(|host| host.is_enabled()).collect();
        let (mut table, index) = (Self::new(hosts.len()), LabelIndex::new(hosts.iter().copied()));
        for (label, values) in index.selectable() {
            if values.values().all(|have| have.len() == hosts.len()) {
                continue;
            }
            // Lacking a trait is a fact. Taken for a missing value, it would be filled in with the
            // only value there is, and the label would count for nothing.
            let mut cells = vec![(values.len() == 1).then_some(ABSENT); hosts.len()];
            let mut several: BTreeMap<usize, String> = BTreeMap::new();
            for (value, have) in values {
                for at in have.iter().map(|at| *at as usize) {
                    if let Some(first) =
                        cells[at].replace(value.as_str()).filter(|_| values.len() > 1)
                    {
                        *several.entry(at).or_insert_with(|| first.into()) += &format!(",{value}");
                    }
                }
            }
            several.iter().for_each(|(at, joined)| cells[*at] = Some(joined));
            table.add(label.clone(), cells.into_iter())?;
        }
        Ok(table)
    }

    pub fn labels(&self) -> impl Iterator<Item = &Name> {
        self.columns.iter().map(|column| &column.label)
    }

    /// The cloud as the paper takes it to look under R-HLD, with each value missing by chance.
    pub fn hiding(mut self, chance: f64, random: &mut impl Rng) -> Self {
        for column in &mut self.columns {
            column
                .cells
                .iter_mut()
                .filter(|_| random.random_bool(chance))
                .for_each(|cell| *cell = 0);
        }
        self.columns.retain(|column| column.labelled() > 0);
        self
    }

    pub(super) fn rows(&self) -> Rows {
        let row = |host: usize| (self.columns.iter().map(|column| column.cells[host]).collect(), 1);
        Rows::new((0..self.hosts).map(row).collect())
    }
}
