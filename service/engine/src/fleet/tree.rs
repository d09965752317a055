//! The hierarchy as a tree to search, with each branch's usage and largest free block.
//!
//! Hosts are stored in tree order, so a node's hosts are one range. A host that names two racks
//! hangs under the first: the tree only orders a search, and isolation never consults it.

use std::ops::Range;

use smallvec::SmallVec;

use super::HostState;
use crate::capacity::{Room, Usage};
use crate::ids::Name;

/// Wider nodes are split into unnamed ones, so that pruning works in a cloud with no racks.
const WIDEST_NODE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeIx(pub u32);

#[derive(Clone, Debug, Default)]
pub(crate) struct Node {
    /// How many levels of the hierarchy lie at or above it. `None` for an unnamed node.
    pub levels: Option<usize>,
    pub hosts: Range<usize>,
    pub children: Vec<NodeIx>,
    pub physical: Usage,
    pub usage: Usage,
    /// `usage` as a share of `physical`.
    pub fill: f64,
    /// The largest free block, with twins and without.
    rooms: [Room; 2],
}

impl Node {
    pub fn room(&self, skip_twins: bool) -> Room {
        self.rooms[usize::from(skip_twins)]
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tree {
    nodes: Vec<Node>,
    /// Each host's room, side by side so that a search passes full hosts quickly. In the second
    /// list, an idle host has none if the one before it is its twin, which would win the tie.
    rooms: [Vec<Room>; 2],
    /// Each host's hardware, and its usage.
    usages: Vec<(Usage, Usage)>,
}

impl std::ops::Index<NodeIx> for Tree {
    type Output = Node;

    fn index(&self, ix: NodeIx) -> &Node {
        &self.nodes[ix.0 as usize]
    }
}

impl Tree {
    pub const ROOT: NodeIx = NodeIx(0);

    /// `hosts` must be sorted by their first domain at each of `levels`.
    pub fn build(hosts: &mut [HostState], levels: &[Name]) -> Self {
        let rooms = vec![Room::default(); hosts.len()];
        let usages = vec![Default::default(); hosts.len()];
        let mut tree = Self { nodes: Vec::new(), rooms: [rooms.clone(), rooms], usages };
        tree.grow(hosts, 0..hosts.len(), levels, Some(0));
        tree
    }

    fn grow(
        &mut self,
        hosts: &mut [HostState],
        range: Range<usize>,
        below: &[Name],
        levels: Option<usize>,
    ) -> NodeIx {
        let ix = NodeIx(self.nodes.len() as u32);
        self.nodes.push(Node { levels, hosts: range.clone(), ..Node::default() });
        if levels.is_some_and(|levels| levels > 0) {
            hosts[range.clone()].iter_mut().for_each(|host| host.ancestors.push(ix));
        }
        let mine = &hosts[range.clone()];
        let widths: Vec<usize> = match below.first() {
            Some(level) => mine
                .chunk_by(|a, b| a.host.domains_at(level).next() == b.host.domains_at(level).next())
                .map(<[_]>::len)
                .collect(),
            None if mine.len() > WIDEST_NODE => {
                let width = mine.len().div_ceil(WIDEST_NODE).max(WIDEST_NODE);
                mine.chunks(width).map(<[_]>::len).collect()
            }
            None => Vec::new(),
        };
        let child_levels = levels.filter(|_| !below.is_empty()).map(|levels| levels + 1);
        let mut start = range.start;
        for width in widths {
            let rest = below.get(1..).unwrap_or_default();
            let child = self.grow(hosts, start..start + width, rest, child_levels);
            self.nodes[ix.0 as usize].children.push(child);
            start += width;
        }
        ix
    }

    pub fn rooms(&self, skip_twins: bool) -> &[Room] {
        &self.rooms[usize::from(skip_twins)]
    }

    /// Catches up with the hosts in `changed`, which is sorted.
    pub fn refresh(&mut self, hosts: &[HostState], changed: &[usize]) {
        for &at in changed {
            self.rooms[0][at] = hosts[at].room();
            self.usages[at] = (hosts[at].capacity.physical, hosts[at].usage());
        }
        // A host that fills or empties may lose or gain a twin after it.
        let mut touched: SmallVec<[usize; 2]> = SmallVec::new();
        for at in changed.iter().flat_map(|at| *at..(at + 2).min(hosts.len())) {
            if touched.last() < Some(&at) {
                let twin = at > 0 && hosts[at].is_idle_twin_of(&hosts[at - 1]);
                self.rooms[1][at] = if twin { Room::default() } else { self.rooms[0][at] };
                touched.push(at);
            }
        }
        self.sum(Self::ROOT, &touched);
    }

    /// Sums again the branches that hold any of `changed`.
    fn sum(&mut self, ix: NodeIx, mut changed: &[usize]) {
        let (mut physical, mut usage, mut rooms) = <(Usage, Usage, [Room; 2])>::default();
        let mut add = |(more_physical, more_usage), more: [Room; 2]| {
            physical += more_physical;
            usage += more_usage;
            rooms = [rooms[0].widest(more[0]), rooms[1].widest(more[1])];
        };
        for at in 0..self[ix].children.len() {
            let child = self[ix].children[at];
            let end = self[child].hosts.end;
            if changed.first().is_some_and(|first| *first < end) {
                let (inside, rest) = changed.split_at(changed.partition_point(|at| *at < end));
                self.sum(child, inside);
                changed = rest;
            }
            add((self[child].physical, self[child].usage), self[child].rooms);
        }
        if self[ix].children.is_empty() {
            for at in self[ix].hosts.clone() {
                add(self.usages[at], [self.rooms[0][at], self.rooms[1][at]]);
            }
        }
        let node = &mut self.nodes[ix.0 as usize];
        (node.physical, node.usage, node.rooms) = (physical, usage, rooms);
        node.fill = usage.share_of(physical).mean();
    }
}
