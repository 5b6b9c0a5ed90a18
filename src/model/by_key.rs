//! Sorts items by a key into an ordered map, so that what is decided from it is the same in every run.

use std::{collections::BTreeMap, ops::AddAssign};

/// The values of each key, in the order in which they came.
pub fn grouped<K: Ord, V>(pairs: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups = BTreeMap::<K, Vec<V>>::new();
    pairs.into_iter().for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}

/// The sum of each key's values.
pub fn sums<K: Ord, V: AddAssign + Default>(pairs: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, V> {
    let mut sums = BTreeMap::<K, V>::new();
    pairs.into_iter().for_each(|(key, value)| *sums.entry(key).or_default() += value);
    sums
}

/// How often each key comes.
pub fn counts<K: Ord>(keys: impl IntoIterator<Item = K>) -> BTreeMap<K, usize> {
    sums(keys.into_iter().map(|key| (key, 1)))
}
