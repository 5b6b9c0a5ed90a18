//! A queue in which namespaces take turns, so that a flood from one delays another by a single item.

use std::collections::{BTreeMap, VecDeque};

use smart_default::SmartDefault;

use crate::model::Name;

/// The items of each namespace, in the order of their arrival. A namespace without any has no entry.
#[derive(Debug, SmartDefault)]
pub struct RoundRobin<T> {
    items: BTreeMap<Name, VecDeque<T>>,
    /// Whose turn it was last. The next is the one after it in name order.
    last: Option<Name>,
}

impl<T> RoundRobin<T> {
    /// Adds an item behind the others of its namespace.
    pub fn push(&mut self, namespace: Name, item: T) {
        self.items.entry(namespace).or_default().push_back(item);
    }

    /// Takes the first item of the namespace whose turn it is.
    pub fn pop(&mut self) -> Option<T> {
        let later = self.items.keys().find(|name| Some(*name) > self.last.as_ref());
        let namespace = later.or(self.items.keys().next())?.clone();
        let items = self.items.get_mut(&namespace)?;
        let item = items.pop_front();
        if items.is_empty() {
            self.items.remove(&namespace);
        }
        self.last = Some(namespace);
        item
    }

    /// Whether an item of the namespace waits.
    pub fn has(&self, namespace: &str) -> bool {
        self.items.contains_key(namespace)
    }

    /// Whether no item waits.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_namespace_waits_for_one_item_of_each_other() {
        let mut queue = RoundRobin::default();
        (1..=4).for_each(|item| queue.push("flood".into(), item));
        assert_eq!(queue.pop(), Some(1));
        queue.push("a".into(), 10);
        queue.push("a".into(), 11);
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| queue.pop())), [10, 2, 11, 3, 4]);
        assert!(queue.is_empty());
    }
}
