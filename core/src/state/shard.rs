//! The live keys of one shard. A key has a line only while it has a holder or a waiter.

use super::claim::{Claim, Nanos, Place, Places, Ticket};
use super::ledger::Ledger;
use super::line::Line;
use super::request::{Ask, Hashed};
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

#[derive(Default)]
pub(crate) struct Shard {
    lines: Map<Box<Line>>,
    /// Saves the allocator a round trip on every uncontended lock.
    spare: Option<Box<Line>>,
    last_id: u64,
    pub(super) ledger: Ledger,
}

impl Shard {
    /// The fast path in: holds a key that has no line. The ask must have no label and no lease.
    /// An error says whether the ordinary way might still hold it.
    #[inline(always)]
    pub fn hold_idle(&mut self, key: Hashed, ask: &Ask, now: Nanos) -> Result<Ticket, bool> {
        if let Some(line) = self.find(key) {
            return Err(line.is_open_to(ask.limit) || !ask.reenters.is_empty());
        }
        let id = self.next_id();
        let mut line = self.new_line(key, id);
        let claim = Claim {
            id,
            since: now,
            owner: ask.owner,
            limit: ask.limit,
            guests: 0,
            lent: false,
            has_left: false,
            terms: None,
            wait: None,
        };
        line.add(claim, &mut self.ledger);
        self.lines.add(key.hash, line);
        let place = Place { hash: key.hash, line: id, claim: id };
        Ok(Ticket { places: Places::from([place]), reentered: 0 })
    }

    /// The fast path out: removes a claim that nobody else has come near.
    #[inline]
    pub fn leave_sole(&mut self, place: Place) -> bool {
        let Some(slot) = self.slot(place) else { return false };
        let alone = self.lines.at_mut(slot).is_some_and(|line| line.remove_sole(place.claim));
        if alone {
            self.retire(slot);
        }
        alone
    }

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

    pub(super) fn open(&mut self, key: Hashed, id: u64) -> u64 {
        let line = self.new_line(key, id);
        self.lines.add(key.hash, line);
        id
    }

    pub(super) fn remove(&mut self, place: Place) -> Option<Claim> {
        let slot = self.slot(place)?;
        let line = self.lines.at_mut(slot)?;
        let claim = line.remove(place, &mut self.ledger);
        if line.is_idle() {
            self.retire(slot);
        }
        claim
    }

    #[inline]
    pub(super) fn find(&self, Hashed { hash, key }: Hashed) -> Option<&Line> {
        Some(self.lines.at(self.lines.find(hash, |line| *line.key == *key)?)?)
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
    fn slot(&self, place: Place) -> Option<usize> {
        self.lines.find(place.hash, |line| line.id == place.line)
    }

    #[inline]
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    #[inline]
    fn new_line(&mut self, key: Hashed, id: u64) -> Box<Line> {
        let mut line = self.spare.take().unwrap_or_default();
        line.key.clear();
        line.key.extend_from_slice(key.key);
        line.hash = key.hash;
        line.id = id;
        line
    }

    #[inline]
    fn retire(&mut self, slot: usize) {
        self.spare =
            self.lines.remove_at(slot).filter(|line| line.key.capacity() <= SPARE_KEY_BYTES);
    }
}
