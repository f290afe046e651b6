//! Making a request. The usual one takes the short way through its shard, and the rest a board.

use super::{EVERY_SHARD, Table};
use crate::state::{Actor, Ask, Entry, Patience, Refusal, Revoked, Ticket, Wakeups};
use crate::{Key, clock};

impl Table {
    /// The fast path: holds the keys if that needs no wait and no I/O. On `None`, go on with
    /// [`Table::request`], or with [`Table::try_outside`] if the caller will not wait.
    #[inline(always)]
    pub fn try_hold(&self, keys: &[&[u8]], ask: &Ask) -> Option<Ticket> {
        if self.seam().is_none() { self.try_hold_here(keys, ask) } else { None }
    }

    /// The try that [`Table::try_hold`] leaves undone on a table that reaches beyond the process.
    pub fn try_outside(&self, keys: &[&[u8]], ask: &Ask) -> Result<Option<Ticket>, Refusal> {
        self.seam().map_or(Ok(None), |seam| seam.try_hold(self, keys, ask))
    }

    /// Holds the keys or joins their queues. After the callback, call [`Table::confirm`].
    #[inline(always)]
    pub fn request(
        &self,
        keys: &[&[u8]],
        ask: &Ask,
        patience: &Patience,
    ) -> Result<Entry, Refusal> {
        let is_plain = ask.is_plain() && self.suspended_by(patience).is_empty();
        let ([key], true, None) = (keys, is_plain, self.seam()) else {
            return self.request_any(keys, ask, patience);
        };
        let (key, now) = (self.hash(key), clock::roughly_now());
        let mut shard = self.shard(key.hash);
        match shard.hold_plain(key, ask, now) {
            Ok(place) => Ok(Entry::Held(Ticket::one(place))),
            Err(busy) => shard
                .queue_plain(busy, ask, patience, self.settings.max_waiters, now)
                .map(|place| Entry::Waiting(Ticket::one(place)))
                .ok_or_else(|| Refusal::QueueFull(Key::new(key.key))),
        }
    }

    /// [`Table::request`] without its short way, for a caller that would rather be small.
    #[inline(never)]
    pub fn request_any(
        &self,
        keys: &[&[u8]],
        ask: &Ask,
        patience: &Patience,
    ) -> Result<Entry, Refusal> {
        match self.seam() {
            Some(seam) => seam.request(self, keys, ask, patience),
            None => self.request_here(keys, ask, patience),
        }
    }

    /// Whether a wait ended in a grant. Outside the process it can also end in a failure, and then
    /// the ticket must be handed back.
    #[inline]
    pub fn confirm(&self, ticket: &Ticket) -> Result<(), Refusal> {
        self.seam().map_or(Ok(()), |seam| seam.confirm(ticket).map_err(Refusal::Unavailable))
    }

    /// Takes `key` from its holders, ahead of its queue.
    pub fn steal(&self, key: &[u8], ask: &Ask) -> ((Ticket, Revoked), Wakeups) {
        let key = self.hash(key);
        self.with_board(EVERY_SHARD, |board| board.steal(key, ask))
    }

    #[inline(always)]
    pub(crate) fn try_hold_here(&self, keys: &[&[u8]], ask: &Ask) -> Option<Ticket> {
        // The WASM build has room for one copy of the short way, and that is in `request`.
        let is_plain = ask.is_plain() && cfg!(not(target_family = "wasm"));
        let ([key], true) = (keys, is_plain) else { return self.try_hold_slow(keys, ask) };
        let (key, now) = (self.hash(key), clock::roughly_now());
        self.shard(key.hash).hold_plain(key, ask, now).ok().map(Ticket::one)
    }

    #[inline(never)]
    fn try_hold_slow(&self, keys: &[&[u8]], ask: &Ask) -> Option<Ticket> {
        self.note_lease(ask);
        let (keys, shards) = self.hash_all(keys);
        self.with_board(shards, |board| board.try_hold(&keys, ask)).0
    }

    pub(crate) fn request_here(
        &self,
        keys: &[&[u8]],
        ask: &Ask,
        patience: &Patience,
    ) -> Result<Entry, Refusal> {
        let patience = &Patience { suspends: self.suspended_by(patience), ..*patience };
        let (keys, shards) = self.hash_all(keys);
        self.note_lease(ask);
        let shards = if patience.suspends.is_empty() { shards } else { EVERY_SHARD };
        let (entry, wakeups) = self.with_board(shards, |board| match board.try_hold(&keys, ask) {
            Some(ticket) => Ok(Entry::Held(ticket)),
            None => {
                board.enqueue(&keys, ask, patience, self.settings.max_waiters).map(Entry::Waiting)
            }
        });
        wakeups.run();
        entry
    }

    /// Whom a wait suspends, as far as deadlock detection cares.
    #[inline]
    fn suspended_by<'a>(&self, patience: &Patience<'a>) -> &'a [Actor] {
        if self.settings.detect_deadlocks && !patience.timed { patience.suspends } else { &[] }
    }
}
