//! One key: its holders, its queue, and who goes from one to the other.
//!
//! The queue is fair because there are only two ways to become a holder. A newcomer may if the
//! queue is empty ([`KeyState::admits_newcomer`]), and otherwise only its head may
//! ([`KeyState::admitted_head`]). The change that makes room also promotes the head, so a key is
//! never free while a waiter wakes up.

use smallvec::SmallVec;

use super::claim::{Actor, Claim, Limit, Owner, Stage};
use super::claim_list::ClaimEntry;
use super::holders::Holders;
use super::queue::Queue;
use super::ticket::ClaimId;
use super::wait_index::WaitIndex;
use super::wakeups::Wakeups;
use crate::platform::Nanos;

/// It has a holder or a waiter, except within a change: the shard then removes it.
#[derive(Default)]
pub(super) struct KeyState {
    /// A resource ID fits without an allocation.
    pub key: SmallVec<[u8; 24]>,
    pub hash: u64,
    pub id: u64,
    pub holders: Holders,
    /// From the first waiter on. The key is then *contested*, and its claims are in the wait index.
    /// A loan is contested from the start, since those who wait for its lender wait for it too.
    pub queue: Option<Box<Queue>>,
    /// Set if this is the state of one holder's borrowers, and not that of the key itself.
    pub loan: Option<Box<Loan>>,
}

/// The terms on which a holder lends a key.
#[derive(Clone, Copy)]
pub(super) struct Loan {
    pub lender: ClaimId,
    /// The lender, or the lender's lender and so on, that holds the key itself.
    pub first_lender: ClaimId,
    /// The most borrowers that hold at once, whatever they accept themselves.
    pub limit: Limit,
}

impl KeyState {
    /// Whether a newcomer may hold at once. Nobody passes a waiter.
    pub fn admits_newcomer(&self, limit: Limit) -> bool {
        self.queue_len() == 0 && self.admits(limit)
    }

    /// The head of the queue, if this key admits it.
    pub fn admitted_head(&self) -> Option<&Claim> {
        self.queue
            .as_ref()?
            .waiters
            .first()
            .filter(|head| self.admits(head.limit))
    }

    fn admits(&self, limit: Limit) -> bool {
        let most = self.loan.as_ref().map_or(Limit::SHARED, |loan| loan.limit);
        self.holders.admit(limit.min(most))
    }

    /// For a state that has no claim yet.
    pub fn become_loan(&mut self, loan: Loan) {
        self.loan = Some(Box::new(loan));
        self.queue = Some(Box::default());
    }

    pub fn lender(&self) -> Option<ClaimId> {
        Some(self.loan.as_ref()?.lender)
    }

    /// Makes the head of the queue a holder, if this key admits it.
    pub fn promote(
        &mut self,
        now: Nanos,
        index: &mut WaitIndex,
        wakeups: &mut Wakeups,
    ) -> Option<()> {
        let id = self.id_of(self.admitted_head()?);
        let (head, callback) = self.queue.as_mut()?.remove(id, index)?;
        self.holders.add(Claim {
            since: now,
            stage: Stage::Holding,
            ..head
        });
        if let Some(callback) = callback {
            wakeups.granted.push(callback);
        }
        Some(())
    }

    /// Adds a holder or a waiter.
    pub fn add(&mut self, (claim, callback): ClaimEntry, index: &mut WaitIndex) {
        let id = self.id_of(&claim);
        if claim.is_waiting() && self.queue.is_none() {
            self.queue = Some(Box::default());
            self.add_to_index(index);
        }
        if self.queue.is_some() {
            index.add_contested(&claim, id);
        }
        match &mut self.queue {
            Some(queue) if claim.is_waiting() => queue.push((claim, callback), id, index),
            _ => self.holders.add(claim),
        }
    }

    /// Removes a holder or a waiter.
    pub fn remove(&mut self, id: ClaimId, index: &mut WaitIndex) -> Option<ClaimEntry> {
        let (claim, callback) = match self.holders.remove(id.claim) {
            Some(holder) => (holder, None),
            None => self.queue.as_mut()?.remove(id, index)?,
        };
        if self.queue.is_some() {
            index.remove_contested(&claim, id);
        }
        Some((claim, callback))
    }

    /// Changes who has to run for a holder to be released.
    pub fn reassign(&mut self, id: ClaimId, owner: Owner, is_actor: bool, index: &mut WaitIndex) {
        let Some(holder) = self.holders.get_mut(id.claim) else {
            return;
        };
        let is_indexed = self.queue.is_some();
        if is_indexed {
            index.remove_contested(holder, id);
        }
        holder.owner = owner;
        holder.is_actor = is_actor;
        if is_indexed {
            index.add_contested(holder, id);
        }
    }

    /// Indexes the claims of a contested key: when it becomes one, or when the index is opened.
    pub fn add_to_index(&mut self, index: &mut WaitIndex) {
        if index.is_open()
            && let Some(queue) = &mut self.queue
        {
            queue.count_threads();
            for claim in self.claims() {
                index.add_contested(claim, self.id_of(claim));
            }
        }
    }

    pub fn is_idle(&self) -> bool {
        self.holders.is_empty() && self.queue_len() == 0
    }

    pub fn id_of(&self, claim: &Claim) -> ClaimId {
        ClaimId {
            hash: self.hash,
            key: self.id,
            claim: claim.id,
        }
    }

    pub fn claim(&self, id: u64) -> Option<&Claim> {
        self.holders
            .get(id)
            .or_else(|| self.queue.as_ref()?.waiters.get(id))
    }

    pub fn waiters(&self) -> impl Iterator<Item = &Claim> {
        self.queue.iter().flat_map(|queue| queue.waiters.iter())
    }

    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.holders.iter().chain(self.waiters())
    }

    pub fn queue_len(&self) -> usize {
        self.queue.as_ref().map_or(0, |queue| queue.waiters.len())
    }

    /// Whether a change here can grant other keys too.
    pub fn has_multi_key_waiters(&self) -> bool {
        self.queue
            .as_ref()
            .is_some_and(|queue| queue.multi_key_waiters > 0)
    }

    /// Each thread that has waiters here, and how many. The wait index must be open.
    pub fn waiting_threads(&self) -> impl Iterator<Item = (Actor, usize)> {
        let threads = self.queue.iter().flat_map(|queue| &queue.threads);
        threads.filter_map(|(thread, waiters)| Some((Actor::new(*thread)?, *waiters)))
    }
}
