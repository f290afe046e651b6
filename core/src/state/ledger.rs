//! A shard's index by actor, for deadlock detection. Keys that nobody waits for never touch it.

use super::claim::{Owner, Place, Wait};
use super::ids::{IdMap, Tally, trim};

#[derive(Default)]
pub(super) struct Ledger {
    /// How many claims each actor owns on contested keys. Nobody waits for an actor with none.
    stakes: Tally,
    /// The waits that suspend each actor, filed in the shard of their first key.
    waits: IdMap<Waits>,
}

/// Most actors have one wait. A batch or a JavaScript scope may have any number.
enum Waits {
    One(Place),
    Many(IdMap<Place>),
}

impl Ledger {
    pub fn stakes(&self, actor: u64) -> usize {
        self.stakes.count(actor)
    }

    pub fn waits(&self, actor: u64) -> impl Iterator<Item = Place> {
        let (one, many) = match self.waits.get(&actor) {
            Some(Waits::One(place)) => (Some(place), None),
            Some(Waits::Many(places)) => (None, Some(places.values())),
            None => (None, None),
        };
        one.into_iter().chain(many.into_iter().flatten()).copied()
    }

    pub fn suspends(&self, actor: u64) -> bool {
        self.waits.contains_key(&actor)
    }

    pub fn add_stake(&mut self, owner: Owner) {
        for actor in owner.actors() {
            self.stakes.add(actor.get());
        }
    }

    pub fn remove_stake(&mut self, owner: Owner) {
        owner.actors().for_each(|actor| self.stakes.remove(actor.get()));
    }

    /// Call for each claim of the wait; only the first is filed.
    pub fn add_wait(&mut self, wait: &Wait, place: Place) {
        for actor in wait.suspends.iter().filter(|_| wait.places[0] == place) {
            let waits = self.waits.entry(actor.get()).or_insert(Waits::One(place));
            match waits {
                Waits::One(only) if *only == place => {}
                Waits::One(other) => {
                    let mut both = IdMap::default();
                    both.insert(other.claim, *other);
                    both.insert(place.claim, place);
                    *waits = Waits::Many(both);
                }
                Waits::Many(places) => drop(places.insert(place.claim, place)),
            }
        }
    }

    pub fn remove_wait(&mut self, wait: &Wait, place: Place) {
        for actor in wait.suspends.iter().filter(|_| wait.places[0] == place) {
            if let Some(Waits::Many(places)) = self.waits.get_mut(&actor.get()) {
                places.remove(&place.claim);
                if !places.is_empty() {
                    trim(places);
                    continue;
                }
            }
            self.waits.remove(&actor.get());
            trim(&mut self.waits);
        }
    }
}
