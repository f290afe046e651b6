//! A shard's claims by actor, for deadlock detection. Keys that nobody waits for never touch it.

use super::claim::{Actor, Claim};
use super::ticket::ClaimId;
use crate::id_map::{IdMap, take};

/// It is opened by the table's first wait that suspends someone. Until then there can be no deadlock.
#[derive(Default)]
pub(super) struct WaitIndex(Option<Box<Indexes>>);

/// For each actor, its claims that others wait for, and the waits that suspend it.
#[derive(Default)]
struct Indexes {
    /// The claims that each actor owns on contested keys. Nobody waits for an actor with none.
    contested_claims: ClaimsByActor,
    /// The waits that suspend each actor, by their first claims.
    waits: ClaimsByActor,
}

/// A set of claims for each actor.
#[derive(Default)]
pub(super) struct ClaimsByActor(IdMap<u64, IdMap<u64, ClaimId>>);

impl ClaimsByActor {
    pub fn add(&mut self, actor: Actor, id: ClaimId) {
        self.0
            .entry(actor.get())
            .or_default()
            .insert(id.unique(), id);
    }

    pub fn remove(&mut self, actor: Actor, id: ClaimId) {
        let Some(claims) = self.0.get_mut(&actor.get()) else {
            return;
        };
        take(claims, &id.unique());
        if claims.is_empty() {
            take(&mut self.0, &actor.get());
        }
    }

    pub fn of(&self, actor: Actor) -> Option<&IdMap<u64, ClaimId>> {
        self.0.get(&actor.get())
    }

    pub fn take_all(&mut self, actor: Actor) -> IdMap<u64, ClaimId> {
        take(&mut self.0, &actor.get()).unwrap_or_default()
    }
}

impl WaitIndex {
    /// Returns whether it was closed.
    pub fn open(&mut self) -> bool {
        let was_closed = self.0.is_none();
        self.0.get_or_insert_default();
        was_closed
    }

    pub fn is_open(&self) -> bool {
        self.0.is_some()
    }

    pub fn add_contested(&mut self, claim: &Claim, id: ClaimId) {
        if let Some(indexes) = &mut self.0 {
            for actor in claim.actors(id) {
                indexes.contested_claims.add(actor, id);
            }
        }
    }

    pub fn remove_contested(&mut self, claim: &Claim, id: ClaimId) {
        if let Some(indexes) = &mut self.0 {
            for actor in claim.actors(id) {
                indexes.contested_claims.remove(actor, id);
            }
        }
    }

    /// Call for each claim of the wait; only the first is indexed.
    pub fn add_wait(&mut self, waiter: &Claim, id: ClaimId) {
        let is_first = waiter.siblings(&id)[0] == id;
        if is_first && let Some(indexes) = &mut self.0 {
            for actor in waiter.suspends() {
                indexes.waits.add(*actor, id);
            }
        }
    }

    pub fn remove_wait(&mut self, waiter: &Claim, id: ClaimId) {
        if let Some(indexes) = &mut self.0 {
            for actor in waiter.suspends() {
                indexes.waits.remove(*actor, id);
            }
        }
    }

    pub fn contested_claims_of(&self, actor: Actor) -> Option<&IdMap<u64, ClaimId>> {
        self.0.as_ref()?.contested_claims.of(actor)
    }

    pub fn waits_of(&self, actor: Actor) -> Option<&IdMap<u64, ClaimId>> {
        self.0.as_ref()?.waits.of(actor)
    }
}
