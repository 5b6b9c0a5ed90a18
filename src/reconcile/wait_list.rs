//! The wait list: items that stand in lines, each line in order.
//!
//! The queue and its timers are wait lists with one line. Pinned pods stand in a line for each node, gated pods in one for
//! each set of requests, and pods that could preempt in one for the next search. The owner of a list says what wakes a
//! line, and the queue alone says in which order the woken items get their turns.

use std::collections::{BTreeMap, BTreeSet};

use smart_default::SmartDefault;

use crate::{ledger::Nodes, model::NodeName};

/// An item stands in at most one line, and no line is empty. Items of equal order go by their own.
#[derive(Debug, SmartDefault)]
pub(super) struct WaitList<Line, Order, Item> {
    lines: BTreeMap<Line, BTreeSet<(Order, Item)>>,
    places: BTreeMap<Item, (Line, Order)>,
}

impl<Line: Ord + Clone, Order: Ord + Copy, Item: Ord + Clone> WaitList<Line, Order, Item> {
    /// Puts the item in a line, and takes it out of any that it was in.
    pub fn insert(&mut self, line: Line, order: Order, item: Item) {
        self.remove(&item);
        self.places.insert(item.clone(), (line.clone(), order));
        self.lines.entry(line).or_default().insert((order, item));
    }

    /// Takes the item out of its line. Returns the item that stood right behind it.
    pub fn remove(&mut self, item: &Item) -> Option<Item> {
        let (item, (line, order)) = self.places.remove_entry(item)?;
        let items = self.lines.get_mut(&line)?;
        let place = (order, item);
        items.remove(&place);
        let next = items.range(place..).next().map(|(_, next)| next.clone());
        if items.is_empty() {
            self.lines.remove(&line);
        }
        next
    }

    /// Takes out the first item of the line.
    pub fn pop(&mut self, line: &Line) -> Option<Item> {
        let first = self.first(line)?.1.clone();
        self.remove(&first);
        Some(first)
    }

    /// The first item of the line, with its order.
    pub fn first(&self, line: &Line) -> Option<&(Order, Item)> {
        self.lines.get(line)?.first()
    }

    /// Where the item stands.
    pub fn place(&self, item: &Item) -> Option<&(Line, Order)> {
        self.places.get(item)
    }

    /// The items of one line, in order.
    pub fn line(&self, line: &Line) -> impl Iterator<Item = &Item> + use<'_, Line, Order, Item> {
        self.lines.get(line).into_iter().flatten().map(|(_, item)| item)
    }
}

impl<Order: Ord + Copy, Item: Ord + Clone> WaitList<NodeName, Order, Item> {
    /// The items that wait on any of these nodes.
    pub fn on(&self, nodes: &Nodes) -> Vec<Item> {
        match nodes.all {
            true => self.places.keys().cloned().collect(),
            false => nodes.named.iter().flat_map(|node| self.line(node)).cloned().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_stands_in_one_line_and_names_the_next_as_it_leaves() {
        let mut list = WaitList::default();
        for (line, order, item) in [("x", 3, 'a'), ("x", 1, 'b'), ("x", 2, 'c'), ("y", 0, 'c')] {
            list.insert(line, order, item);
        }
        assert_eq!(String::from_iter(list.line(&"x")), "ba");
        assert_eq!(list.remove(&'b'), Some('a'));
        assert_eq!([list.pop(&"y"), list.pop(&"y")], [Some('c'), None]);
    }
}
