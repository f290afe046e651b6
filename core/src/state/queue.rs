//! The waiters of one key, and the counts that save others from reading them all.

use super::claim::{Claim, Nanos, Place};
use super::ledger::Ledger;
use super::roll::{Roll, Row};
use crate::map::Tally;

#[derive(Default)]
pub(super) struct Queue {
    pub roll: Roll,
    /// Waiters that wait for other keys too.
    pub tangled: usize,
    /// The threads of the waiters, once the ledger is open.
    pub threads: Tally,
    /// Waiters with a lease, and a bound below the shortest.
    leases: (usize, Nanos),
}

impl Queue {
    #[inline]
    pub fn push(&mut self, row: Row, place: Place, ledger: &mut Ledger) {
        if row.0.terms.is_some() || ledger.is_open() {
            self.count(&row.0, place, ledger);
        }
        self.roll.push(row);
    }

    /// Removes the waiter at `place`, which is quickest for the head.
    #[inline]
    pub fn remove(&mut self, place: Place, ledger: &mut Ledger) -> Option<Row> {
        let is_head = self.roll.first()?.id == place.claim;
        let row = if is_head { self.roll.pop() } else { self.roll.remove(place.claim) }?;
        if row.0.terms.is_some() || ledger.is_open() {
            self.uncount(&row.0, place, ledger);
        }
        Some(row)
    }

    /// Catches up with a ledger that has just been opened.
    pub fn count_threads(&mut self) {
        let mut at = 0;
        while let Some(waiter) = self.roll.next(&mut at) {
            if let Some(thread) = waiter.owner.thread {
                self.threads.add(thread.get());
            }
        }
    }

    /// No waiter's lease is shorter than this.
    pub fn shortest_lease(&self) -> Option<Nanos> {
        let (count, shortest) = self.leases;
        (count > 0).then_some(shortest)
    }

    #[inline(never)]
    fn count(&mut self, waiter: &Claim, place: Place, ledger: &mut Ledger) {
        self.tangled += usize::from(waiter.places(&place).len() > 1);
        ledger.add_wait(waiter, place);
        if let Some(thread) = waiter.owner.thread.filter(|_| ledger.is_open()) {
            self.threads.add(thread.get());
        }
        if let Some(lease) = waiter.lease() {
            let (count, shortest) = self.leases;
            self.leases = (count + 1, if count == 0 { lease } else { shortest.min(lease) });
        }
    }

    #[inline(never)]
    fn uncount(&mut self, waiter: &Claim, place: Place, ledger: &mut Ledger) {
        self.tangled -= usize::from(waiter.places(&place).len() > 1);
        ledger.remove_wait(waiter, place);
        if let Some(thread) = waiter.owner.thread {
            self.threads.remove(thread.get());
        }
        self.leases.0 -= usize::from(waiter.lease().is_some());
    }
}
