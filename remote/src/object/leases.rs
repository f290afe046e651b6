//! The sessions' leases, and telling whether another session is alive. The document is a stored format.
//!
//! Leases have objects of their own. So a heartbeat is one write however many keys are held, and it does
//! not compete with those who wait for them. A session's id is never used again once its own deadline has
//! passed, so a session that is found dead stays dead.
//!
//! A lease is written before its session's first claim. A session is dead when its lease is missing, when
//! the server's clock is past it, or when a reader has seen its sequence number stand still for that long.
//! Whoever finds a dead session in its way removes it from that queue.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::layout::Name;
use super::storage::{Document, Objects, PRECISION_MS, Storage};
use crate::retry::StoreFailure;

/// A lease is nine tenths of the `ttl`. With this many looks in it, a death is seen within the `ttl`.
const LOOKS_PER_LEASE: u32 = 24;

/// A process remembers this many other sessions before it forgets those that it no longer watches.
const MOST_WATCHES: usize = 1024;

/// One object's sessions, by id.
#[derive(Default, Serialize, Deserialize)]
pub struct Leases {
    pub sessions: BTreeMap<String, Heartbeat>,
}

/// A session's last sign of life.
#[derive(Serialize, Deserialize)]
pub struct Heartbeat {
    pub sequence: u64,
    pub lease_ms: u64,
    /// On the server's clock.
    pub renewed: Option<u64>,
}

impl Heartbeat {
    pub fn has_expired_by(&self, server_ms: u64) -> bool {
        let lasts_ms = self.lease_ms.saturating_add(PRECISION_MS);
        self.renewed
            .is_some_and(|renewed| renewed.saturating_add(lasts_ms) <= server_ms)
    }
}

impl Document for Leases {
    fn stamp(&mut self, modified_ms: u64) {
        for heartbeat in self.sessions.values_mut() {
            heartbeat.renewed.get_or_insert(modified_ms);
        }
    }
}

/// When a read went out. Whatever was written before then shows in its answer.
#[derive(Clone, Copy)]
pub struct Asked {
    here: Duration,
    server_ms: u64,
}

impl Asked {
    pub fn now(storage: &Storage<impl Objects>) -> Self {
        Self {
            here: storage.now(),
            server_ms: storage.server_ms(),
        }
    }
}

/// The last sequence number that a session was seen with, and since when.
#[derive(Default)]
pub struct Sighting(Option<(u64, Duration)>);

impl Sighting {
    /// A session has expired when the server's clock says so, or when it has been silent for a lease.
    pub fn shows_expiry(&mut self, heartbeat: &Heartbeat, asked: Asked, now: Duration) -> bool {
        self.0.take_if(|(seen, _)| *seen != heartbeat.sequence);
        let (_, since) = *self.0.get_or_insert((heartbeat.sequence, now));
        let silent_for = asked.here.saturating_sub(since);
        silent_for >= Duration::from_millis(heartbeat.lease_ms)
            || heartbeat.has_expired_by(asked.server_ms)
    }
}

/// What this process knows of other sessions.
#[derive(Default)]
pub struct Lookout {
    /// Many shards can ask about one session at once. The mutex lets one read serve them all.
    watches: RefCell<HashMap<String, Rc<Mutex<Watch>>>>,
}

/// What it knows of one.
#[derive(Default)]
struct Watch {
    sighting: Sighting,
    next_look: Duration,
    is_dead: bool,
}

impl Lookout {
    /// It reads the session's lease only now and then.
    pub async fn is_dead(
        &self,
        storage: &Storage<impl Objects>,
        session: &str,
    ) -> Result<bool, StoreFailure> {
        let watch = self.watch(session, storage.now());
        let mut watch = watch.lock().await;
        if watch.is_dead || storage.now() < watch.next_look {
            return Ok(watch.is_dead);
        }
        let asked = Asked::now(storage);
        let leases = storage.read::<Leases>(Name::lease_of(session)).await?;
        // A session writes its lease before its first claim, so one that has none has been removed.
        let Some(heartbeat) = leases.document.sessions.get(session) else {
            watch.is_dead = true;
            return Ok(true);
        };
        let now = storage.now();
        watch.is_dead = watch.sighting.shows_expiry(heartbeat, asked, now);
        watch.next_look = now + Duration::from_millis(heartbeat.lease_ms) / LOOKS_PER_LEASE;
        Ok(watch.is_dead)
    }

    fn watch(&self, session: &str, now: Duration) -> Rc<Mutex<Watch>> {
        let mut watches = self.watches.borrow_mut();
        if watches.len() >= MOST_WATCHES {
            let long_ago = now.saturating_sub(Duration::from_secs(60));
            let is_stale = |watch: &Mutex<Watch>| {
                watch
                    .try_lock()
                    .is_ok_and(|watch| watch.next_look < long_ago)
            };
            watches.retain(|_, watch| !is_stale(watch));
        }
        watches.entry(session.into()).or_default().clone()
    }
}
