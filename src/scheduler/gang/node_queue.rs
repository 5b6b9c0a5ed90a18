//! The nodes that are left for one kind of pod in a greedy pass, the best first.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::search::NodeId;
use crate::scheduler::{EQUAL_RANKS, Liking};

/// After so many nodes have been compared by a kind's preferences, its further pods go by rank alone.
const MAX_COMPARED: usize = 1 << 20;

/// A node with its rank. Among equals, the first by name is the greatest.
type Entry = (i64, Reverse<NodeId>);

pub(super) struct NodeQueue {
    order: BinaryHeap<Entry>,
    /// Those that the cluster-wide filters have refused.
    set_aside: Vec<Entry>,
    compared: usize,
}

impl NodeQueue {
    /// Of these nodes, each with its rank.
    pub fn new(nodes: impl Iterator<Item = (i64, NodeId)>) -> Self {
        let order = nodes.map(|(rank, node)| (rank, Reverse(node))).collect();
        Self { order, set_aside: Vec::new(), compared: 0 }
    }

    pub fn push(&mut self, rank: i64, node: NodeId) {
        self.order.push((rank, Reverse(node)));
    }

    /// Takes out the best node that passes. Among those that pack equally well, that is the one which the pod likes most.
    pub fn pop(
        &mut self,
        passes: impl Fn(NodeId) -> bool,
        liking: Option<impl Fn(NodeId) -> Liking>,
    ) -> Option<NodeId> {
        let best @ (rank, Reverse(node)) = self.pop_passing(&passes, i64::MIN)?;
        let Some(liking) = liking.filter(|_| self.compared < MAX_COMPARED) else { return Some(node) };
        let mut equals = vec![best];
        equals.extend(std::iter::from_fn(|| self.pop_passing(&passes, rank - EQUAL_RANKS)));
        self.compared += equals.len();
        let (_, Reverse(chosen)) = *equals.iter().max_by_key(|entry| (liking(entry.1.0), **entry))?;
        self.order.extend(equals.into_iter().filter(|(_, Reverse(node))| *node != chosen));
        Some(chosen)
    }

    fn pop_passing(&mut self, passes: impl Fn(NodeId) -> bool, least: i64) -> Option<Entry> {
        while self.order.peek().is_some_and(|(rank, _)| *rank >= least) {
            let entry @ (_, Reverse(node)) = self.order.pop()?;
            if passes(node) {
                return Some(entry);
            }
            self.set_aside.push(entry);
        }
        None
    }

    /// Offers the refused nodes again, and says how many those are.
    pub fn take_back(&mut self) -> usize {
        let count = self.set_aside.len();
        self.order.extend(self.set_aside.drain(..));
        count
    }
}
