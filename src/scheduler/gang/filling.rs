//! Goes through the loads that one node can take, those with the most of the bulkiest kinds first.

use super::{
    counters::Units,
    kinds::KindId,
    search::{GangSearch, NodeId},
    sums::{Dimension, Measure},
};
use crate::allocator::Exhausted;

/// One kind that may go on the node.
pub(super) struct Item {
    pub kind: KindId,
    /// With fewer, the later nodes could not take the rest.
    pub least: u32,
    pub most: u32,
}

/// Goes through the ways to fill one node with pods of the group.
pub(super) struct Filling {
    node: NodeId,
    items: Vec<Item>,
    counts: Vec<u32>,
    /// By dimension: what the node has, what it must take so that the later nodes suffice, and what is taken.
    limit: Vec<Units>,
    required: Vec<Units>,
    taken: Vec<Units>,
    /// For each item and dimension, the most that it and the later items can add.
    tail: Vec<Units>,
    /// Leaves out the loads to which another pod could be added.
    only_maximal: bool,
    /// The node's shared capacity must be all but used up. Sums then rule out more loads than the allocator
    /// does, and far more cheaply, so it is asked only about finished ones.
    asks_late: bool,
    has_started: bool,
}

impl Filling {
    pub fn new(
        search: &GangSearch,
        node: NodeId,
        items: Vec<Item>,
        limit: Vec<Units>,
        required: Vec<Units>,
        only_maximal: bool,
    ) -> Self {
        let width = limit.len();
        let mut tail = vec![0; (items.len() + 1) * width];
        for (i, item) in items.iter().enumerate().rev() {
            for (d, dimension) in search.sums.dimensions.iter().enumerate() {
                tail[i * width + d] =
                    tail[(i + 1) * width + d] + dimension.demand[item.kind] * Units::from(item.most);
            }
        }
        let is_tight = |(d, dimension): (usize, &Dimension)| {
            matches!(dimension.measure, Measure::Devices { capacity: Some(_), .. })
                && required[d] > limit[d] - limit[d] / 16
        };
        Self {
            asks_late: search.sums.dimensions.iter().enumerate().any(is_tight),
            node,
            counts: vec![0; items.len()],
            items,
            taken: vec![0; width],
            limit,
            required,
            tail,
            only_maximal,
            has_started: false,
        }
    }

    /// How many pods of each kind the present filling has.
    pub fn load(&self) -> Vec<(KindId, u32)> {
        self.items
            .iter()
            .zip(&self.counts)
            .filter(|(_, count)| **count > 0)
            .map(|(item, count)| (item.kind, *count))
            .collect()
    }

    /// Moves on to the next load. Returns false once there is none.
    pub fn advance(&mut self, search: &GangSearch) -> Result<bool, Exhausted> {
        let mut from =
            if std::mem::replace(&mut self.has_started, true) { self.retreat(search) } else { Some(0) };
        while let Some(first) = from {
            if self.fill(search, first)? && !(self.only_maximal && self.has_room_left(search)?) {
                return Ok(true);
            }
            from = self.retreat(search);
        }
        Ok(false)
    }

    fn set(&mut self, search: &GangSearch, item: usize, count: u32) {
        let before = std::mem::replace(&mut self.counts[item], count);
        for (taken, dimension) in self.taken.iter_mut().zip(&search.sums.dimensions) {
            let demand = dimension.demand[self.items[item].kind];
            *taken = *taken - demand * Units::from(before) + demand * Units::from(count);
        }
    }

    /// Whether the items from this one on can make up what is required.
    fn can_suffice(&self, item: usize) -> bool {
        let tail = &self.tail[item * self.limit.len()..];
        self.required
            .iter()
            .zip(&self.taken)
            .zip(tail)
            .all(|((required, taken), tail)| taken + tail >= *required)
    }

    /// Takes away one pod of the last item that can spare one. Gives the item after it.
    fn retreat(&mut self, search: &GangSearch) -> Option<usize> {
        while let Some(last) = self.counts.iter().rposition(|count| *count > 0) {
            if self.counts[last] > self.items[last].least {
                self.set(search, last, self.counts[last] - 1);
                if self.can_suffice(last + 1) {
                    return Some(last + 1);
                }
            }
            self.set(search, last, 0);
        }
        None
    }

    /// How many more pods of an item the sums allow.
    fn room(&self, search: &GangSearch, item: usize) -> u32 {
        let Item { kind, most, .. } = self.items[item];
        let mut room = most - self.counts[item];
        for ((limit, taken), dimension) in self.limit.iter().zip(&self.taken).zip(&search.sums.dimensions) {
            let left = limit - taken;
            let demand = dimension.demand[kind];
            if demand > left {
                return 0;
            }
            if demand * Units::from(room) > left {
                room = (left / demand) as u32;
            }
        }
        room
    }

    /// Gives each item from `first` on as many pods as fit.
    fn fill(&mut self, search: &GangSearch, first: usize) -> Result<bool, Exhausted> {
        search.spend(1 + ((self.items.len() - first) * self.limit.len().div_ceil(8)) as u64)?;
        for item in first..self.items.len() {
            for count in (1..=self.room(search, item)).rev() {
                search.spend(6 + self.items.len() as u64 / 8)?;
                self.set(search, item, count);
                if !self.can_suffice(item + 1) {
                    self.set(search, item, 0);
                    return Ok(false);
                }
                if self.may_take(search)? {
                    break;
                }
                self.set(search, item, 0);
            }
            if self.counts[item] < self.items[item].least || !self.can_suffice(item + 1) {
                return Ok(false);
            }
        }
        Ok(self.can_suffice(self.items.len())
            && (!self.asks_late || search.takes(self.node, &self.load())?))
    }

    /// For a load to which more may be added.
    fn may_take(&self, search: &GangSearch) -> Result<bool, Exhausted> {
        match self.asks_late {
            true => Ok(!search.has_clash(self.node, &self.load())),
            false => search.takes(self.node, &self.load()),
        }
    }

    fn has_room_left(&mut self, search: &GangSearch) -> Result<bool, Exhausted> {
        search.spend(self.items.len() as u64)?;
        for item in 0..self.items.len() {
            if self.room(search, item) > 0 {
                self.counts[item] += 1;
                let larger = self.load();
                self.counts[item] -= 1;
                if search.takes(self.node, &larger)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
