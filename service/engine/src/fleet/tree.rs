//! The hierarchy as a tree to search, with each branch's usage and largest free block.
//!
//! Hosts are stored in tree order, so a node's hosts are one range. A host that names two racks
//! hangs under the first: the tree only orders a search, and isolation never consults it.

use std::ops::Range;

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
    pub room: Room,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tree {
    nodes: Vec<Node>,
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
        let mut tree = Self::default();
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

    /// Sums again the branches that hold any of `changed`, which is sorted.
    pub fn refresh(&mut self, ix: NodeIx, hosts: &[HostState], mut changed: &[usize]) {
        let (mut physical, mut usage, mut room) = <(Usage, Usage, Room)>::default();
        let mut add = |more_physical, more_usage, more_room| {
            physical += more_physical;
            usage += more_usage;
            room = room.widest(more_room);
        };
        for at in 0..self[ix].children.len() {
            let child = self[ix].children[at];
            let (inside, rest) =
                changed.split_at(changed.partition_point(|host| *host < self[child].hosts.end));
            if !inside.is_empty() {
                self.refresh(child, hosts, inside);
            }
            changed = rest;
            add(self[child].physical, self[child].usage, self[child].room);
        }
        if self[ix].children.is_empty() {
            for host in &hosts[self[ix].hosts.clone()] {
                add(host.capacity.physical, host.usage(), host.room());
            }
        }
        let node = &mut self.nodes[ix.0 as usize];
        (node.physical, node.usage, node.room) = (physical, usage, room);
        node.fill = usage.share_of(physical).mean();
    }
}
