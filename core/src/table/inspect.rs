//! Questions that change nothing.

use std::collections::BTreeMap;

use super::acquire::AcquireError;
use super::shards::{EVERY_SHARD, Table, mask_of};
use crate::backend::link::{Answer, HoldStatus, Receipt};
use crate::callback::Callback;
use crate::state::{Actor, KeyInfo, Ticket};

/// How far a request that had to wait has come.
#[derive(Debug)]
pub enum Progress {
    /// The backend has not said yet whether its keys are free.
    Unanswered,
    Waiting,
    Granted,
    /// The ticket must be handed back.
    Failed(AcquireError),
}

impl Table {
    pub fn progress(&self, ticket: &Ticket) -> Progress {
        if let Some(why) = self.link().and_then(|link| link.loss_of_lenders(ticket)) {
            return Progress::Failed(AcquireError::Lost(why));
        }
        match self.link().and_then(|link| link.answer(ticket)) {
            Some(Answer::Awaited) => Progress::Unanswered,
            Some(Answer::Busy(..)) => Progress::Waiting,
            Some(Answer::Granted(_)) => Progress::Granted,
            Some(Answer::Failed(error)) => Progress::Failed(match error.cycle() {
                Some(cycle) => AcquireError::Deadlock(cycle),
                None => AcquireError::Backend(error),
            }),
            _ if self.is_waiting_here(ticket) => Progress::Waiting,
            Some(Answer::NotSubmitted) => Progress::Unanswered,
            None => Progress::Granted,
        }
    }

    fn is_waiting_here(&self, ticket: &Ticket) -> bool {
        let mask = mask_of(ticket.claims());
        let (is_waiting, _) = self.locked(mask, |shards| shards.is_waiting(ticket));
        is_waiting
    }

    /// Whether another borrower of the same hold is in a waiter's way.
    pub fn waits_for_borrower(&self, ticket: &Ticket) -> bool {
        !ticket.borrowed().is_empty()
            && self.read(mask_of(ticket.claims()), |shards| {
                shards.waits_for_borrower(ticket)
            })
    }

    /// The first few claims ahead of a waiter, on each of its keys.
    pub fn claims_ahead(&self, waiter: &Ticket) -> Vec<KeyInfo> {
        let Some(Answer::Busy(blockers, as_of)) = self.link().and_then(|link| link.answer(waiter))
        else {
            return self.read(mask_of(waiter.claims()), |shards| {
                shards.claims_ahead(waiter)
            });
        };
        let mut blockers = blockers.to_vec();
        for claim in blockers.iter_mut().flat_map(KeyInfo::claims_mut) {
            claim.age += as_of.elapsed();
        }
        blockers
    }

    /// The fence of a granted request, and whether its backend has lost it.
    pub fn status(&self, ticket: &Ticket) -> HoldStatus {
        self.link()
            .map(|link| link.status(ticket))
            .unwrap_or_default()
    }

    /// Keeps the status of a hold that is about to be released.
    pub fn receipt(&self, ticket: &Ticket) -> Receipt {
        self.link()
            .map(|link| link.receipt(ticket))
            .unwrap_or_default()
    }

    /// Runs `callback` when the backend loses the hold, perhaps more than once. Returns whether it already has.
    pub fn on_loss(&self, ticket: &Ticket, callback: &Callback) -> bool {
        if let Some(link) = self.link() {
            link.watch(ticket, callback);
        }
        self.status(ticket).lost.is_some()
    }

    /// Whether a request is granted in this process, and none of its keys has been taken away.
    pub fn is_held(&self, ticket: &Ticket) -> bool {
        self.read(mask_of(ticket.claims()), |shards| shards.is_held(ticket))
    }

    /// Whether a waiter of `thread` stands behind a claim of another thread.
    pub fn waits_for_other_threads(&self, thread: Actor) -> bool {
        self.read(EVERY_SHARD, |shards| shards.waits_for_other_threads(thread))
    }

    /// Whether this process has no request.
    pub fn is_idle(&self) -> bool {
        self.read(EVERY_SHARD, |shards| shards.is_idle())
    }

    /// This process's requests alone, in no order.
    pub fn local_keys(&self) -> Vec<KeyInfo> {
        self.read(EVERY_SHARD, |shards| shards.snapshot())
    }

    /// This process's requests alone, sorted by key.
    pub fn local_snapshot(&self) -> Vec<KeyInfo> {
        let mut keys = self.local_keys();
        keys.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        keys
    }
}

/// A backend's claims, followed by those that still wait in this process.
pub(super) fn merge(there: Vec<KeyInfo>, here: Vec<KeyInfo>) -> Vec<KeyInfo> {
    let mut keys = BTreeMap::from_iter(there.into_iter().map(|entry| (entry.key.clone(), entry)));
    for KeyInfo { key, waiters, .. } in here {
        if !waiters.is_empty() {
            let entry = keys
                .entry(key.clone())
                .or_insert_with(|| KeyInfo::empty(key));
            entry.waiters.extend(waiters);
        }
    }
    keys.into_values().collect()
}
