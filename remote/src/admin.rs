//! Looking into a store, and ending others' holds. Neither needs a session.

use std::collections::BTreeSet;
use std::time::Duration;

use keylatch::backend::BackendError;
use keylatch::raw::answer_time;
use keylatch::{Key, KeyInfo};

use crate::backend::new_runtime;
use crate::origin::Origin;
use crate::retry::{Retries, StoreFailure, patiently};
use crate::store::{Inspect, replay};

/// What a store holds at one moment.
pub struct Contents {
    /// Every key that is held or waited for, sorted.
    pub keys: Vec<KeyInfo>,
    /// For this long the store grants nothing, because it may have lost claims.
    pub pause: Duration,
    /// The ticket of each claim that holds, with its keys.
    holders: Vec<(u64, Vec<Key>)>,
}

impl Contents {
    /// A lock directory has no pause and no tickets.
    pub(crate) fn of_directory(keys: Vec<KeyInfo>) -> Self {
        Self {
            keys,
            pause: Duration::ZERO,
            holders: Vec::new(),
        }
    }

    /// The fences of the holds on a key.
    pub fn fences_on(&self, key: &Key) -> Vec<u64> {
        self.holds_on(key).map(|(ticket, _)| *ticket).collect()
    }

    /// The other keys of the holds on a key, sorted.
    pub fn keys_held_with(&self, key: &Key) -> BTreeSet<&Key> {
        let keys = self.holds_on(key).flat_map(|(_, keys)| keys);
        keys.filter(|other| *other != key).collect()
    }

    fn holds_on(&self, key: &Key) -> impl Iterator<Item = &(u64, Vec<Key>)> {
        self.holders.iter().filter(|(_, keys)| keys.contains(key))
    }
}

pub fn inspect(mut store: impl Inspect) -> Result<Contents, BackendError> {
    let reply = block_on(async || store.read_all().await)?;
    let mut replay = replay(&reply.claims)?;
    let mut keys = replay.snapshot();
    keys.sort_by(|one, other| one.key.cmp(&other.key));
    let holding = replay.ids().filter(|ticket| replay.holds(ticket));
    let with_keys = |ticket: &u64| Some((*ticket, replay.get(ticket)?.keys.clone()));
    let holders = holding.filter_map(with_keys).collect();
    Ok(Contents {
        keys,
        pause: Duration::from_millis(reply.paused_ms),
        holders,
    })
}

pub fn end_holds(mut store: impl Inspect, fences: &[u64]) -> Result<(), BackendError> {
    let by = Origin::here().with_user();
    block_on(async || store.remove(fences, &by).await)
}

/// Makes a call under the retry policy, for as long as a try would wait.
fn block_on<T>(call: impl AsyncFnMut() -> Result<T, StoreFailure>) -> Result<T, BackendError> {
    let runtime = new_runtime()?;
    let retries = Retries::new(Duration::MAX);
    let outcome = runtime.block_on(patiently(retries, answer_time(Duration::ZERO), call));
    runtime.shutdown_background();
    outcome
}
