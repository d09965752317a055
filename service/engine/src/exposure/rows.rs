//! Distinct rows of numbers, and a trie over them. The paper compares every pair of hosts, and the
//! trie lets a search pass over all the rows that begin alike at once.

use std::ops::Range;

#[derive(Clone, Debug)]
pub(super) struct Rows(pub Vec<(Box<[u32]>, u64)>);

impl Rows {
    /// Sorts the rows, and adds up the hosts of those that are equal.
    pub fn new(mut rows: Vec<(Box<[u32]>, u64)>) -> Self {
        rows.sort_unstable();
        rows.dedup_by(|next, kept| {
            let same = next.0 == kept.0;
            kept.1 += if same { next.1 } else { 0 };
            same
        });
        Self(rows)
    }

    pub fn only(&self, columns: &[usize]) -> Self {
        let kept = |row: &[u32]| columns.iter().map(|column| row[*column]).collect();
        Self::new(self.0.iter().map(|(row, hosts)| (kept(row), *hosts)).collect())
    }

    pub fn hosts(&self) -> u64 {
        self.0.iter().map(|(_, hosts)| hosts).sum()
    }

    /// One level for each column. A node of the last is the row at the same position.
    pub fn trie(&self) -> Vec<Vec<Node>> {
        let width = self.0.first().map_or(0, |(row, _)| row.len());
        let mut levels: Vec<Vec<Node>> = vec![Vec::new(); width];
        let mut previous: &[u32] = &[];
        for (row, hosts) in &self.0 {
            let shared = row.iter().zip(previous).take_while(|(a, b)| a == b).count();
            for level in 0..width {
                let below = levels.get(level + 1).map_or(0, Vec::len) as u32;
                if level >= shared {
                    levels[level].push(Node {
                        cell: row[level],
                        hosts: 0,
                        first: below,
                        end: below,
                    });
                }
                let node = levels[level].last_mut().expect("the row has a node at each level");
                node.hosts += hosts;
                node.end += u32::from(level + 1 >= shared);
            }
            previous = row;
        }
        levels
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    pub cell: u32,
    pub hosts: u64,
    first: u32,
    end: u32,
}

impl Node {
    /// Its children in the next level, in order of their cells.
    pub fn children(self) -> Range<usize> {
        self.first as usize..self.end as usize
    }
}
