//! The ledger's maps: a secondary index with any number of values for a key, and one way to set or remove an entry.

use imbl::{OrdMap, OrdSet};

/// Sets the key's value, or removes it for None. Returns the old one.
pub(super) fn put<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: &K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key.clone(), value),
        None => map.remove(key),
    }
}

/// Pairs in one ordered set: most keys have a single value, for which a set each would be wasteful.
#[derive(Clone, Debug)]
pub struct MultiMap<K: Ord, V: Ord>(OrdSet<(K, V)>);

impl<K: Ord, V: Ord> Default for MultiMap<K, V> {
    fn default() -> Self {
        Self(OrdSet::new())
    }
}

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
