//! Hash maps for numbers that this process hands out, which need no secret seed.

use std::hash::Hash;

/// A map whose keys are numbers of our own, so that a quick hash is safe.
pub type IdMap<K, V> = hashbrown::HashMap<K, V, rustc_hash::FxBuildHasher>;

/// Whether a collection should give memory back. Shrinking to twice its length keeps that amortised.
pub fn is_sparse(len: usize, capacity: usize) -> bool {
    capacity > 8 * len + 64
}

/// Removes an entry, and shrinks the map once it is mostly empty.
pub fn take<K: Hash + Eq, V>(map: &mut IdMap<K, V>, key: &K) -> Option<V> {
    let value = map.remove(key);
    if is_sparse(map.len(), map.capacity()) {
        map.shrink_to(2 * map.len());
    }
    value
}

/// A set of numbers of our own.
pub(crate) type IdSet = hashbrown::HashSet<u64, rustc_hash::FxBuildHasher>;
