//! Whether a new wait can ever end.
//!
//! No wait was stuck before this one, since it would have been refused. So this one is stuck only
//! if something that it waits for depends on an actor that it suspends. Three searches try to settle
//! that, each within a budget that grows, so the cheapest of them sets the cost:
//!
//! 1. Backwards: does anything on its keys wait for those actors? If not, it can end.
//! 2. Along holders that exclude it outright: do they lead back to it? If so, it cannot.
//! 3. Forwards: do its keys lead back to those actors? If not, it can end.
//!
//! If the third does lead back, a copy of those keys is played forward under the ordinary rules, so
//! limits, sharing, queue order and loans need no second definition.

use std::slice;

use super::claim::{Actor, Claim, Lending, Limit, Stage};
use super::cycle::{add_waits_of, shortest_cycle};
use super::info::CycleStep;
use super::locked_shards::LockedShards;
use super::request::HashedKey;
use super::shard::Shard;
use super::ticket::{ClaimId, Ticket};
use super::wait_index::ClaimsByActor;
use crate::id_map::IdSet;
use crate::platform::SHARDS;

/// How many more claims a search may read. A search that runs out gives `None`.
struct Budget(usize);

impl Budget {
    fn spend(&mut self, claims: usize) -> Option<()> {
        self.0 = self.0.checked_sub(claims)?;
        Some(())
    }
}

impl LockedShards<'_, '_> {
    /// The cycle that the newest wait has closed, if it has. Every shard must be locked.
    pub fn find_deadlock(&self, waiter: &Ticket) -> Option<Vec<CycleStep>> {
        let own = waiter.claims();
        let start = *own.first()?;
        let claim = self.claim(start)?;
        let mut budget = 4 * own.len();
        let keys = loop {
            if self.is_waited_for(claim, own, Budget(budget)) == Some(false) {
                return None;
            }
            if let Some(cycle) = self.cycle_of_exclusions(start, Budget(budget)) {
                return Some(cycle);
            }
            match self.keys_leading_back(claim, own, Budget(budget)) {
                Some(keys) if keys.is_empty() => return None,
                Some(keys) => break keys,
                None => budget *= 4,
            }
        };

        let mut shards: [Shard; SHARDS] = Default::default();
        let mut shards = shards.each_mut().map(Some);
        let mut simulation = LockedShards::new(&mut shards, 0, self.now);
        let claims = simulation.copy(self, &keys);
        simulation.release_all_that_can(claims);
        if !simulation.claim(start)?.is_waiting() {
            return None;
        }
        shortest_cycle(&simulation, self, start, &mut |id, blockers| {
            // All of a lender's borrowers are in its way.
            let Some(state) = simulation.loan_of(id).or_else(|| simulation.state(id)) else {
                return;
            };
            if simulation.is_admitted_head(id) {
                return;
            }
            let ahead = state.claims().take_while(|claim| claim.id != id.claim);
            for claim in ahead {
                blockers.push(state.id_of(claim));
            }
        })
    }

    /// Whether any other claim on the wait's keys may depend on an actor that it suspends.
    fn is_waited_for(&self, claim: &Claim, own: &[ClaimId], mut budget: Budget) -> Option<bool> {
        let own_claims: IdSet = own.iter().map(|id| id.unique()).collect();
        let own_keys: IdSet = own.iter().map(|id| id.unique_key()).collect();
        let mut seen_keys = IdSet::default();
        let mut seen_actors = IdSet::default();
        let mut actors = claim.suspends().to_vec();
        let mut held_up = Vec::new();
        while let Some(actor) = actors.pop() {
            if !seen_actors.insert(actor.get()) {
                continue;
            }
            for shard in self.all_shards() {
                let Some(claims) = shard.wait_index.contested_claims_of(actor) else {
                    continue;
                };
                budget.spend(claims.len())?;
                for id in claims.values() {
                    if !own_claims.contains(&id.unique()) {
                        held_up.push(*id);
                    }
                }
            }
            while let Some(id) = held_up.pop() {
                if own_keys.contains(&id.unique_key()) {
                    return Some(true);
                }
                let Some(state) = self.state(id).filter(|_| seen_keys.insert(id.unique_key()))
                else {
                    continue;
                };
                if let Some(lender) = state.lender() {
                    budget.spend(1)?;
                    held_up.push(lender);
                }
                for waiter in state.waiters() {
                    let here = state.id_of(waiter);
                    budget.spend(waiter.siblings(&here).len())?;
                    held_up.extend_from_slice(waiter.siblings(&here));
                    actors.extend_from_slice(waiter.suspends());
                }
            }
        }
        Some(false)
    }

    /// A cycle in which each wait is behind a holder that it can never hold beside.
    fn cycle_of_exclusions(&self, start: ClaimId, mut budget: Budget) -> Option<Vec<CycleStep>> {
        shortest_cycle(self, self, start, &mut |id, blockers| {
            let waiter = self.claim(id).filter(|claim| claim.is_waiting());
            let (Some(state), Some(waiter)) = (self.state(id), waiter) else {
                return;
            };
            for holder in state.holders.iter() {
                if budget.spend(1).is_none() {
                    return;
                }
                if holder.limit.min(waiter.limit) == Limit::EXCLUSIVE && !holder.is_revocable() {
                    blockers.push(state.id_of(holder));
                }
            }
        })
    }

