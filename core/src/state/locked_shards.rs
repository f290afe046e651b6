//! The changes that requests make: hold, wait, leave. Each is one step, over all of its keys.
//!
//! A request for several keys joins all their queues in the same step. Any two requests therefore
//! stand in the same order in every queue that they share, and cannot wait for each other.

use std::sync::Arc;

use smallvec::SmallVec;

use super::claim::{Claim, Owner, RequestDetails, Stage};
use super::claim_list::ClaimEntry;
use super::key_state::KeyState;
use super::request::{HashedKey, HoldOptions, WaitOptions};
use super::shard::Shard;
use super::ticket::{ClaimId, Ticket, shard_of};
use super::wakeups::Wakeups;
use crate::key::Key;
use crate::platform::{Nanos, SHARDS};

/// The claims of one request, one for each key.
type ClaimIds = SmallVec<[ClaimId; 4]>;

/// The shards that one change may touch, and the time at which it happens.
pub(crate) struct LockedShards<'a, 's> {
    /// A run of the table's shards, starting with number `first`.
    shards: &'a mut [Option<&'s mut Shard>],
    first: usize,
    pub now: Nanos,
    pub wakeups: Wakeups,
    /// The claims that it has granted, if anyone has asked for them.
    pub granted: Option<Vec<ClaimId>>,
}

