//! Reading the state, for snapshots and error messages.

use super::claim::{Actor, Claim};
use super::info::{ClaimInfo, KeyInfo};
use super::key_state::KeyState;
use super::locked_shards::LockedShards;
use super::request::{HashedKey, HoldOptions};
use super::ticket::{ClaimId, Ticket};
use crate::key::Key;

/// An error names this many holders of a key at most, so that many holders do not make it slow.
const NAMED: usize = 8;

impl LockedShards<'_, '_> {
    /// Every live key, in no order. Every shard must be locked.
    ///
    /// A borrower that holds is part of its lender's hold. One that waits is ahead of the key's queue.
    pub fn snapshot(&self) -> Vec<KeyInfo> {
        let mut keys = Vec::new();
        for shard in self.all_shards() {
            for state in shard.states().filter(|state| state.loan.is_none()) {
                let mut info = KeyInfo::empty(Key::new(&state.key));
                for holder in state.holders.iter() {
                    info.holders.push(ClaimInfo::of(holder, self.now));
                }
                for queue in self.with_loans(state).iter().rev() {
                    for waiter in queue.waiters() {
                        info.waiters.push(ClaimInfo::of(waiter, self.now));
                    }
                }
                keys.push(info);
            }
        }
        keys
    }

    /// Whether no key is live. Every shard must be locked.
    pub fn is_idle(&self) -> bool {
        self.all_shards()
            .all(|shard| shard.states().next().is_none())
    }

    /// The first few claims on each of `keys`, as this request would meet them.
    pub fn claims_on(&self, keys: &[HashedKey], hold: &HoldOptions) -> Vec<KeyInfo> {
        let mut blockers = Vec::new();
        for key in keys {
            if let Some(state) = self.state_for(*key, hold) {
                blockers.extend(self.describe(state, None));
            }
        }
        blockers
    }

    /// The first few claims ahead of a waiter, on each of its keys.
    pub fn claims_ahead(&self, waiter: &Ticket) -> Vec<KeyInfo> {
        let mut blockers = Vec::new();
        for id in waiter.claims() {
            if let Some(state) = self.state(*id) {
                blockers.extend(self.describe(state, Some(id.claim)));
            }
        }
        blockers
    }

    /// The key of a claim, if the claim is still there.
    pub fn key_of(&self, id: ClaimId) -> Option<Key> {
        let state = self.state(id)?;
        state.claim(id.claim)?;
        Some(Key::new(&state.key))
    }

    pub fn is_waiting(&self, ticket: &Ticket) -> bool {
        ticket
            .claims()
            .first()
            .and_then(|id| self.claim(*id))
            .is_some_and(Claim::is_waiting)
    }

    /// Whether another borrower of the same hold is in a waiter's way.
    pub fn waits_for_borrower(&self, ticket: &Ticket) -> bool {
        self.is_waiting(ticket)
            && !ticket
                .borrowed()
                .iter()
                .all(|id| self.is_admitted_head(*id))
    }

    /// Whether all of a request's claims are holders.
    pub fn is_held(&self, ticket: &Ticket) -> bool {
        ticket
            .claims()
            .iter()
            .all(|id| self.claim(*id).is_some_and(|claim| !claim.is_waiting()))
    }

    /// Whether a waiter of `thread` stands behind a claim of another thread, on any key.
    pub fn waits_for_other_threads(&self, thread: Actor) -> bool {
        let is_ours = |claim: &Claim| claim.owner.thread == Some(thread);
        self.all_shards()
            .flat_map(|shard| shard.states())
            .any(|state| {
                let mut behind = state.claims().skip_while(|claim| is_ours(claim));
                behind.any(|claim| is_ours(claim) && claim.is_waiting())
            })
    }

    /// The first few claims, up to the one with the number `end`. `None` if there is none.
    fn describe(&self, state: &KeyState, end: Option<u64>) -> Option<KeyInfo> {
        let mut info = KeyInfo::empty(Key::new(&state.key));
        for claim in state.claims() {
            let has_a_few = info.holders.len() == NAMED || !info.waiters.is_empty();
            if end == Some(claim.id) || has_a_few {
                break;
            }
            let described = ClaimInfo::of(claim, self.now);
            if claim.is_waiting() {
                info.waiters.push(described);
            } else {
                info.holders.push(described);
            }
        }
        if info.holders.is_empty() && info.waiters.is_empty() {
            return None;
        }
        Some(info)
    }
}
