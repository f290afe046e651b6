//! Reading the state, for snapshots and error messages.

use super::claim::{Actor, Claim};
use super::info::{ClaimInfo, KeyInfo};
use super::key_state::KeyState;
use super::locked_shards::LockedShards;
use super::request::HashedKey;
use super::ticket::{ClaimId, Ticket};
use crate::key::Key;

/// An error names this many holders of a key at most, so that many holders do not make it slow.
const NAMED: usize = 8;

impl LockedShards<'_, '_> {
    /// Every live key, in no order. Every shard must be locked.
    pub fn snapshot(&self) -> Vec<KeyInfo> {
        let mut keys = Vec::new();
        for shard in self.all_shards() {
            for state in shard.states() {
                self.describe(state, false, 0, &mut keys);
            }
        }
        keys
    }

    /// Whether no key is live. Every shard must be locked.
    pub fn is_idle(&self) -> bool {
        self.all_shards()
            .all(|shard| shard.states().next().is_none())
    }

    /// The first few claims on each of `keys`.
    pub fn claims_on(&self, keys: &[HashedKey]) -> Vec<KeyInfo> {
        let mut blockers = Vec::new();
        for state in keys
            .iter()
            .filter_map(|key| self.shard(key.hash).find(*key))
        {
            self.describe(state, true, 0, &mut blockers);
        }
        blockers
    }

    /// The first few claims ahead of a waiter, on each of its keys.
    pub fn claims_ahead(&self, waiter: &Ticket) -> Vec<KeyInfo> {
        let mut blockers = Vec::new();
        for id in waiter.own() {
            if let Some(state) = self.state(*id) {
                self.describe(state, true, id.claim, &mut blockers);
            }
        }
        blockers
    }

    /// The key of a claim, if the claim is still there.
    pub fn key_of(&self, id: ClaimId) -> Option<Key> {
        self.claim(id)
            .and(self.state(id))
            .map(|state| Key::new(&state.key))
    }

    pub fn is_waiting(&self, ticket: &Ticket) -> bool {
        ticket
            .own()
            .first()
            .and_then(|id| self.claim(*id))
            .is_some_and(Claim::is_waiting)
    }

    /// Whether all of a request's claims are holders.
    pub fn is_held(&self, ticket: &Ticket) -> bool {
        ticket
            .all()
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

    /// Adds the key's claims up to the one numbered `stop_at`, if there are any.
    fn describe(&self, state: &KeyState, briefly: bool, stop_at: u64, keys: &mut Vec<KeyInfo>) {
        let mut info = KeyInfo::empty(Key::new(&state.key));
        for claim in state.claims() {
            let is_enough = info.holders.len() == NAMED || !info.waiters.is_empty();
            if claim.id == stop_at || (briefly && is_enough) {
                break;
            }
            let list = if claim.is_waiting() {
                &mut info.waiters
            } else {
                &mut info.holders
            };
            list.push(ClaimInfo::of(claim, self.now));
        }
        if info.holders.len() + info.waiters.len() > 0 {
            keys.push(info);
        }
    }
}
