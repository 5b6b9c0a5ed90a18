//! Bipartite matching with multiplicities.

use crate::allocator::budget::{Budget, Exhausted};

/// Up to `capacity` units may go from a source to a sink.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    pub source: usize,
    pub sink: usize,
    pub capacity: usize,
}

impl Edge {
    pub fn single(source: usize, sink: usize) -> Self {
        Self { source, sink, capacity: 1 }
    }
}

/// Sends as much of each source's `supply` as possible into the sinks' `room`. Returns what each
/// edge carries, unless that comes to less than `required`.
pub fn route(
    supply: &[usize],
    room: Vec<usize>,
    edges: &[Edge],
    required: usize,
    budget: &mut Budget,
) -> Result<Option<Vec<usize>>, Exhausted> {
    let mut network = Network {
        edges,
        leaving: vec![Vec::new(); supply.len()],
        used: vec![Vec::new(); room.len()],
        carried: vec![0; edges.len()],
        visited: vec![false; supply.len()],
        steps: edges.len() + room.len() + 8 * supply.len(),
        room,
    };
    edges.iter().enumerate().for_each(|(id, edge)| network.leaving[edge.source].push(id));
    let Some(mut spare) = supply.iter().sum::<usize>().checked_sub(required) else { return Ok(None) };
    for (source, &units) in supply.iter().enumerate() {
        for _ in 0..units {
            network.visited.fill(false);
            let is_sent = network.augment(source);
            budget.spend(std::mem::take(&mut network.steps))?;
            match (is_sent, spare) {
                (true, _) => {}
                (false, 0) => return Ok(None),
                (false, _) => spare -= 1,
            }
        }
    }
    Ok(Some(network.carried))
}

struct Network<'a> {
    edges: &'a [Edge],
    leaving: Vec<Vec<usize>>,
    /// For each sink, the edge of each unit in it.
    used: Vec<Vec<usize>>,
    room: Vec<usize>,
    carried: Vec<usize>,
    visited: Vec<bool>,
    steps: usize,
}

impl Network<'_> {
    /// Sends one more unit from `source`, moving those of other sources aside if need be.
    fn augment(&mut self, source: usize) -> bool {
        self.visited[source] = true;
        self.steps += 4 + self.leaving[source].len() / 2;
        let is_open = |this: &Self, edge: usize| this.carried[edge] < this.edges[edge].capacity;
        let is_direct = |&&edge: &&usize| is_open(self, edge) && self.room[self.edges[edge].sink] > 0;
        if let Some(&edge) = self.leaving[source].iter().find(is_direct) {
            self.room[self.edges[edge].sink] -= 1;
            self.used[self.edges[edge].sink].push(edge);
            self.carried[edge] += 1;
            return true;
        }
        for position in 0..self.leaving[source].len() {
            let edge = self.leaving[source][position];
            let sink = self.edges[edge].sink;
            for at in 0..if is_open(self, edge) { self.used[sink].len() } else { 0 } {
                let rival = self.used[sink][at];
                if !self.visited[self.edges[rival].source] && self.augment(self.edges[rival].source) {
                    self.carried[rival] -= 1;
                    self.carried[edge] += 1;
                    self.used[sink][at] = edge;
                    return true;
                }
            }
        }
        false
    }
}
