//! A short record of what changed, for readers that keep views of many nodes.

use imbl::Vector;

use super::{Ledger, Nodes, usage::pools_of};
use crate::model::{Allocation, NodeName, PoolId};

/// A reader that falls further behind takes every view afresh.
const LENGTH: usize = 2048;

/// A position in the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(u64);

/// What one change has touched.
#[derive(Clone, Debug)]
pub(super) enum Entry {
    Everything,
    Node(NodeName),
    Usage(PoolId),
    /// A change that can decide where a pod fits, but is on no node: a claim, a template or an unbound pod.
    NoNode,
}

/// The latest changes, and how many there have been in all.
#[derive(Clone, Debug, Default)]
pub(super) struct Journal {
    recent: Vector<Entry>,
    written: u64,
}

impl Journal {
    /// Appends a change, and drops the oldest if the journal is full.
    pub fn note(&mut self, entry: Entry) {
        if self.recent.len() == LENGTH {
            self.recent.pop_front();
        }
        self.recent.push_back(entry);
        self.written += 1;
    }

    /// Appends a change for each pool that the allocation uses.
    pub fn note_usage(&mut self, allocation: &Allocation) {
        pools_of(allocation).into_iter().for_each(|pool| self.note(Entry::Usage(pool)));
    }
}

impl Ledger {
    /// The end of the journal. It moves whenever something changes that decides whether a pod fits.
    pub fn cursor(&self) -> Cursor {
        Cursor(self.accounts.journal.written)
    }

    /// The nodes whose devices, pods or topology may have changed since `cursor`.
    pub fn changed_since(&self, cursor: Cursor) -> Nodes {
        let Journal { recent, written } = &self.accounts.journal;
        let missed = written.wrapping_sub(cursor.0);
        let mut nodes = Nodes { all: missed > recent.len() as u64, ..Nodes::default() };
        for entry in recent.iter().rev().take(missed as usize) {
            match entry {
                _ if nodes.all => break,
                Entry::Everything => nodes.all = true,
                Entry::Node(node) => nodes.named.extend([node.clone()]),
                Entry::Usage(id) => nodes.merge(self.nodes_reached_by(id)),
                Entry::NoNode => {}
            }
        }
        nodes
    }
}
