//! Making a request.

use std::time::Duration;

use super::shards::{EVERY_SHARD, Table, mask_of};
use crate::backend::link::BackendLink;
use crate::backend::{BackendError, BackendRequest, ClaimRecord};
use crate::callback::{Callback, Notify};
use crate::key::Key;
use crate::platform;
use crate::state::{
    CycleStep, HoldOptions, KeyInfo, LockedShards, Owner, Revoked, Ticket, WaitOptions, Wakeups,
};

/// A request that was accepted.
#[derive(Debug)]
pub enum Acquisition {
    Held(Ticket),
    /// Its callback runs when there is news, which [`Table::progress`] then gives.
    Waiting(Ticket),
}

/// Why a request does not hold, and will not.
#[derive(Debug)]
pub enum AcquireError {
    /// These were in the way when its time was up.
    Busy(Vec<KeyInfo>),
    QueueFull(Key),
    Deadlock(Vec<CycleStep>),
    Backend(BackendError),
    /// A hold that it borrows was lost. The text says why.
    Lost(String),
}

impl Table {
    /// Holds the keys if they are free and no backend has to be asked.
    #[inline]
    pub fn try_hold(&self, keys: &[&[u8]], hold: &HoldOptions) -> Option<Ticket> {
        if self.has_backend() {
            return None;
        }
        if let [key] = keys
            && !hold.has_details()
        {
            let key = self.hash(key);
            let now = platform::roughly_now();
            if let Some(id) = self.shard(key.hash).hold_idle_key(key, hold, now) {
                return Some(Ticket::one(id));
            }
        }
        self.try_hold_busy_keys(keys, hold)
    }

    #[cold]
    fn try_hold_busy_keys(&self, keys: &[&[u8]], hold: &HoldOptions) -> Option<Ticket> {
        self.note_lease(hold);
        let (keys, mask) = self.hash_all(keys);
        let (ticket, _) = self.locked(mask, |shards| shards.try_hold(&keys, hold));
        ticket
    }

    /// Holds the keys or joins their queues. After an error it has left no trace.
    pub fn acquire(
        &self,
        keys: &[&[u8]],
        hold: &HoldOptions,
        wait: &WaitOptions,
    ) -> Result<Acquisition, AcquireError> {
        match self.link() {
            Some(link) => self.acquire_with_backend(link, keys, hold, wait),
            None => self.acquire_here(keys, hold, wait),
        }
    }

    /// Takes `key` from its holders, ahead of its queue.
    pub fn steal(&self, key: &[u8], hold: &HoldOptions) -> ((Ticket, Revoked), Wakeups) {
        let key = self.hash(key);
        self.locked(EVERY_SHARD, |shards| shards.steal(key, hold))
    }

    /// Changes who must run for a granted request to be released.
    pub fn assign(&self, ticket: &Ticket, owner: Owner) {
        let mask = mask_of(ticket.claims());
        let ((), wakeups) = self.locked(mask, |shards| shards.assign(ticket, owner));
        wakeups.run();
    }

    fn acquire_here(
        &self,
        keys: &[&[u8]],
        hold: &HoldOptions,
        wait: &WaitOptions,
    ) -> Result<Acquisition, AcquireError> {
        let holds_anyone_up =
            !wait.suspends.is_empty() || !hold.within.is_empty() || hold.borrows_from.is_some();
        let checks = self.settings().detect_deadlocks && wait.timeout.is_none() && holds_anyone_up;
        let (keys, mask) = self.hash_all(keys);
        self.note_lease(hold);
        let change = |shards: &mut LockedShards| {
            if let Some(ticket) = shards.try_hold(&keys, hold) {
                return Ok(Acquisition::Held(ticket));
            }
            if wait.timeout == Some(Duration::ZERO) {
                shards.now = platform::now();
                return Err(AcquireError::Busy(shards.claims_on(&keys, hold)));
            }
            if let Some(key) = shards.full_queue(&keys, hold, self.settings().max_waiters) {
                return Err(AcquireError::QueueFull(key));
            }
            let ticket = shards.enqueue(&keys, hold, wait, checks);
            if checks && let Some(cycle) = shards.find_deadlock(&ticket) {
                shards.leave(&ticket);
                return Err(AcquireError::Deadlock(cycle));
            }
            Ok(Acquisition::Waiting(ticket))
        };
        let (result, wakeups) = self.locked(if checks { EVERY_SHARD } else { mask }, change);
        wakeups.run();
        result
    }

    fn acquire_with_backend(
        &self,
        link: &BackendLink,
        keys: &[&[u8]],
        hold: &HoldOptions,
        wait: &WaitOptions,
    ) -> Result<Acquisition, AcquireError> {
        let backend_hold = link.new_hold(wait.callback);
        let callback = &Callback::to(backend_hold.clone());
        let here = self.acquire_here(keys, hold, &WaitOptions { callback, ..*wait })?;
        let is_held_here = matches!(here, Acquisition::Held(_));
        let (Acquisition::Held(ticket) | Acquisition::Waiting(ticket)) = here;
        if let Err(error) = link.join_lenders(&ticket, wait.callback) {
            self.leave_with(ticket, |wakeups| wakeups.run());
            return Err(AcquireError::Backend(error));
        }
        if let Some(why) = link.loss_of_lenders(&ticket) {
            self.leave_with(ticket, |wakeups| wakeups.run());
            return Err(AcquireError::Lost(why));
        }
        if is_held_here && ticket.direct().is_empty() {
            return Ok(Acquisition::Held(ticket));
        }
        if is_held_here {
            backend_hold.notify(0);
        }
        let keys_of = |shards: &LockedShards| {
            let ids = ticket.direct().iter();
            ids.filter_map(|id| shards.key_of(*id)).collect()
        };
        let direct_keys = self.read(mask_of(ticket.direct()), keys_of);
        let mut record = ClaimRecord::new(direct_keys, hold.limit);
        record.label = hold.label.map(Box::from);
        record.call_site = hold.call_site.map(Box::from);
        link.register(
            &backend_hold,
            &ticket,
            BackendRequest::new(record, wait.timeout),
        );
        Ok(Acquisition::Waiting(ticket))
    }
}
