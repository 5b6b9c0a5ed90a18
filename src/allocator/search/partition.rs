//! Disjoint sets.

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
        let mut rooted: Vec<_> = members.map(|member| (self.root(member), member)).collect();
        rooted.sort_by_key(|(root, _)| *root);
        rooted
            .chunk_by(|a, b| a.0 == b.0)
            .map(|set| set.iter().map(|(_, member)| *member).collect())
            .collect()
    }
}