impl<'a, 's> LockedShards<'a, 's> {
    pub fn new(shards: &'a mut [Option<&'s mut Shard>], first: usize, now: Nanos) -> Self {
        Self {
            shards,
            first,
            now,
            wakeups: Wakeups::default(),
            granted: None,
        }
    }

    /// Grants all the keys now, or changes nothing. `keys` has no repeats.
    pub fn try_hold(&mut self, keys: &[HashedKey], hold: &HoldOptions) -> Option<Ticket> {
        let is_free = |key: &HashedKey| {
            let state = self.shard(key.hash).find(*key);
            state.is_none_or(|state| state.admits_newcomer(hold.limit))
                || self.outer_hold(*key, hold).is_some()
        };
        if !keys.iter().all(is_free) {
            return None;
        }
        Some(self.join(keys, hold, None))
    }

    /// A key that the request would have to queue for, and that has `max_waiters` waiters already.
    pub fn full_queue(
        &self,
        keys: &[HashedKey],
        hold: &HoldOptions,
        max_waiters: usize,
    ) -> Option<Key> {
        let is_full = |key: &&HashedKey| {
            let state = self.shard(key.hash).find(**key);
            state.is_some_and(|state| state.queue_len() >= max_waiters)
                && self.outer_hold(**key, hold).is_none()
        };
        keys.iter().find(is_full).map(|key| Key::new(key.key))
    }

    /// Queues a request that [`Self::try_hold`] turned down in this same step.
    ///
    /// If the wait suspends anyone, every shard must be locked.
    pub fn enqueue(
        &mut self,
        keys: &[HashedKey],
        hold: &HoldOptions,
        wait: &WaitOptions,
    ) -> Ticket {
        if !wait.suspends.is_empty() {
            for shard in self.shards.iter_mut().flatten() {
                shard.open_wait_index();
            }
        }
        self.join(keys, hold, Some(wait))
    }

    /// Releases a hold or withdraws a wait: whichever the request is by now. Returns false if any
    /// of its claims had been taken away.
    ///
    /// If it [may grant other keys](Self::may_grant_other_keys), every shard must be locked.
    pub fn leave(&mut self, ticket: &Ticket) -> bool {
        let mut whole = true;
        for (index, id) in ticket.all().iter().enumerate() {
            whole &= self.drop_user(*id, index < ticket.own().len());
        }
        self.grant_waiters(ticket.all());
        whole
    }

    /// Whether leaving could grant a request that has other keys as well.
    pub fn may_grant_other_keys(&self, ticket: &Ticket) -> bool {
        ticket
            .all()
            .iter()
            .any(|id| self.state(*id).is_some_and(KeyState::has_multi_key_waiters))
    }

    /// Changes who must run for a granted request to be released.
    pub fn assign(&mut self, ticket: &Ticket, owner: Owner) {
        for id in ticket.own() {
            if let Some((state, index)) = self.shard_mut(id.hash).state_mut(*id) {
                state.set_owner(*id, owner, index);
            }
        }
        for id in ticket.reentered() {
            if let Some(outer) = self.holder_mut(*id) {
                outer.has_unowned_reentry |= owner == Owner::NOBODY;
            }
        }
    }

    /// Leaves a claim on each key: as a waiter if there is a `wait`, and as a holder if not.
    pub(super) fn join(
        &mut self,
        keys: &[HashedKey],
        hold: &HoldOptions,
        wait: Option<&WaitOptions>,
    ) -> Ticket {
        let mut ids = ClaimIds::new();
        let mut reentered = ClaimIds::new();
        for key in keys {
            match self.outer_hold(*key, hold) {
                Some(outer) => reentered.push(outer),
                None => ids.push(self.shard_mut(key.hash).reserve(*key)),
            }
        }
        let own = ids.len();
        let suspends = wait.map_or(&[][..], |wait| wait.suspends);
        let needs_details =
            hold.has_details() || (wait.is_some() && (own > 1 || !suspends.is_empty()));
        let details = needs_details.then(|| {
            Arc::new(RequestDetails {
                label: hold.label.map(Box::from),
                call_site: hold.call_site.map(Box::from),
                lease: hold.lease,
                claims: ids[..].into(),
                suspends: suspends.into(),
            })
        });
        let stage = match wait {
            None => Stage::Holding,
            Some(WaitOptions { timeout: None, .. }) => Stage::Waiting,
            Some(_) => Stage::WaitingTimed,
        };
        let mut callback = wait.map(|wait| wait.callback.clone());
        for id in &ids {
            let mut claim = Claim::new(id.claim, hold.owner, hold.limit, stage, self.now);
            claim.details = details.clone();
            // Only the first claim gets the callback.
            self.add(*id, (claim, callback.take()));
        }
        for id in &reentered {
            if let Some(outer) = self.holder_mut(*id) {
                outer.reentries += 1;
                // A hold that was passed on may outlast its owner's use of it.
                let was_passed = hold.reenters.contains(&id.actor());
                outer.has_unowned_reentry |= hold.owner == Owner::NOBODY || was_passed;
            }
            ids.push(*id);
        }
        Ticket::new(&ids, own)
    }

    /// A hold on `key` that the request may re-enter: its own caller's, and at least as strict.
    fn outer_hold(&self, key: HashedKey, hold: &HoldOptions) -> Option<ClaimId> {
        if hold.reenters.is_empty() {
            return None;
        }
        let state = self.shard(key.hash).find(key)?;
        let candidates = state.holders.iter().filter(|holder| {
            let owner = holder.owner.task.or(holder.owner.thread);
            let is_callers = owner.is_some_and(|owner| hold.reenters.contains(&owner));
            let was_passed = hold.reenters.contains(&state.id_of(holder).actor());
            holder.limit <= hold.limit && (is_callers || was_passed)
        });
        Some(state.id_of(candidates.last()?))
    }

    /// Takes one user off a claim, and the claim off its key if that was the last. Returns whether
    /// the claim was still there.
    fn drop_user(&mut self, id: ClaimId, is_first_user: bool) -> bool {
        let shard = self.shard_mut(id.hash);
        let Some((state, index)) = shard.state_mut(id) else {
            return false;
        };
        if let Some(claim) = state.holders.get_mut(id.claim)
            && claim.reentries > 0
        {
            claim.reentries -= 1;
            if is_first_user && claim.has_unowned_reentry {
                state.set_owner(id, Owner::NOBODY, index);
            }
            return true;
        }
        let Some((_, callback)) = shard.remove(id) else {
            return false;
        };
        if callback.is_some() {
            self.wakeups.withdrawn = callback;
        }
        true
    }

    /// Grants everything that a change to these claims' keys has made possible.
    pub(super) fn grant_waiters(&mut self, changed: &[ClaimId]) {
        let mut keys = ClaimIds::from_slice(changed);
        let mut next = 0;
        while let Some(&changed) = keys.get(next) {
            next += 1;
            while let Some(ids) = self.grantable(changed) {
                for id in &ids {
                    let shard = self.shards[shard_of(id.hash) - self.first].as_mut();
                    if let Some((state, index)) = shard.expect(UNLOCKED).state_mut(*id) {
                        state.promote(self.now, index, &mut self.wakeups);
                    }
                }
                if let Some(granted) = &mut self.granted {
                    granted.extend_from_slice(&ids);
                }
                // Its other keys have new heads now, which they may admit as well.
                if ids.len() > 1 {
                    keys.extend_from_slice(&ids);
                }
            }
        }
    }

    /// The claims of this key's first waiter, if it is first and admitted on all its keys.
    fn grantable(&self, on: ClaimId) -> Option<ClaimIds> {
        let state = self.state(on)?;
        let head = state.admitted_head()?;
        let own = state.id_of(head);
        let ids = head.siblings(&own);
        let is_ready = ids
            .iter()
            .all(|id| *id == own || self.is_admitted_head(*id));
        is_ready.then(|| ClaimIds::from_slice(ids))
    }

    pub(super) fn is_admitted_head(&self, id: ClaimId) -> bool {
        self.state(id)
            .and_then(KeyState::admitted_head)
            .is_some_and(|head| head.id == id.claim)
    }

    pub(super) fn add(&mut self, id: ClaimId, entry: ClaimEntry) {
        if let Some((state, index)) = self.shard_mut(id.hash).state_mut(id) {
            state.add(entry, index);
        }
    }

    pub(super) fn state(&self, id: ClaimId) -> Option<&KeyState> {
        self.shard(id.hash).state(id)
    }

    pub(super) fn claim(&self, id: ClaimId) -> Option<&Claim> {
        self.state(id)?.claim(id.claim)
    }

    pub(super) fn holder_mut(&mut self, id: ClaimId) -> Option<&mut Claim> {
        let (state, _) = self.shard_mut(id.hash).state_mut(id)?;
        state.holders.get_mut(id.claim)
    }

    pub(super) fn shard(&self, hash: u64) -> &Shard {
        self.shards[shard_of(hash) - self.first]
            .as_deref()
            .expect(UNLOCKED)
    }

    pub(super) fn shard_mut(&mut self, hash: u64) -> &mut Shard {
        self.shards[shard_of(hash) - self.first]
            .as_deref_mut()
            .expect(UNLOCKED)
    }

    pub(super) fn all_shards(&self) -> impl Iterator<Item = &Shard> {
        assert!(
            self.shards.len() == SHARDS,
            "the table locks every shard for this"
        );
        self.shards
            .iter()
            .map(|shard| shard.as_deref().expect(UNLOCKED))
    }
}

const UNLOCKED: &str = "the table locks every shard that a change touches";
