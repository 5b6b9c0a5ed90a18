//! Disjoint sets.

use crate::model::grouped;

pub struct Partition(Vec<usize>);

impl Partition {
    pub fn new(len: usize) -> Self {
        Self((0..len).collect())
    }

    fn root(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    pub fn join(&mut self, a: usize, b: usize) {
        let a = self.root(a);
        let b = self.root(b);
        self.0[a.max(b)] = a.min(b);
    }

    /// These members by set. Each set keeps their order.
    pub fn sets(mut self, members: impl Iterator<Item = usize>) -> Vec<Vec<usize>> {
        grouped(members.map(|member| (self.root(member), member))).into_values().collect()
    }
}
