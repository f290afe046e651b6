//! A shard's index by actor, for deadlock detection. Keys that nobody waits for never touch it.

use super::claim::{Owner, Place, Wait};
use crate::map::{Map, Tally};

#[derive(Default)]
pub(super) struct Ledger {
    /// How many claims each actor owns on contested keys. Nobody waits for an actor with none.
    pub stakes: Tally,
    /// The waits that suspend each actor, by their first claims, and in those claims' shard. Most
    /// actors have one; a batch or a JavaScript scope may have any number.
    pub waits: Map<Map<Place>>,
}

impl Ledger {
    pub fn add_stake(&mut self, owner: Owner) {
        for actor in owner.actors() {
            self.stakes.add(actor.get());
        }
    }

    pub fn remove_stake(&mut self, owner: Owner) {
        for actor in owner.actors() {
            self.stakes.remove(actor.get());
        }
    }

    /// Call for each claim of the wait; only the first is filed.
    pub fn add_wait(&mut self, wait: &Wait, place: Place) {
        for actor in wait.suspends.iter().filter(|_| wait.places[0] == place) {
            self.waits.file(actor.get(), place.claim, place);
        }
    }

    pub fn remove_wait(&mut self, wait: &Wait, place: Place) {
        for actor in wait.suspends.iter().filter(|_| wait.places[0] == place) {
            let Some(waits) = self.waits.get_mut(actor.get()) else { continue };
            waits.remove(place.claim);
            if waits.is_empty() {
                self.waits.remove(actor.get());
            }
        }
    }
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
