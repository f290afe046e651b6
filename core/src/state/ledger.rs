//! A shard's index by actor, for deadlock detection. Keys that nobody waits for never touch it.

use super::claim::{Actor, Claim, Owner, Place};
use crate::map::{Map, Tally};

/// It is opened by the table's first wait that suspends someone. Until then there can be no deadlock.
#[derive(Default)]
pub(super) struct Ledger(Option<Box<Pages>>);

#[derive(Default)]
struct Pages {
    /// How many claims each actor owns on contested keys. Nobody waits for an actor with none.
    stakes: Tally,
    /// A wait that suspends each actor, by its first claim, and in that claim's shard.
    waits: Map<Place>,
    /// Most actors have no other; a batch or a JavaScript scope may have any number.
    further_waits: Map<Map<Place>>,
}

impl Ledger {
    /// Returns whether it was closed.
    pub fn open(&mut self) -> bool {
        let was_closed = self.0.is_none();
        self.0.get_or_insert_default();
        was_closed
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.0.is_some()
    }

    #[inline(always)]
    pub fn add_stake(&mut self, owner: Owner) {
        if let Some(pages) = &mut self.0 {
            pages.add_stake(owner);
        }
    }

    #[inline(always)]
    pub fn remove_stake(&mut self, owner: Owner) {
        if let Some(pages) = &mut self.0 {
            pages.remove_stake(owner);
        }
    }

    pub fn stakes_of(&self, actor: u64) -> usize {
        self.0.as_ref().map_or(0, |pages| pages.stakes.count(actor))
    }

    /// Call for each claim of the wait; only the first is filed.
    pub fn add_wait(&mut self, waiter: &Claim, place: Place) {
        let Some(pages) = &mut self.0 else { return };
        for actor in filed_under(waiter, place) {
            match pages.waits.get(actor.get()) {
                None => pages.waits.add(actor.get(), place),
                Some(_) => pages.further_waits.file(actor.get(), place.claim, place),
            }
        }
    }

    pub fn remove_wait(&mut self, waiter: &Claim, place: Place) {
        let Some(pages) = &mut self.0 else { return };
        for actor in filed_under(waiter, place) {
            if pages.waits.get(actor.get()) == Some(&place) {
                pages.waits.remove(actor.get());
            } else if let Some(waits) = pages.further_waits.get_mut(actor.get()) {
                waits.remove(place.claim);
                if waits.is_empty() {
                    pages.further_waits.remove(actor.get());
                }
            }
        }
    }

    pub fn is_suspended(&self, actor: u64) -> bool {
        let Some(pages) = &self.0 else { return false };
        pages.waits.get(actor).is_some() || pages.further_waits.get(actor).is_some()
    }

    /// Adds the first place of each wait that suspends `actor`.
    pub fn add_waits_of(&self, actor: u64, places: &mut Vec<Place>) {
        let Some(pages) = &self.0 else { return };
        if let Some(place) = pages.waits.get(actor) {
            places.push(*place);
        }
        pages.further_waits.add_filed(actor, places);
    }
}

impl Pages {
    #[inline(never)]
    fn add_stake(&mut self, owner: Owner) {
        owner.actors().for_each(|actor| _ = self.stakes.add(actor.get()));
    }

    #[inline(never)]
    fn remove_stake(&mut self, owner: Owner) {
        owner.actors().for_each(|actor| self.stakes.remove(actor.get()));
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
