//! The short way through one shard, for the usual request: one key, no label, no lease, no re-entry,
//! and a wait that suspends nobody.
//!
//! It looks the key up once, where a [`Board`](super::Board) does at every step. Both leave each
//! decision to the line, and the model tests send requests both ways.

use super::claim::{Claim, Nanos, Place, Stage};
use super::request::{Ask, Hashed, Patience};
use super::shard::Shard;
use super::wakeups::Wakeups;

/// Where a request or a release found others. It is valid while the shard stays locked and unchanged.
pub(crate) struct Busy(usize);

impl Shard {
    /// Holds the key if that needs no wait.
    #[inline(always)]
    pub fn hold_plain(&mut self, key: Hashed, ask: &Ask, now: Nanos) -> Result<Place, Busy> {
        if let Some(slot) = self.slot_of(key) {
            return self.hold_beside_others(slot, ask, now).ok_or(Busy(slot));
        }
        let id = self.next_id();
        let mut line = self.new_line(key, id);
        line.seat(Claim::new(id, ask, Stage::Holding, now), &mut self.ledger);
        self.lines.add(key.hash, line);
        Ok(Place { hash: key.hash, line: id, claim: id })
    }

    #[inline(never)]
    fn hold_beside_others(&mut self, slot: usize, ask: &Ask, now: Nanos) -> Option<Place> {
        self.lines.at(slot).filter(|line| line.is_open_to(ask.limit))?;
        let claim = Claim::new(self.next_id(), ask, Stage::Holding, now);
        let line = self.lines.at_mut(slot)?;
        let place = line.place(&claim);
        line.seat(claim, &mut self.ledger);
        Some(place)
    }

    /// Joins the queue, unless it is full.
    #[inline]
    pub fn queue_plain(
        &mut self,
        Busy(slot): Busy,
        ask: &Ask,
        patience: &Patience,
        max_waiters: usize,
        now: Nanos,
    ) -> Option<Place> {
        let claim = Claim::new(self.next_id(), ask, patience.stage(), now);
        let line = self.lines.at_mut(slot).filter(|line| line.queue_len() < max_waiters)?;
        let place = line.place(&claim);
        line.enqueue((claim, Some(patience.callback.clone())), &mut self.ledger);
        Some(place)
    }

    /// Releases a hold that nobody else has come near. `Err(None)` is for a board to deal with.
    #[inline(always)]
    pub fn leave_plain(&mut self, place: Place) -> Result<(), Option<Busy>> {
        let slot = self.slot(place).ok_or(None)?;
        let line = self.lines.at_mut(slot).ok_or(None)?;
        if line.is_contested() {
            return Err(Some(Busy(slot)));
        }
        line.remove_sole(place.claim, &mut self.ledger).ok_or(None)?;
        self.retire(slot);
        Ok(())
    }

    /// Releases the only hold on a contested key, and grants those next in line. `None` is for a
    /// board to deal with.
    #[inline]
    pub fn hand_over(
        &mut self,
        Busy(slot): Busy,
        place: Place,
        now: Nanos,
        wakeups: &mut Wakeups,
    ) -> Option<()> {
        let line = self.lines.at_mut(slot).filter(|line| !line.is_tangled())?;
        line.remove_sole(place.claim, &mut self.ledger)?;
        while line.promote(now, &mut self.ledger, wakeups).is_some() {}
        if line.is_idle() {
            line.clear();
            self.retire(slot);
        }
        Some(())
    }
}
