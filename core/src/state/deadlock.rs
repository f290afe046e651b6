//! Whether a new wait can ever end.
//!
//! No wait was stuck before this one, since it would have been refused. So this one is stuck only
//! if something that it waits for depends on an actor that it suspends. Three tests, each dearer
//! than the last and reached more rarely, decide:
//!
//! 1. Does anyone wait where those actors have a claim? A look-up in the ledger.
//! 2. Do the keys lead back to those actors? This walks keys and holders, not queues.
//! 3. If everyone who can move does, is the wait granted? A copy of those keys is played forward
//!    under the ordinary rules, so limits, sharing and queue order need no second definition.

use super::board::Board;
use super::claim::{Claim, Owner, Place, Places, Ticket, Wait};
use super::cycle::CycleStep;
use super::ids::{IdMap, Tally};
use super::line::Line;
use super::request::Hashed;
use super::shard::{SHARDS, Shard, shard_of};

impl Board<'_> {
    /// The cycle that the newest wait, at `start`, has closed, if it has.
    pub(super) fn find_deadlock(&self, start: Place) -> Option<Vec<CycleStep>> {
        let claim = self.claim(start)?;
        let wait = claim.wait.as_ref()?;
        if !self.is_waited_for(claim, wait) {
            return None;
        }
        let lines = self.lines_leading_back(claim, wait)?;

        let mut shards: [Shard; SHARDS] = Default::default();
        let mut rehearsal = Board::new(shards.each_mut().map(Some), self.now);
        let claims = rehearsal.copy(&lines);
        rehearsal.play_out(claims);
        rehearsal.claim(start)?.wait.as_ref()?;
        Some(rehearsal.trace_cycle(start, self))
    }

    fn is_waited_for(&self, claim: &Claim, wait: &Wait) -> bool {
        wait.suspends.iter().any(|actor| {
            let owns = claim.owner.actors().any(|owner| owner == *actor);
            let stakes: usize =
                self.all_shards().map(|shard| shard.ledger.stakes(actor.get())).sum();
            stakes > if owns { wait.places.len() } else { 0 }
        })
    }

    /// Every line that the wait depends on, if one of them depends on the wait in turn.
    fn lines_leading_back(&self, claim: &Claim, wait: &Wait) -> Option<Vec<&Line>> {
        let mut lines = Vec::new();
        let mut leads_back = false;
        let (mut seen_lines, mut seen_actors) = (Tally::default(), Tally::default());
        let (mut seen_waits, mut own_lines) = (Tally::default(), Tally::default());
        for place in &wait.places {
            own_lines.add(line_number(*place));
        }
        let mut next = wait.places.to_vec();
        while let Some(place) = next.pop() {
            let Some(line) = self.line(place).filter(|_| seen_lines.add(line_number(place))) else {
                continue;
            };
            lines.push(line);

            // A waiter needs its thread, to time out or to let go. The new one is last in each of
            // its lines, so it holds nobody up.
            let newcomer = claim.owner.thread.filter(|_| own_lines.count(line_number(place)) > 0);
            let threads = line.waiting_threads().filter_map(|(thread, waiters)| {
                (waiters > 1 || newcomer.is_none_or(|own| own.get() != thread)).then_some(thread)
            });
            let holders = line.holders().flat_map(|holder| holder.owner.actors());
            for actor in holders.map(|actor| actor.get()).chain(threads) {
                if !seen_actors.add(actor) {
                    continue;
                }
                leads_back |= wait.suspends.iter().any(|suspended| suspended.get() == actor);
                next.extend(self.waits_of(actor));
            }

            if line.is_tangled() {
                for other in line.waiters().filter_map(|waiter| waiter.wait.as_ref()) {
                    if other.places.len() > 1 && seen_waits.add(claim_number(other.places[0])) {
                        next.extend_from_slice(&other.places);
                    }
                }
            }
        }
        leads_back.then_some(lines)
    }

    /// Recreates `lines` on this empty board, and returns the places of their claims.
    fn copy(&mut self, lines: &[&Line]) -> Vec<Place> {
        let mut places = Vec::new();
        for line in lines {
            self.shard_mut(line.hash).open(Hashed { hash: line.hash, key: &line.key }, line.id);
            for claim in line.claims() {
                places.push(line.place(claim));
                self.add(line.place(claim), Claim { guests: 0, ..claim.clone() });
            }
        }
        places
    }

    /// Lets every claim go that can, until none can.
    fn play_out(&mut self, mut claims: Vec<Place>) {
        let mut held_up: IdMap<Vec<Place>> = IdMap::default();
        while let Some(place) = claims.pop() {
            let Some(claim) = self.claim(place) else { continue };
            let (needs, places) = match &claim.wait {
                // It comes round again when it is granted.
                Some(wait) if !wait.timed => continue,
                Some(wait) => (Owner::new(claim.owner.thread, None), wait.places.clone()),
                None if claim.lease().is_some() => (Owner::NOBODY, Places::from_buf([place])),
                None => (claim.owner, Places::from_buf([place])),
            };
            if let Some(actor) = needs.actors().find(|actor| self.is_suspended(actor.get())) {
                held_up.entry(actor.get()).or_default().push(place);
                continue;
            }
            self.leave(&Ticket { places, reentered: 0 });
            for wait in std::mem::take(&mut self.wakeups.granted) {
                claims.extend_from_slice(&wait.places);
                for actor in wait.suspends.iter().filter(|actor| !self.is_suspended(actor.get())) {
                    claims.extend(held_up.remove(&actor.get()).unwrap_or_default());
                }
            }
        }
    }

    fn is_suspended(&self, actor: u64) -> bool {
        self.all_shards().any(|shard| shard.ledger.suspends(actor))
    }

    /// The first place of each wait that suspends `actor`.
    pub(super) fn waits_of(&self, actor: u64) -> impl Iterator<Item = Place> {
        self.all_shards().flat_map(move |shard| shard.ledger.waits(actor))
    }
}

/// Numbers repeat from shard to shard; these do not.
fn line_number(place: Place) -> u64 {
    place.line * SHARDS as u64 + shard_of(place.hash) as u64
}

pub(super) fn claim_number(place: Place) -> u64 {
    place.claim * SHARDS as u64 + shard_of(place.hash) as u64
}
