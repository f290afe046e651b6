//! The changes that requests make: hold, wait, leave. Each is one step, over all of its keys.
//!
//! A request for several keys joins all their queues in the same step. Any two requests therefore
//! stand in the same order in every queue that they share, and cannot wait for each other.

use std::sync::Arc;

use super::claim::{Claim, Nanos, Owner, Place, Places, Terms, Ticket, Wait};
use super::line::Line;
use super::request::{Ask, Hashed, Patience, Refusal};
use super::shard::{SHARDS, Shard, shard_of};
use crate::Key;
use crate::map::{Few, few};
use crate::wait::Callback;

/// The waiters that a change granted. Run and drop them only after the shards are unlocked.
#[derive(Default)]
#[must_use = "granted waiters sleep for ever unless they are woken"]
pub struct Wakeups {
    pub(super) granted: Few<Arc<Wait>, 1>,
    /// Dropping a callback may run foreign code too.
    withdrawn: Option<Arc<Wait>>,
}

impl Wakeups {
    /// For a caller that has a shorter way to some of the waiters than [`Wakeups::run`].
    pub fn callbacks(&self) -> impl Iterator<Item = &Callback> {
        self.granted.iter().map(|wait| &wait.callback)
    }

    #[inline]
    pub fn run(self) {
        self.callbacks().for_each(Callback::run);
    }
}

/// The shards that one change may touch, and the time at which it happens.
pub(crate) struct Board<'a, 's> {
    /// A run of the table's shards, starting with number `first`.
    shards: &'a mut [Option<&'s mut Shard>],
    first: usize,
    pub(super) now: Nanos,
    pub wakeups: Wakeups,
}

impl<'a, 's> Board<'a, 's> {
    pub fn new(shards: &'a mut [Option<&'s mut Shard>], first: usize, now: Nanos) -> Self {
        Self { shards, first, now, wakeups: Wakeups::default() }
    }

    pub fn at(&mut self, now: Nanos) -> &Self {
        self.now = now;
        self
    }

    /// Grants all the keys now, or changes nothing. `keys` has no repeats.
    pub fn try_hold(&mut self, keys: &[Hashed], ask: &Ask) -> Option<Ticket> {
        let free = keys.iter().all(|key| {
            let line = self.shard(key.hash).find(*key);
            line.is_none_or(|line| line.is_open_to(ask.limit) || reenterable(line, ask).is_some())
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
            Some(line) => line.queue_len() >= max_waiters && reenterable(line, ask).is_none(),
            None => false,
        });
        if let Some(key) = full {
            return Err(Refusal::QueueFull(Key::new(key.key)));
        }
        let ticket = self.join(keys, ask, Some(patience));
        match (!patience.suspends.is_empty())
            .then(|| self.find_deadlock(ticket.places[0]))
            .flatten()
        {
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
        for (index, place) in ticket.places.iter().enumerate() {
            whole &= self.drop_user(*place, index < own);
        }
        self.settle(&ticket.places);
        whole
    }

    /// Whether leaving could grant a request that has other keys as well.
    pub fn reaches_further(&self, ticket: &Ticket) -> bool {
        ticket.places.iter().any(|place| self.line(*place).is_some_and(Line::is_tangled))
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
        let mut places = Places::new();
        let mut reentered = Places::new();
        for key in keys {
            let shard = self.shard_mut(key.hash);
            match shard.find(*key).and_then(|line| reenterable(line, ask)) {
                Some(host) => reentered.push(host),
                None => places.push(shard.reserve(*key)),
            }
        }
        let terms = (ask.label.is_some() || ask.lease.is_some()).then(|| {
            let label = ask.label.map(Box::from);
            Arc::new(Terms { label, lease: ask.lease, places: few::<_, 1>(&places) })
        });
        let wait = patience.map(|patience| {
            Arc::new(Wait {
                places: few::<_, 1>(&places),
                suspends: few::<_, 2>(patience.suspends),
                timed: patience.timed,
                callback: patience.callback.clone(),
            })
        });
        for place in &places {
            let claim = Claim {
                id: place.claim,
                since: self.now,
                owner: ask.owner,
                limit: ask.limit,
                guests: 0,
                lent: false,
                has_left: false,
                terms: terms.clone(),
                wait: wait.clone(),
            };
            self.add(*place, claim);
        }
        for place in &reentered {
            if let Some(host) = self.holder_mut(*place) {
                host.guests += 1;
                host.lent |= ask.owner == Owner::NOBODY;
            }
        }
        places.extend_from_slice(&reentered);
        Ticket { places, reentered: reentered.len() as u32 }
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
        let Some(claim) = shard.remove(place) else { return false };
        if claim.wait.is_some() {
            self.wakeups.withdrawn = claim.wait;
        }
        true
    }

    /// Grants everything that a change to these lines has made possible.
    pub(super) fn settle(&mut self, changed: &[Place]) {
        let mut lines = few::<_, 1>(changed);
        let mut next = 0;
        while let Some(&changed) = lines.get(next) {
            next += 1;
            while let Some(places) = self.grantable(changed) {
                let now = self.now;
                let mut granted = None;
                for place in &places {
                    if let Some((line, ledger)) = self.shard_mut(place.hash).line_mut(*place) {
                        granted = line.promote(now, ledger);
                    }
                }
                if let Some(wait) = granted {
                    self.wakeups.granted.push(wait);
                }
                // Its other keys have new heads now, which they may admit as well.
                if places.len() > 1 {
                    lines.extend_from_slice(&places);
                }
            }
        }
    }

    /// The places of this line's first waiter, if it is first and admitted on all its keys.
    fn grantable(&self, on: Place) -> Option<Places> {
        let wait = self.line(on)?.next_up()?.wait.as_ref()?;
        let ready = wait.places.len() == 1 || wait.places.iter().all(|own| self.is_next_up(*own));
        ready.then(|| few::<_, 1>(&wait.places))
    }

    pub(super) fn is_next_up(&self, place: Place) -> bool {
        self.line(place).and_then(Line::next_up).is_some_and(|head| head.id == place.claim)
    }

    pub(super) fn add(&mut self, place: Place, claim: Claim) {
        if let Some((line, ledger)) = self.shard_mut(place.hash).line_mut(place) {
            line.add(claim, ledger);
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

/// A hold on this key that the request may share: its own caller's, and at least as strict.
fn reenterable(line: &Line, ask: &Ask) -> Option<Place> {
    if ask.reenters.is_empty() {
        return None;
    }
    let host = line.holders().rev().find(|holder| {
        let actor = holder.owner.task.or(holder.owner.thread);
        holder.limit <= ask.limit && actor.is_some_and(|actor| ask.reenters.contains(&actor))
    })?;
    Some(line.place(host))
}
