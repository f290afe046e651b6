//! Explains a deadlock: the shortest chain of waits from the refused request back to itself.

use super::board::Board;
use super::claim::Place;
use super::deadlock::unique;
use super::report::ClaimInfo;
use crate::Key;
use crate::map::{Map, Tally};

/// One link of a deadlock: a key that is waited for, and who is in the way.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CycleStep {
    /// The key.
    pub key: Key,
    /// The request in the way. It needs the next step's key or, in the last step, the caller.
    pub claim: ClaimInfo,
    /// Whether that request holds the key, or is only ahead in the queue.
    pub holding: bool,
}

impl Board<'_, '_> {
    /// Searches breadth first, on a copy where only stuck claims are left. `real` is the original,
    /// in which some of the copy's holders are still waiting.
    pub(super) fn trace_cycle(&self, start: Place, real: &Board) -> Vec<CycleStep> {
        let number = |place: Place| unique(place, place.claim);
        // The claims in the way, and for each the index of the one that led to it.
        let (mut found, mut came_from) = (vec![start], Map::<usize>::default());
        let mut seen_actors = Tally::default();
        let mut index = 0;
        while let Some(claim) = found.get(index).and_then(|place| self.claim(*place)) {
            let mut waits = Vec::new();
            if claim.is_waiting() {
                waits.push(claim.places(&found[index])[0]);
            }
            if index > 0 {
                for actor in claim.owner.actors().filter(|actor| seen_actors.add(actor.get())) {
                    self.add_waits_of(actor.get(), &mut waits);
                }
                if waits.contains(&start) {
                    break;
                }
            }
            for first in &waits {
                for &place in self.claim(*first).map_or(&[][..], |waiter| waiter.places(first)) {
                    // Those ahead of a waiter that has been found were found with it.
                    let is_new = !self.is_next_up(place) && came_from.get(number(place)).is_none();
                    let Some(line) = self.line(place).filter(|_| is_new) else { continue };
                    for ahead in line.claims().map(|claim| line.place(claim)) {
                        if ahead == place {
                            break;
                        }
                        if came_from.get(number(ahead)).is_none() {
                            came_from.add(number(ahead), index);
                            found.push(ahead);
                        }
                    }
                }
            }
            index += 1;
        }

        let mut steps = Vec::new();
        while let Some(&place) = found.get(index).filter(|_| index > 0) {
            if let (Some(key), Some(claim)) = (real.key_at(place), real.claim(place)) {
                let holding = !claim.is_waiting();
                steps.push(CycleStep { key, claim: ClaimInfo::of(claim, self.now), holding });
            }
            index = came_from.get(number(place)).copied().unwrap_or(0);
        }
        steps.reverse();
        steps
    }
}
