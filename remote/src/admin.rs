//! Looking into a store, and ending others' holds. Neither needs a session.

use std::time::Duration;

use keylatch::backend::BackendError;
use keylatch::raw::{answer_time, lease_clock};
use keylatch::{Key, KeyInfo};

use crate::backend::new_runtime;
use crate::retry::{Failure, Retries, Verdict};
use crate::store::{Store, replay};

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
        let holders = self.holders.iter().filter(|(_, keys)| keys.contains(key));
        holders.map(|(ticket, _)| *ticket).collect()
    }
}

pub fn inspect(mut store: impl Store) -> Result<Contents, BackendError> {
    let reply = patiently(async || store.read_all().await)?;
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

pub fn end_holds(mut store: impl Store, fences: &[u64]) -> Result<(), BackendError> {
    patiently(async || store.remove(fences).await)
}

/// Makes a call under the retry policy, for as long as a try would wait.
fn patiently<T>(mut call: impl AsyncFnMut() -> Result<T, Failure>) -> Result<T, BackendError> {
    let mut retries = Retries::new(Duration::MAX);
    let mut last_error = Failure::silence().error;
    let attempts = async {
        loop {
            let sent = lease_clock();
            let failure = match call().await {
                Ok(value) => return Some(value),
                Err(failure) => failure,
            };
            last_error = failure.error;
            if retries.failed(failure.cause, sent, lease_clock()) == Verdict::GiveUp {
                return None;
            }
            tokio::time::sleep(retries.next_try()?.saturating_sub(lease_clock())).await;
        }
    };
    let runtime = new_runtime()?;
    let in_time = async { tokio::time::timeout(answer_time(Duration::ZERO), attempts).await };
    let outcome = runtime.block_on(in_time);
    runtime.shutdown_background();
    outcome.ok().flatten().ok_or(last_error)
}
