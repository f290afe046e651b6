//! The changes that requests make: hold, wait, leave. Each is one step, over all of its keys.
//!
//! A request for several keys joins all their queues in the same step. Any two requests therefore
//! stand in the same order in every queue that they share, and cannot wait for each other.

use std::sync::Arc;

use super::claim::{Claim, Nanos, Owner, Place, Stage, Terms, Ticket};
use super::line::Line;
use super::request::{Ask, Hashed, Patience, Refusal};
use super::roll::Row;
use super::shard::{SHARDS, Shard, shard_of};
use super::wakeups::Wakeups;
use crate::Key;
use crate::few::{Few, few};

/// The shards that one change may touch, and the time at which it happens.
pub(crate) struct Board<'a, 's> {
    /// A run of the table's shards, starting with number `first`.
    shards: &'a mut [Option<&'s mut Shard>],
    first: usize,
    pub(super) now: Nanos,
    pub wakeups: Wakeups,
    /// The claims that it has granted, if anyone has asked for them.
    pub(super) granted: Option<Vec<Place>>,
}

impl<'a, 's> Board<'a, 's> {
    pub fn new(shards: &'a mut [Option<&'s mut Shard>], first: usize, now: Nanos) -> Self {
        Self { shards, first, now, wakeups: Wakeups::default(), granted: None }
    }

    pub fn at(&mut self, now: Nanos) -> &Self {
        self.now = now;
        self
    }

    /// Grants all the keys now, or changes nothing. `keys` has no repeats.
    pub fn try_hold(&mut self, keys: &[Hashed], ask: &Ask) -> Option<Ticket> {
        let free = keys.iter().all(|key| {
            let line = self.shard(key.hash).find(*key);
            line.is_none_or(|line| line.is_open_to(ask.limit) || self.host_for(*key, ask).is_some())
        });
        free.then(|| self.join(keys, ask, None))
    }

    /// Queues a request that [`Board::try_hold`] turned down in this same step.
    ///
    /// If the wait suspends anyone, the board must have every shard.
    pub fn enqueue(
        &mut self,
        keys: &[Hashed],
        ask: &Ask,
        patience: &Patience,
        max_waiters: usize,
    ) -> Result<Ticket, Refusal> {
        let full = keys.iter().find(|key| match self.shard(key.hash).find(**key) {
            Some(line) => line.queue_len() >= max_waiters && self.host_for(**key, ask).is_none(),
            None => false,
        });
        if let Some(key) = full {
            return Err(Refusal::QueueFull(Key::new(key.key)));
        }
        if patience.suspends.is_empty() {
            return Ok(self.join(keys, ask, Some(patience)));
        }
        self.shards.iter_mut().flatten().for_each(|shard| shard.open_ledger());
        let ticket = self.join(keys, ask, Some(patience));
        match self.find_deadlock(ticket.places()[0]) {
            None => Ok(ticket),
            Some(cycle) => {
                self.leave(&ticket);
                Err(Refusal::Deadlock(cycle))
            }
        }
    }

    /// Releases a hold or withdraws a wait: whichever the request is by now. Returns false if any
    /// of its claims had been taken away.
    ///
    /// If it [reaches further](Board::reaches_further), the board must have every shard.
    pub fn leave(&mut self, ticket: &Ticket) -> bool {
        let own = ticket.split().0.len();
        let mut whole = true;
        for (index, place) in ticket.places().iter().enumerate() {
            whole &= self.drop_user(*place, index < own);
        }
        self.settle(ticket.places());
        whole
    }

    /// Whether leaving could grant a request that has other keys as well.
    pub fn reaches_further(&self, ticket: &Ticket) -> bool {
        ticket.places().iter().any(|place| self.line(*place).is_some_and(Line::is_tangled))
    }

    /// Changes who must run for a granted request to be released.
    pub fn assign(&mut self, ticket: &Ticket, owner: Owner) {
        let (own, reentered) = ticket.split();
        for place in own {
            if let Some((line, ledger)) = self.shard_mut(place.hash).line_mut(*place) {
                line.set_owner(place.claim, owner, ledger);
            }
        }
        for place in reentered {
            if let Some(host) = self.holder_mut(*place) {
                host.lent |= owner == Owner::NOBODY;
            }
        }
    }

    /// Leaves a claim on each key, as a waiter if there is `patience` and as a holder if not.
    pub(super) fn join(
        &mut self,
        keys: &[Hashed],
        ask: &Ask,
        patience: Option<&Patience>,
    ) -> Ticket {
        let mut places = Few::<Place, 4>::new();
        let mut reentered = Vec::new();
        for key in keys {
            match self.host_for(*key, ask) {
                Some(host) => reentered.push(host),
                None => places.push(self.shard_mut(key.hash).reserve(*key)),
            }
        }
        let own = places.len();
        let suspends = patience.map_or(&[][..], |patience| patience.suspends);
        let is_involved = patience.is_some() && (own > 1 || !suspends.is_empty());
        let terms = (is_involved || ask.label.is_some() || ask.lease.is_some()).then(|| {
            Arc::new(Terms {
                label: ask.label.map(Box::from),
                lease: ask.lease,
                places: few::<_, 1>(&places),
                suspends: few::<_, 2>(suspends),
            })
        });
        let stage = patience.map_or(Stage::Holding, Patience::stage);
        let mut callback = patience.map(|patience| patience.callback.clone());
        for place in &places {
            let claim =
                Claim { terms: terms.clone(), ..Claim::new(place.claim, ask, stage, self.now) };
            self.add(*place, (claim, callback.take()));
        }
        for place in reentered {
            if let Some(host) = self.holder_mut(place) {
                host.guests += 1;
                host.lent |= ask.owner == Owner::NOBODY;
            }
            places.push(place);
        }
        Ticket::new(&places, own)
    }

    /// A hold on `key` that the request may share: its own caller's, and at least as strict.
    fn host_for(&self, key: Hashed, ask: &Ask) -> Option<Place> {
        if ask.reenters.is_empty() {
            return None;
        }
        let line = self.shard(key.hash).find(key)?;
        let hosts = line.holders().filter(|holder| {
            let actor = holder.owner.task.or(holder.owner.thread);
            holder.limit <= ask.limit && actor.is_some_and(|actor| ask.reenters.contains(&actor))
        });
        Some(line.place(hosts.last()?))
    }

    /// Takes one user off a claim, and the claim off its line if that was the last.
    fn drop_user(&mut self, place: Place, first_user: bool) -> bool {
        let shard = self.shard_mut(place.hash);
        let Some((line, ledger)) = shard.line_mut(place) else { return false };
        if let Some(claim) = line.holder_mut(place.claim).filter(|claim| claim.guests > 0) {
            claim.guests -= 1;
            if first_user && claim.lent {
                line.set_owner(place.claim, Owner::NOBODY, ledger);
            }
            return true;
        }
        let Some((_, callback)) = shard.remove(place) else { return false };
        if callback.is_some() {
            self.wakeups.withdrawn = callback;
        }
        true
    }

    /// Grants everything that a change to these lines has made possible.
    pub(super) fn settle(&mut self, changed: &[Place]) {
        let mut lines = few::<_, 4>(changed);
        let mut next = 0;
        while let Some(&changed) = lines.get(next) {
            next += 1;
            while let Some(places) = self.grantable(changed) {
                for place in &places {
                    let shard = self.shards[shard_of(place.hash) - self.first].as_mut();
                    if let Some((line, ledger)) = shard.expect(UNLOCKED).line_mut(*place) {
                        line.promote(self.now, ledger, &mut self.wakeups);
                    }
                }
                if let Some(granted) = &mut self.granted {
                    granted.extend_from_slice(&places);
                }
                // Its other keys have new heads now, which they may admit as well.
                if places.len() > 1 {
                    lines.extend_from_slice(&places);
                }
            }
        }
    }

    /// The places of this line's first waiter, if it is first and admitted on all its keys.
    fn grantable(&self, on: Place) -> Option<Few<Place, 4>> {
        let line = self.line(on)?;
        let head = line.next_up()?;
        let own = line.place(head);
        let places = head.places(&own);
        let ready = places.iter().all(|place| *place == own || self.is_next_up(*place));
        ready.then(|| few::<_, 4>(places))
    }

    pub(super) fn is_next_up(&self, place: Place) -> bool {
        self.line(place).and_then(Line::next_up).is_some_and(|head| head.id == place.claim)
    }

    /// Adds a holder or a waiter.
    pub(super) fn add(&mut self, place: Place, row: Row) {
        match self.shard_mut(place.hash).line_mut(place) {
            Some((line, ledger)) if row.0.is_waiting() => line.enqueue(row, ledger),
            Some((line, ledger)) => line.seat(row.0, ledger),
            None => {}
        }
    }

    pub(super) fn line(&self, place: Place) -> Option<&Line> {
        self.shard(place.hash).line(place)
    }

    pub(super) fn claim(&self, place: Place) -> Option<&Claim> {
        self.line(place)?.claim(place.claim)
    }

    fn holder_mut(&mut self, place: Place) -> Option<&mut Claim> {
        self.shard_mut(place.hash).line_mut(place)?.0.holder_mut(place.claim)
    }

    pub(super) fn shard(&self, hash: u64) -> &Shard {
        self.shards[shard_of(hash) - self.first].as_deref().expect(UNLOCKED)
    }

    pub(super) fn shard_mut(&mut self, hash: u64) -> &mut Shard {
        self.shards[shard_of(hash) - self.first].as_deref_mut().expect(UNLOCKED)
    }

    pub(super) fn all_shards(&self) -> impl Iterator<Item = &Shard> {
        assert!(self.shards.len() == SHARDS, "{UNLOCKED}");
        self.shards.iter().map(|shard| shard.as_deref().expect(UNLOCKED))
    }
}

const UNLOCKED: &str = "the table locks every shard that a change touches";
