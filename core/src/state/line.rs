//! One key: its holders, its queue, and who goes from one to the other.
//!
//! The queue is fair because there are only two ways to become a holder. A newcomer may if the
//! queue is empty ([`Line::is_open_to`]), and otherwise only its head may ([`Line::next_up`]). The
//! change that makes room also promotes the head, so a key is never free while a waiter wakes up.

use super::claim::{Claim, Limit, Nanos, Owner, Place, Stage};
use super::holders::Holders;
use super::ledger::Ledger;
use super::queue::Queue;
use super::roll::Row;
use super::wakeups::Wakeups;
use crate::key::KeyBuffer;
use crate::map::{Map, Tally};

/// It has a holder or a waiter, except within a change: the shard then removes it.
#[derive(Default)]
pub(super) struct Line {
    pub key: KeyBuffer,
    pub hash: u64,
    pub id: u64,
    holders: Holders,
    /// From the first waiter on. The key is then *contested*, and its claims are in the ledger.
    queue: Option<Box<Queue>>,
}

impl Line {
    /// Whether a newcomer may hold at once. Nobody passes a waiter.
    #[inline]
    pub fn is_open_to(&self, limit: Limit) -> bool {
        self.queue_len() == 0 && self.holders.admit(limit)
    }

    /// The head of the queue, if this key admits it.
    #[inline]
    pub fn next_up(&self) -> Option<&Claim> {
        self.queue.as_ref()?.roll.first().filter(|head| self.holders.admit(head.limit))
    }

    /// Makes the head of the queue a holder, if this key admits it.
    #[inline]
    pub fn promote(
        &mut self,
        now: Nanos,
        ledger: &mut Ledger,
        wakeups: &mut Wakeups,
    ) -> Option<()> {
        let place = self.place(self.next_up()?);
        let (head, callback) = self.queue.as_mut()?.remove(place, ledger)?;
        self.holders.seat(Claim { since: now, stage: Stage::Holding, ..head });
        wakeups.grant(callback);
        Some(())
    }

    #[inline(always)]
    pub fn seat(&mut self, claim: Claim, ledger: &mut Ledger) {
        if self.queue.is_some() {
            ledger.add_stake(claim.owner);
        }
        self.holders.seat(claim);
    }

    #[inline]
    pub fn enqueue(&mut self, row: Row, ledger: &mut Ledger) {
        let place = self.place(&row.0);
        ledger.add_stake(row.0.owner);
        let queue = self.queue.get_or_insert_with(|| {
            self.holders.iter().for_each(|holder| ledger.add_stake(holder.owner));
            Box::default()
        });
        queue.push(row, place, ledger);
    }

    /// Removes a holder or a waiter.
    pub fn remove(&mut self, place: Place, ledger: &mut Ledger) -> Option<Row> {
        let row = match self.holders.unseat(place.claim) {
            Some(holder) => (holder, None),
            None => self.queue.as_mut()?.remove(place, ledger)?,
        };
        if self.queue.is_some() {
            ledger.remove_stake(row.0.owner);
        }
        Some(row)
    }

    /// [`Line::remove`] for the only holder, if it has no guests.
    #[inline(always)]
    pub fn remove_sole(&mut self, id: u64, ledger: &mut Ledger) -> Option<()> {
        let owner = self.holders.sole(id)?.owner;
        if self.queue.is_some() {
            ledger.remove_stake(owner);
        }
        self.holders = Holders::None;
        Some(())
    }

    pub fn set_owner(&mut self, id: u64, owner: Owner, ledger: &mut Ledger) {
        if let Some(holder) = self.holders.get_mut(id) {
            if self.queue.is_some() {
                ledger.remove_stake(holder.owner);
                ledger.add_stake(owner);
            }
            holder.owner = owner;
        }
    }

    /// Catches up with a ledger that has just been opened.
    pub fn enter_in(&mut self, ledger: &mut Ledger) {
        if let Some(queue) = &mut self.queue {
            queue.count_threads();
            self.claims().for_each(|claim| ledger.add_stake(claim.owner));
        }
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.holders.is_empty() && self.queue_len() == 0
    }

    #[inline]
    pub fn is_contested(&self) -> bool {
        self.queue.is_some()
    }

    /// Readies an idle line for another key.
    pub fn clear(&mut self) {
        self.queue = None;
    }

    #[inline]
    pub fn place(&self, claim: &Claim) -> Place {
        Place { hash: self.hash, line: self.id, claim: claim.id }
    }

    pub fn claim(&self, id: u64) -> Option<&Claim> {
        self.holders.get(id).or_else(|| self.queue.as_ref()?.roll.get(id))
    }

    pub fn holder_mut(&mut self, id: u64) -> Option<&mut Claim> {
        self.holders.get_mut(id)
    }

    pub fn holders(&self) -> impl Iterator<Item = &Claim> {
        self.holders.iter()
    }

    pub fn waiters(&self) -> impl Iterator<Item = &Claim> {
        let mut at = 0;
        std::iter::from_fn(move || self.queue.as_ref()?.roll.next(&mut at))
    }

    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        let (mut holders, mut waiters) = (self.holders(), self.waiters());
        std::iter::from_fn(move || holders.next().or_else(|| waiters.next()))
    }

    #[inline]
    pub fn queue_len(&self) -> usize {
        self.queue.as_ref().map_or(0, |queue| queue.roll.len())
    }

    /// Whether a change here can grant other keys too.
    #[inline]
    pub fn is_tangled(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| queue.tangled > 0)
    }

    /// Each thread that has waiters here, and how many. The ledger must be open.
    pub fn waiting_threads(&self) -> impl Iterator<Item = &(u64, usize)> {
        static NONE: Tally = Tally(Map::EMPTY);
        self.queue.as_ref().map_or(&NONE, |queue| &queue.threads).0.iter()
    }

    pub fn has_leased_holder(&self) -> bool {
        self.holders.any_has_a_lease()
    }

    /// No waiter's lease is shorter than this.
    pub fn shortest_queued_lease(&self) -> Option<Nanos> {
        self.queue.as_ref()?.shortest_lease()
    }
}
