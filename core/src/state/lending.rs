//! Lending a hold to the requests that are made inside it.
//!
//! A borrower does not join the key's queue. It joins a *loan*: a second state for that key, which
//! belongs to the lender's claim. So borrowers take turns under the ordinary rules, a borrower can
//! lend in its turn, and outsiders see only the lender.
//!
//! A lender that leaves keeps its claim until its loan is empty. So nobody is still borrowing when
//! the key passes on.

use super::claim::{Claim, Lending, Limit, Owner};
use super::key_state::{KeyState, Loan};
use super::locked_shards::{ClaimIds, LockedShards};
use super::request::{HashedKey, HoldOptions};
use super::ticket::ClaimId;

impl LockedShards<'_, '_> {
    /// The state in which a request for `key` would hold or wait, if anyone is there yet.
    pub(super) fn state_for(&self, key: HashedKey, hold: &HoldOptions) -> Option<&KeyState> {
        match self.lender(key, hold) {
            Some(lender) => self.loan_of(lender),
            None => self.shard(key.hash).find(key),
        }
    }

    pub(super) fn loan_of(&self, lender: ClaimId) -> Option<&KeyState> {
        self.shard(lender.hash).loan_of(lender)
    }

    /// The hold that lends `key` to a request, if any can.
    ///
    /// Of several it is the newest, since that one may have borrowed the key from the others.
    pub(super) fn lender(&self, key: HashedKey, hold: &HoldOptions) -> Option<ClaimId> {
        let owners = hold.borrows_from?;
        let mut newest: Option<ClaimId> = None;
        let mut consider = |state: &KeyState, holder: &Claim| {
            let is_open = holder.lending != Lending::OnlyToBorrowers;
            let is_newer = newest.is_none_or(|newest| newest.claim < holder.id);
            if is_open && is_newer && holder.limit <= hold.limit {
                newest = Some(state.id_of(holder));
            }
        };
        for id in hold.within.iter().filter(|id| id.may_be_on(key.hash)) {
            if let Some(state) = self.state(*id).filter(|state| *state.key == *key.key)
                && let Some(holder) = state.holders.get(id.claim)
            {
                consider(state, holder);
            }
        }
        if !owners.is_empty()
            && let Some(state) = self.shard(key.hash).find(key)
        {
            for state in self.with_loans(state) {
                for holder in state.holders.iter() {
                    let owner = holder.owner.task.or(holder.owner.thread);
                    if owner.is_some_and(|owner| owners.contains(&owner)) {
                        consider(state, holder);
                    }
                }
            }
        }
        newest
    }

    /// A key's state and all its loans, each after the state that its lender is in.
    pub(super) fn with_loans<'a>(&'a self, state: &'a KeyState) -> Vec<&'a KeyState> {
        let mut states = vec![state];
        let mut next = 0;
        while let Some(&state) = states.get(next) {
            next += 1;
            for holder in state.holders.iter() {
                if holder.lending != Lending::No
                    && let Some(loan) = self.loan_of(state.id_of(holder))
                {
                    states.push(loan);
                }
            }
        }
        states
    }

    /// Picks the id for a new claim in the loan of `lender`. The claim must be added within this
    /// change. Also returns the loan's terms.
    pub(super) fn reserve_in_loan(&mut self, key: HashedKey, lender: ClaimId) -> (ClaimId, Loan) {
        let outer = self.state(lender).and_then(|state| state.loan.as_deref());
        let mut loan = Loan {
            lender,
            first_lender: outer.map_or(lender, |outer| outer.first_lender),
            limit: Limit::SHARED,
        };
        if let Some(holder) = self.holder_mut(lender) {
            holder.lending = Lending::Yes;
            // It has one of the key's counted places, so it has only one to lend.
            if ![Limit::EXCLUSIVE, Limit::SHARED].contains(&holder.limit) {
                loan.limit = Limit::EXCLUSIVE;
            }
        }
        (
            self.shard_mut(key.hash).reserve_in_loan(key.key, loan),
            loan,
        )
    }

    /// If a claim has borrowers, leaves it to them. Returns whether it has.
    pub(super) fn leave_to_borrowers(&mut self, id: ClaimId) -> bool {
        let Some((state, index)) = self.shard_mut(id.hash).state_mut(id) else {
            return false;
        };
        let holder = state.holders.get_mut(id.claim);
        let Some(lender) = holder.filter(|holder| holder.lending != Lending::No) else {
            return false;
        };
        lender.lending = Lending::OnlyToBorrowers;
        state.reassign(id, Owner::NOBODY, false, index);
        true
    }

    /// Removes a claim, and each lender that had stayed only for it. Adds them all to `removed`.
    pub(super) fn remove_with_lenders(&mut self, mut id: ClaimId, removed: &mut ClaimIds) {
        loop {
            let lender = self.state(id).and_then(KeyState::lender);
            let Some((_, callback)) = self.shard_mut(id.hash).remove(id) else {
                return;
            };
            self.wakeups.withdrawn.extend(callback);
            removed.push(id);
            let Some(lender) = lender.filter(|_| self.state(id).is_none()) else {
                return;
            };
            let Some(holder) = self.holder_mut(lender) else {
                return;
            };
            if std::mem::replace(&mut holder.lending, Lending::No) == Lending::Yes {
                return;
            }
            id = lender;
        }
    }

    /// The lender of a claim, if that lender has left and may go when the claim goes.
    pub(super) fn departed_lender(&self, id: ClaimId) -> Option<ClaimId> {
        let lender = self.state(id)?.lender()?;
        (self.claim(lender)?.lending == Lending::OnlyToBorrowers).then_some(lender)
    }
}
