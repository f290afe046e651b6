//! One key: its holders, its queue, and the admission rule.
//!
//! The queue is fair because there are only two ways to become a holder. A newcomer may if the
//! queue is empty ([`Line::is_open_to`]), and otherwise only its head may ([`Line::next_up`]). The
//! change that makes room also promotes the head, so a key is never free while a waiter wakes up.

use std::sync::Arc;

use super::claim::{Claim, Limit, Nanos, Owner, Place, Wait};
use super::ledger::Ledger;
use super::roll::Roll;
use crate::map::Few;
use crate::map::{Map, Tally};

#[derive(Default)]
pub(super) struct Line {
    pub key: Few<u8, 24>,
    pub hash: u64,
    pub id: u64,
    /// | `sole` | `crowd` | State                                                 |
    /// |--------|---------|-------------------------------------------------------|
    /// | `None` | `None`  | Idle. Only within a change: the shard then removes it |
    /// | `Some` | `None`  | One holder, and nobody else has come                  |
    /// | `None` | `Some`  | Any holders and waiters                               |
    sole: Option<Claim>,
    crowd: Option<Box<Crowd>>,
}

#[derive(Default)]
struct Crowd {
    holders: Roll,
    queue: Roll,
    /// The holders' limits, smallest first, and how many holders have each.
    limits: Few<(Limit, u32), 2>,
    /// Somebody has waited here, so from then on every claim is a stake in the ledger.
    contested: bool,
    /// Waiters that wait for other keys too.
    tangled: usize,
    /// The threads of the waiters.
    threads: Tally,
    /// Waiters with a lease, and a bound below the shortest.
    queued_leases: (usize, Nanos),
    held_leases: usize,
}

impl Line {
    /// The admission rule: with the newcomer, the holders number no more than their smallest limit.
    pub fn admits(&self, limit: Limit) -> bool {
        let (holders, smallest) = match (&self.sole, &self.crowd) {
            (Some(sole), _) => (1, Some(sole.limit)),
            (_, Some(crowd)) => (crowd.holders.len(), crowd.limits.first().map(|first| first.0)),
            _ => (0, None),
        };
        holders < smallest.unwrap_or(limit).min(limit).get() as usize
    }

    /// Whether a newcomer may hold at once. Nobody passes a waiter.
    pub fn is_open_to(&self, limit: Limit) -> bool {
        self.queue_len() == 0 && self.admits(limit)
    }

    /// The head of the queue, if this key admits it.
    pub fn next_up(&self) -> Option<&Claim> {
        self.crowd.as_ref()?.queue.as_slice().first().filter(|head| self.admits(head.limit))
    }

    /// Makes the head of the queue a holder.
    pub fn promote(&mut self, now: Nanos, ledger: &mut Ledger) -> Option<Arc<Wait>> {
        let place = self.place(self.next_up()?);
        let crowd = self.crowd.as_mut()?;
        let mut claim = crowd.dequeue(place, ledger)?;
        let wait = claim.wait.take();
        claim.since = now;
        crowd.seat(claim);
        wait
    }

    /// Adds a holder or, if the claim has a wait, a waiter.
    #[inline]
    pub fn add(&mut self, claim: Claim, ledger: &mut Ledger) {
        if self.sole.is_none() && self.crowd.is_none() && claim.wait.is_none() {
            self.sole = Some(claim);
        } else {
            self.add_to_crowd(claim, ledger);
        }
    }

    fn add_to_crowd(&mut self, claim: Claim, ledger: &mut Ledger) {
        let place = self.place(&claim);
        let crowd = self.crowd.get_or_insert_default();
        if let Some(sole) = self.sole.take() {
            crowd.seat(sole);
        }
        if claim.wait.is_some() && !crowd.contested {
            crowd.contested = true;
            present(crowd.holders.as_slice()).for_each(|holder| ledger.add_stake(holder.owner));
        }
        if crowd.contested {
            ledger.add_stake(claim.owner);
        }
        match claim.wait {
            Some(_) => crowd.enqueue(claim, place, ledger),
            None => crowd.seat(claim),
        }
    }

    /// Removes a holder or a waiter.
    pub fn remove(&mut self, place: Place, ledger: &mut Ledger) -> Option<Claim> {
        let Some(crowd) = &mut self.crowd else {
            return self.sole.take_if(|sole| sole.id == place.claim);
        };
        let claim = crowd.unseat(place.claim).or_else(|| crowd.dequeue(place, ledger))?;
        if crowd.contested {
            ledger.remove_stake(claim.owner);
        }
        if crowd.holders.len() + crowd.queue.len() == 0 {
            self.crowd = None;
        }
        Some(claim)
    }

    /// Removes the claim if it is all that there is to this line.
    #[inline]
    pub fn remove_sole(&mut self, id: u64) -> bool {
        let alone = self.sole.as_ref().is_some_and(|sole| sole.id == id && sole.guests == 0);
        if alone {
            self.sole = None;
        }
        alone
    }