    /// A claim on every key that the wait depends on, or none if no key depends on the wait in turn.
    fn keys_leading_back(
        &self,
        claim: &Claim,
        own: &[ClaimId],
        mut budget: Budget,
    ) -> Option<Vec<ClaimId>> {
        let mut seen_keys = IdSet::default();
        let mut seen_actors = IdSet::default();
        let mut seen_waits = IdSet::default();
        let mut keys = Vec::new();
        let mut next = own.to_vec();
        let mut index = 0;
        while let Some(&id) = next.get(index) {
            let is_own = index < own.len();
            index += 1;
            budget.spend(1)?;
            let Some(state) = self.state(id).filter(|_| seen_keys.insert(id.unique_key())) else {
                continue;
            };
            keys.push(id);
            let mut depends_on = |actor: Actor, next: &mut Vec<ClaimId>| {
                if seen_actors.insert(actor.get()) {
                    add_waits_of(self, actor, next);
                }
            };
            for holder in state.holders.iter() {
                budget.spend(1)?;
                let here = state.id_of(holder);
                for actor in holder.actors(here) {
                    depends_on(actor, &mut next);
                }
                if holder.lending != Lending::No
                    && let Some(loan) = self.loan_of(here)
                    && let Some(borrower) = loan.claims().next()
                {
                    next.push(loan.id_of(borrower));
                }
            }
            // A waiter needs its thread, to time out or to let go. The new one is last in each of
            // its queues, so it holds nobody up.
            for (thread, waiters) in state.waiting_threads() {
                if waiters > 1 || !is_own || claim.owner.thread != Some(thread) {
                    depends_on(thread, &mut next);
                }
            }
            if state.has_multi_key_waiters() {
                budget.spend(state.queue_len())?;
                for waiter in state.waiters() {
                    let here = state.id_of(waiter);
                    let all = waiter.siblings(&here);
                    if all.len() > 1 && seen_waits.insert(all[0].unique()) {
                        next.extend_from_slice(all);
                    }
                }
            }
        }
        let leads_back = claim
            .suspends()
            .iter()
            .any(|actor| seen_actors.contains(&actor.get()));
        Some(if leads_back { keys } else { Vec::new() })
    }

    /// Recreates some of the keys of `real` in these empty shards. Returns their claims.
    fn copy(&mut self, real: &LockedShards, keys: &[ClaimId]) -> Vec<ClaimId> {
        let mut ids = Vec::new();
        for state in keys.iter().filter_map(|id| real.state(*id)) {
            let shard = self.shard_mut(state.hash);
            shard.open_wait_index();
            let key = HashedKey {
                hash: state.hash,
                key: &state.key,
            };
            let copy = shard.open(key, state.id);
            if let Some(loan) = &state.loan {
                copy.become_loan(**loan);
            }
            for claim in state.claims() {
                let id = state.id_of(claim);
                self.add(id, (claim.clone(), None));
                ids.push(id);
            }
        }
        ids
    }

    /// Lets every claim go that can, until none can.
    fn release_all_that_can(&mut self, mut claims: Vec<ClaimId>) {
        // For each suspended actor, the claims that could go if it ran.
        let mut held_up = ClaimsByActor::default();
        while let Some(id) = claims.pop() {
            let Some(claim) = self.claim(id) else {
                continue;
            };
            let (blocked_by, ids) = match claim.stage {
                // It comes round again when it is granted.
                Stage::Waiting => continue,
                Stage::WaitingRevocably => (None, claim.siblings(&id)),
                Stage::WaitingTimed => {
                    let thread = claim.owner.thread;
                    (
                        thread.filter(|thread| self.is_suspended(*thread)),
                        claim.siblings(&id),
                    )
                }
                _ if claim.is_revocable() => (None, slice::from_ref(&id)),
                _ => {
                    let actor = claim.actors(id).find(|actor| self.is_suspended(*actor));
                    (actor, slice::from_ref(&id))
                }
            };
            if let Some(actor) = blocked_by {
                held_up.add(actor, id);
                continue;
            }
            let ticket = Ticket::new(ids, &[]);
            self.granted = Some(Vec::new());
            self.leave(&ticket);
            for &granted in self.granted.iter().flatten() {
                claims.push(granted);
                let resumed = self.claim(granted).map_or(&[][..], Claim::suspends);
                for actor in resumed.iter().filter(|actor| !self.is_suspended(**actor)) {
                    claims.extend(held_up.take_all(*actor).values());
                }
            }
        }
    }

    fn is_suspended(&self, actor: Actor) -> bool {
        self.all_shards()
            .any(|shard| shard.wait_index.waits_of(actor).is_some())
    }
}
