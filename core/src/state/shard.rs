//! The live keys of one shard. A key has a line only while it has a holder or a waiter.

use super::claim::Place;
use super::ledger::Ledger;
use super::line::Line;
use super::request::Hashed;
use super::roll::Row;
use crate::map::Map;

/// More shards keep unrelated keys apart, and make the changes that lock them all dearer.
pub(crate) const SHARDS: usize = if cfg!(target_family = "wasm") {
    1
} else if cfg!(loom) {
    2
} else {
    16
};

/// The shard that a key with this hash lives in.
#[inline]
pub(crate) fn shard_of(hash: u64) -> usize {
    (hash >> 48) as usize % SHARDS
}

/// A retired line is kept for the next key unless its buffer has outgrown this.
const SPARE_KEY_BYTES: usize = 512;

/// With its lock, it fills one cache line.
#[derive(Default)]
pub(crate) struct Shard {
    pub(super) lines: Map<Box<Line>>,
    /// Saves the allocator a round trip on every uncontended lock.
    spare: Option<Box<Line>>,
    last_id: u64,
    pub(super) ledger: Ledger,
}

impl Shard {
    pub fn is_held(&self, key: Hashed) -> bool {
        self.find(key).is_some_and(|line| line.holders().next().is_some())
    }

    /// Forgets every claim but keeps counting, so that old tickets match nothing.
    pub fn reset(&mut self) -> Self {
        std::mem::replace(self, Self { last_id: self.last_id, ..Self::default() })
    }

    /// Picks the place for a new claim on `key`. The claim must be added within this change.
    pub(super) fn reserve(&mut self, key: Hashed) -> Place {
        let claim = self.next_id();
        let line = self.find(key).map(|line| line.id).unwrap_or_else(|| self.open(key, claim));
        Place { hash: key.hash, line, claim }
    }

    #[inline(never)]
    pub(super) fn open(&mut self, key: Hashed, id: u64) -> u64 {
        let line = self.new_line(key, id);
        self.lines.add(key.hash, line);
        id
    }

    pub(super) fn remove(&mut self, place: Place) -> Option<Row> {
        let slot = self.slot(place)?;
        let line = self.lines.at_mut(slot)?;
        let row = line.remove(place, &mut self.ledger);
        if line.is_idle() {
            line.clear();
            self.retire(slot);
        }
        row
    }

    /// Starts to keep the ledger. It stays open, so no line is read for it twice.
    pub(super) fn open_ledger(&mut self) {
        if self.ledger.open() {
            self.lines.values_mut().for_each(|line| line.enter_in(&mut self.ledger));
        }
    }

    pub(super) fn find(&self, key: Hashed) -> Option<&Line> {
        Some(self.lines.at(self.slot_of(key)?)?)
    }

    pub(super) fn line(&self, place: Place) -> Option<&Line> {
        Some(self.lines.at(self.slot(place)?)?)
    }

    pub(super) fn line_mut(&mut self, place: Place) -> Option<(&mut Line, &mut Ledger)> {
        let slot = self.slot(place)?;
        Some((self.lines.at_mut(slot)?, &mut self.ledger))
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = &Line> {
        self.lines.iter().map(|(_, line)| &**line)
    }

    #[inline]
    pub(super) fn slot_of(&self, Hashed { hash, key }: Hashed) -> Option<usize> {
        self.lines.find(hash, |line| *line.key == *key)
    }

    #[inline]
    pub(super) fn slot(&self, place: Place) -> Option<usize> {
        self.lines.find(place.hash, |line| line.id == place.line)
    }

    #[inline]
    pub(super) fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    #[inline(always)]
    pub(super) fn new_line(&mut self, key: Hashed, id: u64) -> Box<Line> {
        let mut line = self.spare.take().unwrap_or_default();
        line.key.set(key.key);
        line.hash = key.hash;
        line.id = id;
        line
    }

    /// Removes an idle line that is not contested.
    #[inline]
    pub(super) fn retire(&mut self, slot: usize) {
        self.spare =
            self.lines.remove_at(slot).filter(|line| line.key.capacity() <= SPARE_KEY_BYTES);
    }
}
