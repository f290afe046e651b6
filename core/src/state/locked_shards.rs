//! The changes that requests make: hold, wait, leave. Each is one step, over all of its keys.
//!
//! A request for several keys joins all their queues in the same step. Any two requests therefore
//! stand in the same order in every queue that they share, and cannot wait for each other.

use std::sync::Arc;

use smallvec::SmallVec;

use super::claim::{Actor, Claim, Lending, Owner, RequestDetails, Stage};
use super::claim_list::ClaimEntry;
use super::key_state::KeyState;
use super::request::{HashedKey, HoldOptions, WaitOptions};
use super::shard::Shard;
use super::ticket::{ClaimId, Ticket, shard_of};
use super::wakeups::Wakeups;
use crate::key::Key;
use crate::platform::{Nanos, SHARDS};

/// The claims of one request, one for each key.
pub(super) type ClaimIds = SmallVec<[ClaimId; 4]>;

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
            let state = self.state_for(*key, hold);
            state.is_none_or(|state| state.admits_newcomer(hold.limit))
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
            let state = self.state_for(**key, hold);
            state.is_some_and(|state| state.queue_len() >= max_waiters)
        };
        keys.iter().find(is_full).map(|key| Key::new(key.key))
    }

    /// Queues a request that [`Self::try_hold`] turned down in this same step.
    ///
    /// With `is_checked` it records whom the wait suspends, and every shard must be locked.
    pub fn enqueue(
        &mut self,
        keys: &[HashedKey],
        hold: &HoldOptions,
        wait: &WaitOptions,
        is_checked: bool,
    ) -> Ticket {
        let mut suspends = Vec::new();
        if is_checked {
            for shard in self.shards.iter_mut().flatten() {
                shard.open_wait_index();
            }
            suspends.extend_from_slice(wait.suspends);
            for id in hold.within {
                self.add_as_actor(*id, &mut suspends);
            }
            for key in keys {
                if let Some(lender) = self.lender(*key, hold) {
                    self.add_as_actor(lender, &mut suspends);
                }
            }
        }
        let suspends = &suspends;
        self.join(keys, hold, Some(&WaitOptions { suspends, ..*wait }))
    }

    /// Makes a holder an actor, so that a wait can suspend it.
    fn add_as_actor(&mut self, id: ClaimId, actors: &mut Vec<Actor>) {
        if let Some((state, index)) = self.shard_mut(id.hash).state_mut(id)
            && let Some(holder) = state.holders.get(id.claim)
            && holder.lending != Lending::OnlyToBorrowers
        {
            state.reassign(id, holder.owner, true, index);
            actors.push(id.actor());
        }
    }

    /// Releases a hold or withdraws a wait: whichever the request is by now. Returns false if any
    /// of its claims had been taken away.
    ///
    /// If it [may grant other keys](Self::may_grant_other_keys), every shard must be locked.
    pub fn leave(&mut self, ticket: &Ticket) -> bool {
        let mut whole = true;
        let mut removed = ClaimIds::new();
        for id in ticket.claims() {
            if !self.leave_to_borrowers(*id) {
                let before = removed.len();
                self.remove_with_lenders(*id, &mut removed);
                whole &= removed.len() > before;
            }
        }
        self.grant_waiters(&removed);
        whole
    }

    /// Whether leaving could grant a request that has other keys as well.
    pub fn may_grant_other_keys(&self, ticket: &Ticket) -> bool {
        ticket.claims().iter().any(|id| {
            let mut may_go = std::iter::successors(Some(*id), |id| self.departed_lender(*id));
            may_go.any(|id| self.state(id).is_some_and(KeyState::has_multi_key_waiters))
        })
    }

    /// Changes who must run for a granted request to be released.
    pub fn assign(&mut self, ticket: &Ticket, owner: Owner) {
        for id in ticket.claims() {
            if let Some((state, index)) = self.shard_mut(id.hash).state_mut(*id)
                && let Some(holder) = state.holders.get(id.claim)
            {
                state.reassign(*id, owner, holder.is_actor, index);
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
        let mut borrowed = ClaimIds::new();
        let mut first_lenders = ClaimIds::new();
        let mut is_lent_on_lease = false;
        for key in keys {
            let Some(lender) = self.lender(*key, hold) else {
                ids.push(self.shard_mut(key.hash).reserve(*key));
                continue;
            };
            let (id, loan) = self.reserve_in_loan(*key, lender);
            borrowed.push(id);
            first_lenders.push(loan.first_lender);
            is_lent_on_lease |= self.claim(lender).is_some_and(Claim::is_revocable);
        }
        ids.extend_from_slice(&borrowed);
        let (stage, suspends) = match wait {
            None => (Stage::Holding, &[][..]),
            // The end of its lender's lease ends its wait too.
            Some(_) if is_lent_on_lease => (Stage::WaitingRevocably, &[][..]),
            Some(wait) if wait.timeout.is_some() => (Stage::WaitingTimed, &[][..]),
            Some(wait) => (Stage::Waiting, wait.suspends),
        };
        let is_granted_whole = wait.is_some() && ids.len() > 1;
        let needs_details =
            hold.has_details() || is_granted_whole || is_lent_on_lease || !suspends.is_empty();
        let details = needs_details.then(|| {
            Arc::new(RequestDetails {
                label: hold.label.map(Box::from),
                call_site: hold.call_site.map(Box::from),
                lease: hold.lease,
                is_revocable: hold.lease.is_some() || is_lent_on_lease,
                claims: ids[..].into(),
                suspends: suspends.into(),
            })
        });
        let mut callback = wait.map(|wait| wait.callback.clone());
        for id in &ids {
            let mut claim = Claim::new(id.claim, hold.owner, hold.limit, stage, self.now);
            claim.details = details.clone();
            // Only the first claim gets the callback.
            self.add(*id, (claim, callback.take()));
        }
        Ticket::new(&ids, &first_lenders)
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
