//! An index of the volumes or capacities of one StorageClass, by the nodes that they may reach.
//!
//! A class of local storage has some for every node, so looking through all of them for each node would be quadratic.

use std::{collections::BTreeSet, sync::Arc};

use educe::Educe;
use imbl::{OrdMap, OrdSet};
use smart_default::SmartDefault;

use crate::model::{Name, Node, NodeSelectorTerm, Operator, Reach};

/// A label and its value. The empty label stands for every node.
type Bucket = (Name, Name);

/// Within each bucket, the smallest item comes first.
#[derive(Debug, SmartDefault, Educe)]
#[educe(Clone)]
pub struct ByTopology<K: Ord, T> {
    /// Every label that some bucket has had. There are few, so none is ever removed.
    labels: OrdSet<Name>,
    items: OrdMap<(Bucket, u64, K), Arc<T>>,
}

/// `K::default()` must be the least key.
impl<K: Ord + Clone + Default, T> ByTopology<K, T> {
    /// Adds an item, or removes it for None.
    pub(super) fn set(&mut self, key: &K, reach: &Reach, size: u64, item: Option<&Arc<T>>) {
        for bucket in buckets(reach) {
            self.labels.insert(bucket.0.clone());
            match item {
                Some(item) => self.items.insert((bucket, size, key.clone()), item.clone()),
                None => self.items.remove(&(bucket, size, key.clone())),
            };
        }
    }

    /// Whether it has no item.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The items of at least this size that may reach the node, as some lists that each begin with their smallest.
    pub fn near<'a>(
        &'a self,
        node: &'a Node,
        size: u64,
    ) -> impl Iterator<Item = impl Iterator<Item = &'a Arc<T>>> {
        self.labels.iter().filter_map(move |label| {
            let value = if label.is_empty() { label } else { node.labels.get(label)? };
            let rest = self.items.range(((label.clone(), value.clone()), size, K::default())..);
            let bucket = rest.take_while(move |((bucket, ..), _)| bucket.0 == *label && bucket.1 == *value);
            Some(bucket.map(|(_, item)| item))
        })
    }
}

/// Every node that is reached is in one of these.
fn buckets(reach: &Reach) -> BTreeSet<Bucket> {
    let of_term = |term: &NodeSelectorTerm| -> Vec<Bucket> {
        let listing = term.match_expressions.iter().filter(|it| it.operator == Operator::In);
        // A term that names both a zone and a node is filed under the node.
        match listing.min_by_key(|it| ["zone", "region"].iter().any(|wide| it.key.ends_with(wide))) {
            Some(it) => it.values.iter().map(|value| (it.key.clone(), value.clone())).collect(),
            None => vec![Bucket::default()],
        }
    };
    match reach {
        Reach::Selector(selector) => selector.node_selector_terms.iter().flat_map(of_term).collect(),
        _ => [Bucket::default()].into(),
    }
}
