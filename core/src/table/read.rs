//! Questions that change nothing.

use super::{EVERY_SHARD, Mask, Table, mask, mask_of};
use crate::state::{Actor, Board, KeyInfo, Nanos, Place, Ticket};
use crate::{Key, clock};

impl Table {
    pub fn is_locked(&self, key: &[u8]) -> bool {
        if self.seam().is_some() {
            return self.claims_on(&[key]).iter().any(|entry| !entry.holders.is_empty());
        }
        let key = self.hash(key);
        self.shard(key.hash).is_held(key)
    }

    /// Whether a request is granted, and none of its keys has been taken away.
    pub fn is_held(&self, ticket: &Ticket) -> bool {
        self.read(mask_of(ticket), |board| board.is_held(ticket))
    }

    /// Whether a waiter of `thread` stands behind a claim of another thread.
    pub fn waits_for_others(&self, thread: Actor) -> bool {
        self.read(EVERY_SHARD, |board| board.waits_for_others(thread))
    }

    /// How long until a waiter should call [`Table::expire`]; `None` for never.
    pub fn next_expiry(&self, waiter: &Ticket) -> Option<Nanos> {
        self.read(mask_of(waiter), |board| board.next_expiry(waiter))
    }

    /// Every live key at one instant, in no order.
    pub fn snapshot(&self) -> Vec<KeyInfo> {
        let here = self.read(EVERY_SHARD, |board| board.snapshot());
        match self.seam() {
            Some(seam) => seam.snapshot(here),
            None => here,
        }
    }

    /// The first few claims on each of `keys`.
    pub fn claims_on(&self, keys: &[&[u8]]) -> Vec<KeyInfo> {
        if self.seam().is_some() {
            return self
                .snapshot()
                .into_iter()
                .filter(|entry| keys.contains(&entry.key.as_bytes()))
                .collect();
        }
        let (keys, shards) = self.hash_all(keys);
        self.read(shards, |board| board.blockers(&keys, &[]))
    }

    /// The first few claims ahead of a waiter, on each of its keys.
    pub fn claims_ahead(&self, waiter: &Ticket) -> Vec<KeyInfo> {
        let outside = self.seam().and_then(|seam| seam.ahead(waiter));
        outside.unwrap_or_else(|| {
            self.read(mask_of(waiter), |board| board.blockers(&[], waiter.split().0))
        })
    }

    /// The keys of those claims that are still there.
    pub(crate) fn keys_at(&self, places: &[Place]) -> Vec<Key> {
        let keys =
            |board: &mut Board| places.iter().filter_map(|place| board.key_at(*place)).collect();
        self.with_board(mask(places.iter().map(|place| place.hash)), keys).0
    }

    /// Runs `read` with `shards` locked, at the exact time, so that no age comes out too low.
    fn read<R>(&self, shards: Mask, read: impl FnOnce(&Board) -> R) -> R {
        self.with_board(shards, |board| read(board.at(clock::now()))).0
    }
}