    pub fn set_owner(&mut self, id: u64, owner: Owner, ledger: &mut Ledger) {
        let contested = self.crowd.as_ref().is_some_and(|crowd| crowd.contested);
        if let Some(holder) = self.holder_mut(id) {
            if contested {
                ledger.remove_stake(holder.owner);
                ledger.add_stake(owner);
            }
            holder.owner = owner;
        }
    }

    pub fn is_idle(&self) -> bool {
        self.sole.is_none() && self.crowd.is_none()
    }

    pub fn place(&self, claim: &Claim) -> Place {
        Place { hash: self.hash, line: self.id, claim: claim.id }
    }

    pub fn claim(&self, id: u64) -> Option<&Claim> {
        match &self.crowd {
            Some(crowd) => crowd.holders.get(id).or_else(|| crowd.queue.get(id)),
            None => self.sole.as_ref().filter(|sole| sole.id == id),
        }
    }

    pub fn holder_mut(&mut self, id: u64) -> Option<&mut Claim> {
        match &mut self.crowd {
            Some(crowd) => crowd.holders.get_mut(id),
            None => self.sole.as_mut().filter(|sole| sole.id == id),
        }
    }

    pub fn holders(&self) -> impl DoubleEndedIterator<Item = &Claim> {
        present(self.crowd.as_ref().map_or(self.sole.as_slice(), |crowd| crowd.holders.as_slice()))
    }

    pub fn waiters(&self) -> impl Iterator<Item = &Claim> {
        present(self.crowd.as_ref().map_or(&[], |crowd| crowd.queue.as_slice()))
    }

    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.holders().chain(self.waiters())
    }

    pub fn queue_len(&self) -> usize {
        self.crowd.as_ref().map_or(0, |crowd| crowd.queue.len())
    }

    /// Whether a change here can grant other keys too.
    pub fn is_tangled(&self) -> bool {
        self.crowd.as_ref().is_some_and(|crowd| crowd.tangled > 0)
    }

    /// Each thread that has waiters here, and how many.
    pub fn waiting_threads(&self) -> impl Iterator<Item = &(u64, usize)> {
        self.crowd.as_ref().map_or(&NO_THREADS, |crowd| &crowd.threads).0.iter()
    }

    pub fn has_leased_holder(&self) -> bool {
        self.crowd.as_ref().is_some_and(|crowd| crowd.held_leases > 0)
    }

    /// No waiter's lease is shorter than this.
    pub fn shortest_queued_lease(&self) -> Option<Nanos> {
        let (count, shortest) = self.crowd.as_ref()?.queued_leases;
        (count > 0).then_some(shortest)
    }
}

static NO_THREADS: Tally = Tally(Map::EMPTY);

fn present(claims: &[Claim]) -> impl DoubleEndedIterator<Item = &Claim> {
    claims.iter().filter(|claim| !claim.has_left)
}

impl Crowd {
    fn seat(&mut self, claim: Claim) {
        let index = self.limits.partition_point(|entry| entry.0 < claim.limit);
        match self.limits.get_mut(index) {
            Some((limit, count)) if *limit == claim.limit => *count += 1,
            _ => self.limits.insert(index, (claim.limit, 1)),
        }
        self.held_leases += usize::from(claim.lease().is_some());
        self.holders.push(claim);
    }

    fn unseat(&mut self, id: u64) -> Option<Claim> {
        let claim = self.holders.remove(id)?;
        let index = self.limits.partition_point(|entry| entry.0 < claim.limit);
        self.limits[index].1 -= 1;
        if self.limits[index].1 == 0 {
            self.limits.remove(index);
        }
        self.held_leases -= usize::from(claim.lease().is_some());
        Some(claim)
    }

    fn enqueue(&mut self, claim: Claim, place: Place, ledger: &mut Ledger) {
        if let Some(wait) = &claim.wait {
            self.tangled += usize::from(wait.places.len() > 1);
            ledger.add_wait(wait, place);
        }
        if let Some(thread) = claim.owner.thread {
            self.threads.add(thread.get());
        }
        if let Some(lease) = claim.lease() {
            let (count, shortest) = self.queued_leases;
            self.queued_leases = (count + 1, if count == 0 { lease } else { shortest.min(lease) });
        }
        self.queue.push(claim);
    }

    fn dequeue(&mut self, place: Place, ledger: &mut Ledger) -> Option<Claim> {
        let claim = self.queue.remove(place.claim)?;
        if let Some(wait) = &claim.wait {
            self.tangled -= usize::from(wait.places.len() > 1);
            ledger.remove_wait(wait, place);
        }
        if let Some(thread) = claim.owner.thread {
            self.threads.remove(thread.get());
        }
        self.queued_leases.0 -= usize::from(claim.lease().is_some());
        Some(claim)
    }
}
