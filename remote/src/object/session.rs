//! One life of a table in a bucket: an id with a lease. All its requests end with it.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use tokio::time::sleep;

use super::claims::Claims;
use super::layout::Name;
use super::leases::{Heartbeat, Leases, Lookout};
use super::storage::{Objects, Race, Storage, Version};
use crate::lease::Lease;
use crate::retry::{Cause, StoreFailure};
use crate::store::new_session_id;

const FIRST_POLL: Duration = Duration::from_millis(20);
const SLOWEST_POLL: Duration = Duration::from_secs(1);

/// What outlasts a session, and what all its requests share. They run on one thread.
pub struct Table<O> {
    pub storage: Storage<O>,
    pub claims: RefCell<Claims>,
    pub lookout: Lookout,
    /// Whether the store has been seen to refuse a write on a false condition.
    pub honours_conditions: Cell<bool>,
}

impl<O: Objects> Table<O> {
    pub fn new(storage: Storage<O>) -> Self {
        Self {
            storage,
            claims: RefCell::default(),
            lookout: Lookout::default(),
            honours_conditions: Cell::new(false),
        }
    }

    /// The time between two reads, for a wait that began at `since`.
    pub fn poll_interval(&self, since: Duration) -> Duration {
        let waited = self.storage.now().saturating_sub(since);
        let slowest = SLOWEST_POLL.min(self.storage.ttl / 30);
        let interval = (waited / 8).clamp(FIRST_POLL, slowest);
        interval.mul_f64(0.75 + fastrand::f64() / 4.0)
    }

    /// What to tell a waiter whose time runs out while others keep writing first.
    pub fn keeps_changing(&self, name: Name) -> StoreFailure {
        let name = self.storage.objects.describe(name);
        StoreFailure::new(Cause::Busy, format!("others keep writing {name} first"))
    }
}

/// An id and its lease.
pub struct Session {
    pub id: String,
    pub lease: RefCell<Lease>,
    sequence: Cell<u64>,
    /// The sequence number of the last heartbeat that was acknowledged, and when that was.
    acknowledged: Cell<Option<(u64, Duration)>>,
}

/// What a heartbeat found.
pub enum Renewal {
    /// The lease counts from this time, when the write went out.
    Sent(Duration),
    /// The lease had been removed, so others take this session for dead.
    Gone,
}

impl Session {
    pub fn new(ttl: Duration) -> Self {
        Self {
            id: new_session_id(),
            lease: RefCell::new(Lease::new(ttl)),
            sequence: Cell::new(0),
            acknowledged: Cell::new(None),
        }
    }

    pub fn lost_at(&self) -> Option<Duration> {
        self.lease.borrow().lost_at()
    }

    pub fn has_lapsed(&self, now: Duration) -> bool {
        self.lost_at().is_some_and(|lost_at| now >= lost_at)
    }

    /// Writes a heartbeat. Few sessions share an object, so it seldom has to try again.
    pub async fn renew(&self, storage: &Storage<impl Objects>) -> Result<Renewal, StoreFailure> {
        loop {
            let began = storage.now();
            let mut version = self.read_lease(storage).await?;
            let sessions = &mut version.document.sessions;
            if self.lease.borrow().has_begun() && !sessions.contains_key(&self.id) {
                return Ok(Renewal::Gone);
            }
            sessions.retain(|_, other| !other.has_expired_by(version.modified_ms));
            let sequence = self.sequence.get() + 1;
            self.sequence.set(sequence);
            let heartbeat = Heartbeat {
                sequence,
                lease_ms: self.lease.borrow().time_in_store().as_millis() as u64,
                renewed: None,
            };
            sessions.insert(self.id.clone(), heartbeat);
            let sent = storage.now();
            let name = Name::lease_of(&self.id);
            if storage.write(name, &mut version).await? == Race::Won {
                self.acknowledged.set(Some((sequence, storage.now())));
                return Ok(Renewal::Sent(sent));
            }
            sleep((storage.now() - began).mul_f64(fastrand::f64())).await;
        }
    }

    /// Reads the object of this session's lease. The time of its last heartbeat gives the server's clock.
    pub async fn read_lease(
        &self,
        storage: &Storage<impl Objects>,
    ) -> Result<Version<Leases>, StoreFailure> {
        let version: Version<Leases> = storage.read(Name::lease_of(&self.id)).await?;
        if let Some((sequence, acknowledged)) = self.acknowledged.get()
            && let Some(own) = version.document.sessions.get(&self.id)
            && own.sequence == sequence
            && let Some(renewed) = own.renewed
        {
            storage.set_server_time(renewed, acknowledged);
        }
        Ok(version)
    }
}
