//! The ledger's maps: a secondary index with any number of values for a key, and one way to set or remove an entry.

use std::{collections::BTreeMap, sync::Arc};

use imbl::{OrdMap, OrdSet};
use smart_default::SmartDefault;

use crate::model::Key;

/// Sets the key's value, or removes it for None. Returns the old one.
pub(super) fn put<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: &K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key.clone(), value),
        None => map.remove(key),
    }
}

/// The values of one namespace, by name.
pub(super) fn in_namespace<'a, K: Key + Ord, V>(
    map: &'a OrdMap<K, V>,
    namespace: &str,
) -> impl Iterator<Item = &'a V> {
    let from_first = map.range(K::from_path(namespace, "")..);
    from_first.map_while(move |(key, value)| (key.path().0 == Some(namespace)).then_some(value))
}

/// Like [`put`], for a map that views share, and whose pointer tells them of a change.
pub(super) fn put_shared<K: Ord + Clone, V: Clone>(map: &mut Arc<BTreeMap<K, V>>, key: &K, value: Option<V>) {
    Arc::make_mut(map).remove(key);
    Arc::make_mut(map).extend(value.map(|value| (key.clone(), value)));
}

/// The versions of an object that there are, each with whether an index is to have it from now on.
pub(super) fn old_and_new<T>(old: Option<T>, new: Option<T>) -> impl Iterator<Item = (T, bool)> {
    old.map(|it| (it, false)).into_iter().chain(new.map(|it| (it, true)))
}

/// Pairs in one ordered set: most keys have a single value, for which a set each would be wasteful.
#[derive(Clone, Debug, SmartDefault)]
pub struct MultiMap<K: Ord, V: Ord>(OrdSet<(K, V)>);

/// `V::default()` must be the least value.
impl<K: Ord + Clone, V: Ord + Clone + Default> MultiMap<K, V> {
    /// Adds the pair, unless it is there already.
    pub fn insert(&mut self, key: K, value: &V) {
        self.0.insert((key, value.clone()));
    }

    /// Removes the pair, if it is there.
    pub fn remove(&mut self, key: K, value: &V) {
        self.0.remove(&(key, value.clone()));
    }

    /// Adds the pair if `is_in`, and otherwise removes it.
    pub fn set(&mut self, key: K, value: &V, is_in: bool) {
        if is_in { self.insert(key, value) } else { self.remove(key, value) }
    }

    /// The key's values, in order.
    pub fn get<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a V> + use<'a, K, V> {
        self.get_from(key, V::default())
    }

    /// The key's values that are no less than `least`.
    pub fn get_from<'a>(&'a self, key: &K, least: V) -> impl Iterator<Item = &'a V> + use<'a, K, V> {
        let key = key.clone();
        self.0.range((key.clone(), least)..).take_while(move |(k, _)| *k == key).map(|(_, value)| value)
    }

    /// The keys, each as often as it has values.
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.iter().map(|(key, _)| key)
    }

    /// The values of all keys.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.iter().map(|(_, value)| value)
    }
}
