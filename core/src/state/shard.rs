//! The live keys of one shard. A key has a state only while it has a holder or a waiter.

use hashbrown::HashTable;

use super::claim::{Claim, Lending, Stage};
use super::claim_list::ClaimEntry;
use super::holders::Holders;
use super::key_state::{KeyState, Loan};
use super::request::{HashedKey, HoldOptions};
use super::ticket::ClaimId;
use super::wait_index::WaitIndex;
use crate::id_map::is_sparse;
use crate::platform::Nanos;

/// An idle key's state is kept for the next key unless its buffer has outgrown this.
const SPARE_KEY_BYTES: usize = 512;

/// The state of the keys that share one mutex.
#[derive(Default)]
pub(crate) struct Shard {
    keys: HashTable<Box<KeyState>>,
    /// Saves the allocator a round trip on every uncontended lock.
    spare: Option<Box<KeyState>>,
    last_id: u64,
    pub(super) wait_index: WaitIndex,
}

impl Shard {
    /// The fast path: holds a key that is idle, for a request with no details.
    #[inline]
    pub fn hold_idle_key(
        &mut self,
        key: HashedKey,
        hold: &HoldOptions,
        now: Nanos,
    ) -> Option<ClaimId> {
        if self.find(key).is_some() {
            return None;
        }
        let id = self.next_id();
        let claim = Claim::new(id, hold.owner, hold.limit, Stage::Holding, now);
        self.open(key, id).holders = Holders::One(claim);
        Some(ClaimId {
            hash: key.hash,
            key: id,
            claim: id,
        })
    }

    /// The fast path back: releases a hold that nobody else has come near. Returns whether it did.
    #[inline]
    pub fn release_lone_holder(&mut self, id: ClaimId) -> bool {
        self.close_if(id, |state| match (&state.holders, &state.queue) {
            (Holders::One(sole), None) => sole.id == id.claim && sole.lending == Lending::No,
            _ => false,
        })
    }

    pub fn is_held(&self, key: HashedKey) -> bool {
        self.find(key)
            .is_some_and(|state| !state.holders.is_empty())
    }

    /// Picks the id for a new claim on `key`. The claim must be added within this change.
    pub(super) fn reserve(&mut self, key: HashedKey) -> ClaimId {
        let claim = self.next_id();
        let key_id = match self.find(key) {
            Some(state) => state.id,
            None => self.open(key, claim).id,
        };
        ClaimId {
            hash: key.hash,
            key: key_id,
            claim,
        }
    }

    /// [`Self::reserve`], among the borrowers of one holder.
    pub(super) fn reserve_in_loan(&mut self, key: &[u8], loan: Loan) -> ClaimId {
        let claim = self.next_id();
        let hash = loan.lender.hash_of_loan();
        let key_id = match self.loan_of(loan.lender) {
            Some(state) => state.id,
            None => {
                self.open(HashedKey { hash, key }, claim).become_loan(loan);
                claim
            }
        };
        ClaimId {
            hash,
            key: key_id,
            claim,
        }
    }

    #[inline]
    pub(super) fn open(&mut self, key: HashedKey, id: u64) -> &mut KeyState {
        let mut state = self.spare.take().unwrap_or_default();
        state.key.clear();
        state.key.extend_from_slice(key.key);
        state.hash = key.hash;
        state.id = id;
        self.keys.insert_unique(key.hash, state, hash_of).into_mut()
    }

    pub(super) fn remove(&mut self, id: ClaimId) -> Option<ClaimEntry> {
        let (state, index) = self.state_mut(id)?;
        let entry = state.remove(id, index);
        if state.is_idle() {
            self.close_if(id, |_| true);
        }
        entry
    }

    /// Starts to keep the wait index. It stays open, so no key is read for it twice.
    pub(super) fn open_wait_index(&mut self) {
        if self.wait_index.open() {
            for state in &mut self.keys {
                state.add_to_index(&mut self.wait_index);
            }
        }
    }

    #[inline]
    pub(super) fn find(&self, HashedKey { hash, key }: HashedKey) -> Option<&KeyState> {
        Some(
            self.keys
                .find(hash, |state| *state.key == *key && state.loan.is_none())?,
        )
    }

    pub(super) fn loan_of(&self, lender: ClaimId) -> Option<&KeyState> {
        Some(self.keys.find(lender.hash_of_loan(), |state| {
            state.lender() == Some(lender)
        })?)
    }

    pub(super) fn state(&self, id: ClaimId) -> Option<&KeyState> {
        Some(self.keys.find(id.hash, |state| state.id == id.key)?)
    }

    pub(super) fn state_mut(&mut self, id: ClaimId) -> Option<(&mut KeyState, &mut WaitIndex)> {
        let state = self.keys.find_mut(id.hash, |state| state.id == id.key)?;
        Some((state, &mut self.wait_index))
    }

    pub(super) fn states(&self) -> impl Iterator<Item = &KeyState> {
        self.keys.iter().map(|state| &**state)
    }

    #[inline]
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    #[inline]
    fn close_if(&mut self, id: ClaimId, condition: impl FnOnce(&KeyState) -> bool) -> bool {
        let Ok(entry) = self.keys.find_entry(id.hash, |state| state.id == id.key) else {
            return false;
        };
        if !condition(entry.get()) {
            return false;
        }
        let (mut state, _) = entry.remove();
        if self.spare.is_none() && state.key.capacity() <= SPARE_KEY_BYTES {
            state.holders = Holders::None;
            state.queue = None;
            state.loan = None;
            self.spare = Some(state);
        }
        if is_sparse(self.keys.len(), self.keys.capacity()) {
            self.keys.shrink_to(2 * self.keys.len(), hash_of);
        }
        true
    }
}

#[allow(clippy::borrowed_box, reason = "it is the table's element type")]
fn hash_of(state: &Box<KeyState>) -> u64 {
    state.hash
}
