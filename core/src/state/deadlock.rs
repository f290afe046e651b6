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
use super::claim::{Claim, Owner, Place, Stage, Ticket};
use super::cycle::CycleStep;
use super::request::Hashed;
use super::shard::{SHARDS, Shard, shard_of};
use crate::map::{Map, Tally};

impl Board<'_, '_> {
    /// The cycle that the newest wait, at `start`, has closed, if it has.
    pub(super) fn find_deadlock(&self, start: Place) -> Option<Vec<CycleStep>> {
        let claim = self.claim(start)?;
        let places = claim.places(&start);
        if !self.is_waited_for(claim, places) {
            return None;
        }
        let lines = self.lines_leading_back(claim, places)?;

        let mut shards: [Shard; SHARDS] = Default::default();
        let mut shards = shards.each_mut().map(Some);
        let mut rehearsal = Board::new(&mut shards, 0, self.now);
        let claims = rehearsal.copy(self, &lines);
        rehearsal.play_out(claims);
        rehearsal.claim(start)?.is_waiting().then(|| rehearsal.trace_cycle(start, self))
    }

    fn is_waited_for(&self, claim: &Claim, places: &[Place]) -> bool {
        claim.suspends().iter().any(|actor| {
            let owns = [claim.owner.thread, claim.owner.task].contains(&Some(*actor));
            let stakes: usize =
                self.all_shards().map(|shard| shard.ledger.stakes_of(actor.get())).sum();
            stakes > if owns { places.len() } else { 0 }
        })
    }

    /// A place in every line that the wait depends on, if one of them depends on the wait in turn.
    fn lines_leading_back(&self, claim: &Claim, places: &[Place]) -> Option<Vec<Place>> {
        let [mut seen_lines, mut seen_actors, mut seen_waits]: [Tally; 3] = Default::default();
        let mut lines = Vec::new();
        let mut next = places.to_vec();
        let mut index = 0;
        while let Some(&place) = next.get(index) {
            let is_own = index < places.len();
            index += 1;
            let Some(line) = self.line(place).filter(|_| seen_lines.add(unique(place, place.line)))
            else {
                continue;
            };
            lines.push(place);
            let mut depends_on = |actor: u64| {
                if seen_actors.add(actor) {
                    self.add_waits_of(actor, &mut next);
                }
            };
            for holder in line.holders() {
                holder.owner.actors().for_each(|actor| depends_on(actor.get()));
            }
            // A waiter needs its thread, to time out or to let go. The new one is last in each of
            // its lines, so it holds nobody up.
            for &(thread, waiters) in line.waiting_threads() {
                if waiters > 1
                    || !is_own
                    || claim.owner.thread.is_none_or(|own| own.get() != thread)
                {
                    depends_on(thread);
                }
            }
            if line.is_tangled() {
                for waiter in line.waiters() {
                    let here = line.place(waiter);
                    let all = waiter.places(&here);
                    if all.len() > 1 && seen_waits.add(unique(all[0], all[0].claim)) {
                        next.extend_from_slice(all);
                    }
                }
            }
        }
        claim.suspends().iter().any(|actor| seen_actors.count(actor.get()) > 0).then_some(lines)
    }

    /// Recreates some of the lines of `real` on this empty board. Returns their claims' places.
    fn copy(&mut self, real: &Board, lines: &[Place]) -> Vec<Place> {
        let mut places = Vec::new();
        for line in lines.iter().filter_map(|place| real.line(*place)) {
            let shard = self.shard_mut(line.hash);
            shard.open_ledger();
            shard.open(Hashed { hash: line.hash, key: &line.key }, line.id);
            for claim in line.claims() {
                places.push(line.place(claim));
                self.add(line.place(claim), (Claim { guests: 0, ..claim.clone() }, None));
            }
        }
        places
    }

    /// Lets every claim go that can, until none can.
    fn play_out(&mut self, mut claims: Vec<Place>) {
        // For each suspended actor, the claims that could go if it ran.
        let mut held_up: Map<Map<Place>> = Map::default();
        while let Some(place) = claims.pop() {
            let Some(claim) = self.claim(place) else { continue };
            let alone = std::slice::from_ref(&place);
            let (needs, places) = match claim.stage {
                // It comes round again when it is granted.
                Stage::Waiting => continue,
                Stage::WaitingTimed => (Owner::new(claim.owner.thread, None), claim.places(&place)),
                _ if claim.lease().is_some() => (Owner::NOBODY, alone),
                _ => (claim.owner, alone),
            };
            if let Some(actor) = needs.actors().find(|actor| self.is_suspended(actor.get())) {
                held_up.file(actor.get(), unique(place, place.claim), place);
                continue;
            }
            let ticket = Ticket::new(places, places.len());
            self.granted = Some(Vec::new());
            self.leave(&ticket);
            for &granted in self.granted.iter().flatten() {
                claims.push(granted);
                let freed = self.claim(granted).map_or(&[][..], Claim::suspends);
                for actor in freed.iter().filter(|actor| !self.is_suspended(actor.get())) {
                    held_up.add_filed(actor.get(), &mut claims);
                    held_up.remove(actor.get());
                }
            }
        }
    }

    fn is_suspended(&self, actor: u64) -> bool {
        self.all_shards().any(|shard| shard.ledger.is_suspended(actor))
    }

    /// Adds the first place of each wait that suspends `actor`.
    pub(super) fn add_waits_of(&self, actor: u64, places: &mut Vec<Place>) {
        self.all_shards().for_each(|shard| shard.ledger.add_waits_of(actor, places));
    }
}

/// The numbers of lines and claims repeat from shard to shard; this does not.
pub(super) fn unique(place: Place, number: u64) -> u64 {
    number * SHARDS as u64 + shard_of(place.hash) as u64
}
