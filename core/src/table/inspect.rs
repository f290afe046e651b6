//! Questions that change nothing.

use super::acquire::AcquireError;
use super::shards::{EVERY_SHARD, Table, mask_of};
use crate::backend::BackendError;
use crate::backend::link::{Answer, HoldStatus};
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
        match self.link().map(|link| link.answer(ticket)) {
            Some(Answer::Awaited) => Progress::Unanswered,
            Some(Answer::Busy(..)) => Progress::Waiting,
            Some(Answer::Granted(_)) => Progress::Granted,
            Some(Answer::Failed(error)) => Progress::Failed(match error.cycle() {
                Some(cycle) => AcquireError::Deadlock(cycle),
                None => AcquireError::Backend(error),
            }),
            _ if self.locked(mask_of(ticket.own()), |shards| shards.is_waiting(ticket)).0 => {
                Progress::Waiting
            }
            Some(Answer::NotSubmitted) => Progress::Unanswered,
            None => Progress::Granted,
        }
    }

    /// The first few claims ahead of a waiter, on each of its keys.
    pub fn claims_ahead(&self, waiter: &Ticket) -> Vec<KeyInfo> {
        let Some(Answer::Busy(blockers, as_of)) = self.link().map(|link| link.answer(waiter))
        else {
            return self.read(mask_of(waiter.own()), |shards| shards.claims_ahead(waiter));
        };
        let mut blockers = blockers.to_vec();
        blockers
            .iter_mut()
            .flat_map(KeyInfo::claims_mut)
            .for_each(|claim| claim.age += as_of.elapsed());
        blockers
    }

    /// The fence of a granted request, and whether its backend has lost it.
    pub fn status(&self, ticket: &Ticket) -> HoldStatus {
        self.link().map(|link| link.status(ticket)).unwrap_or_default()
    }

    /// Runs `callback` when the backend loses the hold, perhaps more than once. Returns whether it already has.
    pub fn on_loss(&self, ticket: &Ticket, callback: &Callback) -> bool {
        self.link().inspect(|link| link.watch(ticket, callback));
        self.status(ticket).lost.is_some()
    }

    /// Whether a request is granted in this process, and none of its keys has been taken away.
    pub fn is_held(&self, ticket: &Ticket) -> bool {
        self.read(mask_of(ticket.all()), |shards| shards.is_held(ticket))
    }

    /// Whether a waiter of `thread` stands behind a claim of another thread.
    pub fn waits_for_other_threads(&self, thread: Actor) -> bool {
        self.read(EVERY_SHARD, |shards| shards.waits_for_other_threads(thread))
    }

    /// With a backend it blocks until that has answered.
    pub fn is_locked(&self, key: &[u8]) -> Result<bool, BackendError> {
        if self.has_backend() {
            return Ok(self
                .snapshot()?
                .iter()
                .any(|entry| entry.key.as_bytes() == key && !entry.holders.is_empty()));
        }
        let key = self.hash(key);
        Ok(self.shard(key.hash).is_held(key))
    }

    /// Every live key, sorted by its bytes. With a backend it blocks until that has answered.
    pub fn snapshot(&self) -> Result<Vec<KeyInfo>, BackendError> {
        let here = self.local_snapshot();
        let Some(link) = self.link() else { return Ok(here) };
        link.snapshot(here).map(sorted)
    }

    /// Whether this process has no request.
    pub fn is_idle(&self) -> bool {
        self.read(EVERY_SHARD, |shards| shards.is_idle())
    }

    /// This process's requests alone.
    pub fn local_snapshot(&self) -> Vec<KeyInfo> {
        sorted(self.read(EVERY_SHARD, |shards| shards.snapshot()))
    }
}

/// A heap sorts in a fraction of the code that `sort` would add to the WASM build.
fn sorted(keys: Vec<KeyInfo>) -> Vec<KeyInfo> {
    let mut heap = std::collections::BinaryHeap::new();
    (0..)
        .zip(&keys)
        .for_each(|(index, entry): (usize, _)| heap.push(std::cmp::Reverse((&entry.key, index))));
    std::iter::from_fn(|| Some(keys[heap.pop()?.0.1].clone())).collect()
}
