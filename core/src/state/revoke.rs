//! Taking a hold away: when its lease has run out, or by force. Every shard must be locked.
//!
//! A holder times its own lease and calls [`LockedShards::end_lease`], so a lease costs the same
//! however long the queue is. [`LockedShards::revoke_overdue`] is for holders whose timers cannot run.

use super::claim::{Actor, Limit, Owner};
use super::locked_shards::{ClaimIds, LockedShards};
use super::request::{HashedKey, HoldOptions};
use super::ticket::{ClaimId, Ticket};
use crate::id_map::IdSet;
use crate::platform::Nanos;

/// The owners of the holds that a change took away, and of their borrowers. Their tickets now release nothing.
pub type Revoked = Vec<Owner>;

impl LockedShards<'_, '_> {
    /// Takes a leased hold away if anyone waits for it, and otherwise leaves that to the next waiter.
    pub fn end_lease(&mut self, holder: &Ticket) -> Revoked {
        let mut wanted = Vec::new();
        for id in holder.claims() {
            let has_waiters = self.state(*id).is_some_and(|state| state.queue_len() > 0);
            if let Some(claim) = self.holder_mut(*id).filter(|claim| claim.lease().is_some()) {
                claim.lease_ended = true;
                if has_waiters {
                    wanted.push(*id);
                }
            }
        }
        self.revoke(&wanted)
    }

    /// Takes away the holds in a new waiter's way whose leases have ended.
    pub fn revoke_ended(&mut self, waiter: &Ticket) -> Revoked {
        let mut ended = Vec::new();
        for id in waiter.claims() {
            if !self.claim(*id).is_some_and(|claim| claim.is_waiting()) {
                continue;
            }
            let Some(state) = self.state(*id) else {
                continue;
            };
            for holder in state.holders.leased().filter(|holder| holder.lease_ended) {
                ended.push(state.id_of(holder));
            }
        }
        self.revoke(&ended)
    }

    /// Takes away every hold that is waited for and has outlived its lease, except those of the
    /// thread `spared`. Also returns the time until another could have.
    pub fn revoke_overdue(&mut self, spared: Option<Actor>) -> (Revoked, Option<Nanos>) {
        let mut overdue = Vec::new();
        let mut soonest = Nanos::MAX;
        for shard in self.all_shards() {
            for state in shard.states().filter(|state| state.queue_len() > 0) {
                for holder in state.holders.leased() {
                    let end = holder
                        .since
                        .saturating_add(holder.lease().unwrap_or_default());
                    soonest = soonest.min(end.saturating_sub(self.now));
                    if end <= self.now && (spared.is_none() || holder.owner.thread != spared) {
                        overdue.push(state.id_of(holder));
                    }
                }
            }
        }
        let next = (soonest < Nanos::MAX).then_some(soonest);
        (self.revoke(&overdue), next)
    }

    /// Takes `key` from its holders and holds it exclusively, ahead of its queue.
    pub fn steal(&mut self, key: HashedKey, hold: &HoldOptions) -> (Ticket, Revoked) {
        let mut holders = Vec::new();
        if let Some(state) = self.shard(key.hash).find(key) {
            for holder in state.holders.iter() {
                holders.push(state.id_of(holder));
            }
        }
        let (revoked, changed) = self.remove_holders(&holders);
        let hold = HoldOptions {
            limit: Limit::EXCLUSIVE,
            lease: None,
            borrows_from: None,
            ..*hold
        };
        let ticket = self.join(&[key], &hold, None);
        self.grant_waiters(&changed);
        (ticket, revoked)
    }

    fn revoke(&mut self, holders: &[ClaimId]) -> Revoked {
        let (revoked, changed) = self.remove_holders(holders);
        self.grant_waiters(&changed);
        revoked
    }

    /// Removes these holders and all their borrowers, each with its other keys if it has details
    /// that list them.
    fn remove_holders(&mut self, holders: &[ClaimId]) -> (Revoked, ClaimIds) {
        let mut revoked = Vec::new();
        let mut doomed = Vec::new();
        let mut seen = IdSet::default();
        let mut found = holders.to_vec();
        let mut next = 0;
        while let Some(&id) = found.get(next) {
            next += 1;
            let Some(claim) = self.claim(id) else {
                continue;
            };
            if !seen.insert(claim.siblings(&id)[0].unique()) {
                continue;
            }
            revoked.push(claim.owner);
            for &sibling in claim.siblings(&id) {
                doomed.push(sibling);
                if let Some(loan) = self.loan_of(sibling) {
                    for borrower in loan.claims() {
                        found.push(loan.id_of(borrower));
                    }
                }
            }
        }
        let mut removed = ClaimIds::new();
        for id in doomed {
            self.remove_with_lenders(id, &mut removed);
        }
        (revoked, removed)
    }
}
