//! Explains a deadlock: the shortest chain of waits from the refused request back to itself.

use super::board::Board;
use super::claim::Place;
use super::deadlock::claim_number;
use super::ids::Tally;
use super::report::ClaimInfo;
use crate::Key;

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

impl Board<'_> {
    /// Searches breadth first, on a copy where only stuck claims are left. `real` is the original,
    /// in which some of the copy's holders are still waiting.
    pub(super) fn trace_cycle(&self, start: Place, real: &Board) -> Vec<CycleStep> {
        // Each claim in the way, and the index of the one that led to it.
        let mut found: Vec<(Place, Option<usize>)> = Vec::new();
        let (mut seen_claims, mut seen_actors) = (Tally::default(), Tally::default());
        let mut waits = vec![start];
        let mut current = None;
        loop {
            for wait in waits.drain(..).filter_map(|first| self.claim(first)?.wait.as_ref()) {
                for place in wait.places.iter().filter(|place| !self.is_next_up(**place)) {
                    // Those ahead of a waiter that has been found were found with it.
                    if seen_claims.count(claim_number(*place)) > 0 {
                        continue;
                    }
                    let Some(line) = self.line(*place) else { continue };
                    let ahead = line.claims().take_while(|claim| claim.id != place.claim);
                    let ahead = ahead.map(|claim| line.place(claim));
                    let ahead = ahead.filter(|place| seen_claims.add(claim_number(*place)));
                    found.extend(ahead.map(|place| (place, current)));
                }
            }

            let index = current.map_or(0, |index| index + 1);
            let Some(claim) = found.get(index).and_then(|(place, _)| self.claim(*place)) else {
                return Vec::new();
            };
            current = Some(index);
            waits.extend(claim.wait.as_ref().map(|wait| wait.places[0]));
            for actor in claim.owner.actors().filter(|actor| seen_actors.add(actor.get())) {
                waits.extend(self.waits_of(actor.get()));
            }
            if waits.contains(&start) {
                let chain = std::iter::successors(current, |index| found[*index].1);
                let mut steps: Vec<_> =
                    chain.filter_map(|index| real.step(found[index].0)).collect();
                steps.reverse();
                return steps;
            }
        }
    }

    fn step(&self, place: Place) -> Option<CycleStep> {
        let line = self.line(place)?;
        let claim = line.claim(place.claim)?;
        Some(CycleStep {
            key: Key::new(&line.key),
            claim: ClaimInfo::of(claim, self.now),
            holding: claim.wait.is_none(),
        })
    }
}
