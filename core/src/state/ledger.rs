//! A shard's index by actor, for deadlock detection. Keys that nobody waits for never touch it.

use super::claim::{Actor, Claim, Owner, Place};
use crate::map::{Map, Tally};

#[derive(Default)]
pub(super) struct Ledger {
    /// From the table's first wait that suspends someone. Until then there can be no deadlock.
    pub is_open: bool,
    /// How many claims each actor owns on contested keys. Nobody waits for an actor with none.
    pub stakes: Tally,
    /// A wait that suspends each actor, by its first claim, and in that claim's shard.
    waits: Map<Place>,
    /// Most actors have no other; a batch or a JavaScript scope may have any number.
    further_waits: Map<Map<Place>>,
}

impl Ledger {
    #[inline(always)]
    pub fn add_stake(&mut self, owner: Owner) {
        if self.is_open {
            self.change_stakes(owner, |stakes, actor| _ = stakes.add(actor));
        }
    }

    #[inline(always)]
    pub fn remove_stake(&mut self, owner: Owner) {
        if self.is_open {
            self.change_stakes(owner, Tally::remove);
        }
    }

    #[inline(never)]
    fn change_stakes(&mut self, owner: Owner, change: impl Fn(&mut Tally, u64)) {
        owner.actors().for_each(|actor| change(&mut self.stakes, actor.get()));
    }

    /// Call for each claim of the wait; only the first is filed.
    pub fn add_wait(&mut self, waiter: &Claim, place: Place) {
        for actor in filed_under(waiter, place) {
            match self.waits.get(actor.get()) {
                None => self.waits.add(actor.get(), place),
                Some(_) => self.further_waits.file(actor.get(), place.claim, place),
            }
        }
    }

    pub fn remove_wait(&mut self, waiter: &Claim, place: Place) {
        for actor in filed_under(waiter, place) {
            if self.waits.get(actor.get()) == Some(&place) {
                self.waits.remove(actor.get());
            } else if let Some(waits) = self.further_waits.get_mut(actor.get()) {
                waits.remove(place.claim);
                if waits.is_empty() {
                    self.further_waits.remove(actor.get());
                }
            }
        }
    }

    pub fn is_suspended(&self, actor: u64) -> bool {
        self.waits.get(actor).is_some() || self.further_waits.get(actor).is_some()
    }

    /// Adds the first place of each wait that suspends `actor`.
    pub fn add_waits_of(&self, actor: u64, places: &mut Vec<Place>) {
        if let Some(place) = self.waits.get(actor) {
            places.push(*place);
        }
        self.further_waits.add_filed(actor, places);
    }
}

fn filed_under(waiter: &Claim, place: Place) -> &[Actor] {
    if waiter.places(&place)[0] == place { waiter.suspends() } else { &[] }
}

/// Places, filed under actors.
impl Map<Map<Place>> {
    pub(super) fn file(&mut self, actor: u64, number: u64, place: Place) {
        if self.get(actor).is_none() {
            self.add(actor, Map::default());
        }
        if let Some(places) = self.get_mut(actor) {
            places.add(number, place);
        }
    }

    pub(super) fn add_filed(&self, actor: u64, list: &mut Vec<Place>) {
        if let Some(places) = self.get(actor) {
            places.iter().for_each(|(_, place)| list.push(*place));
        }
    }
}
