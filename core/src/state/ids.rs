//! Maps keyed by numbers that we made ourselves, which need no defence against chosen collisions.

use std::hash::{BuildHasherDefault, Hasher};

pub(super) type IdMap<V> = hashbrown::HashMap<u64, V, BuildHasherDefault<Spread>>;

#[derive(Default)]
pub(super) struct Spread(u64);

impl Hasher for Spread {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.write_u64(u64::from(*byte)));
    }

    fn write_u64(&mut self, id: u64) {
        let mixed = (self.0 ^ id).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.0 = mixed ^ (mixed >> 32);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// Gives memory back after a burst, rarely enough to cost nothing on average.
pub(super) fn trim<V>(map: &mut IdMap<V>) {
    if map.capacity() > 8 * map.len() + 64 {
        map.shrink_to(2 * map.len());
    }
}

/// How many times each number is present.
#[derive(Default)]
pub(super) struct Tally(IdMap<usize>);

impl Tally {
    /// Returns whether it is the first of its number.
    pub fn add(&mut self, id: u64) -> bool {
        let count = self.0.entry(id).or_default();
        *count += 1;
        *count == 1
    }

    pub fn remove(&mut self, id: u64) {
        match self.0.get_mut(&id) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                self.0.remove(&id);
                trim(&mut self.0);
            }
        }
    }

    pub fn count(&self, id: u64) -> usize {
        self.0.get(&id).copied().unwrap_or(0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, usize)> {
        self.0.iter().map(|(id, count)| (*id, *count))
    }
}
