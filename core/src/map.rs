//! A hash table keyed by a number, which shrinks as it empties.
//!
//! It is here in place of `hashbrown`, whose copies made up a fifth of the WASM build. The numbers
//! are either our own or keyed hashes, so nobody can choose them to collide.

/// Open addressing with linear probing. At most three quarters full, so every probe ends.
pub struct Map<V> {
    /// Empty, or a power of two in length.
    slots: Vec<Option<(u64, V)>>,
    len: usize,
}

const SMALLEST: usize = 8;

impl<V> Default for Map<V> {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl<V> Map<V> {
    pub const EMPTY: Self = Self { slots: Vec::new(), len: 0 };

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The slot of the first value under `id` that `matches`. It is valid until the next change.
    #[inline]
    pub fn find(&self, id: u64, matches: impl Fn(&V) -> bool) -> Option<usize> {
        let mut slot = self.home(id);
        loop {
            let (found, value) = self.slots.get(slot)?.as_ref()?;
            if *found == id && matches(value) {
                return Some(slot);
            }
            slot = self.after(slot);
        }
    }

    #[inline]
    pub fn at(&self, slot: usize) -> Option<&V> {
        Some(&self.slots.get(slot)?.as_ref()?.1)
    }

    #[inline]
    pub fn at_mut(&mut self, slot: usize) -> Option<&mut V> {
        Some(&mut self.slots.get_mut(slot)?.as_mut()?.1)
    }

    pub fn slot_of(&self, id: u64) -> Option<usize> {
        self.find(id, |_| true)
    }

    pub fn get(&self, id: u64) -> Option<&V> {
        self.at(self.slot_of(id)?)
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut V> {
        self.at_mut(self.slot_of(id)?)
    }

    /// Adds a value, beside any others under `id`.
    #[inline]
    pub fn add(&mut self, id: u64, value: V) {
        self.len += 1;
        if 4 * self.len > 3 * self.slots.len() {
            self.resize((2 * self.slots.len()).max(SMALLEST));
        }
        self.put((id, value));
    }

    #[inline]
    pub fn remove(&mut self, id: u64) -> Option<V> {
        self.remove_at(self.slot_of(id)?)
    }

    #[inline]
    pub fn remove_at(&mut self, mut gap: usize) -> Option<V> {
        let (_, value) = self.slots.get_mut(gap)?.take()?;
        self.len -= 1;
        // Close the gap, or a probe would stop there short of the entries that had passed it.
        let mut slot = self.after(gap);
        while let Some((id, _)) = self.slots[slot] {
            let distance = |from: usize| slot.wrapping_sub(from) & (self.slots.len() - 1);
            if distance(self.home(id)) >= distance(gap) {
                self.slots.swap(gap, slot);
                gap = slot;
            }
            slot = self.after(slot);
        }
        if self.slots.len() > 8 * self.len + 4 * SMALLEST {
            self.resize(self.slots.len() / 2);
        }
        Some(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(u64, V)> {
        self.slots.iter().filter_map(Option::as_ref)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.slots.iter_mut().filter_map(|slot| Some(&mut slot.as_mut()?.1))
    }

    pub fn into_entries(self) -> impl Iterator<Item = (u64, V)> {
        self.slots.into_iter().flatten()
    }

    #[inline]
    fn home(&self, id: u64) -> usize {
        (id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize & self.slots.len().wrapping_sub(1)
    }

    #[inline]
    fn after(&self, slot: usize) -> usize {
        (slot + 1) & (self.slots.len() - 1)
    }

    #[inline]
    fn put(&mut self, entry: (u64, V)) {
        let mut slot = self.home(entry.0);
        while self.slots[slot].is_some() {
            slot = self.after(slot);
        }
        self.slots[slot] = Some(entry);
    }

    #[cold]
    fn resize(&mut self, length: usize) {
        let mut old = std::mem::replace(&mut self.slots, Vec::with_capacity(length));
        while self.slots.len() < length {
            self.slots.push(None);
        }
        while let Some(slot) = old.pop() {
            if let Some(entry) = slot {
                self.put(entry);
            }
        }
    }
}

/// How many times each number is present.
#[derive(Default)]
pub(crate) struct Tally(pub Map<usize>);

impl Tally {
    /// Returns whether it is the first of its number.
    pub fn add(&mut self, id: u64) -> bool {
        let Some(count) = self.0.get_mut(id) else {
            self.0.add(id, 1);
            return true;
        };
        *count += 1;
        false
    }

    pub fn remove(&mut self, id: u64) {
        let Some(slot) = self.0.slot_of(id) else { return };
        match self.0.at_mut(slot) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.0.remove_at(slot)),
        }
    }

    pub fn count(&self, id: u64) -> usize {
        self.0.get(id).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    #[test]
    fn it_agrees_with_the_standard_map_as_it_grows_and_shrinks() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut ours, mut theirs) = (super::Map::default(), BTreeMap::new());
        let ids: Vec<_> = (0..700).map(|_| rng.u64(..)).collect();
        for step in 0..200_000 {
            let id = ids[rng.usize(..ids.len())];
            assert_eq!(ours.remove(id), theirs.remove(&id));
            if step / 10_000 % 2 == 0 && rng.u8(..10) > 0 {
                ours.add(id, step);
                theirs.insert(id, step);
            }
        }
        assert!(ours.is_empty() && ours.slots.len() <= 32);
    }
}
