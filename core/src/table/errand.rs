//! Questions to a backend whose answers come later, so that an event loop need not block for them.

use std::sync::{Arc, Mutex};

use super::inspect::merge;
use super::shards::Table;
use crate::backend::BackendError;
use crate::callback::Callback;
use crate::platform::lock;
use crate::state::KeyInfo;
use crate::wait::Parker;

/// The keys that a backend has reported, or why it could not.
type Outcome = Result<Vec<KeyInfo>, BackendError>;

/// The place where a backend's answer will be. The backend answers within a bound, if only to say that
/// its store did not.
#[derive(Clone, Default)]
pub struct Errand(Arc<Mutex<Option<Outcome>>>);

impl Errand {
    /// The answer, if it has come. A flush has no keys in its answer.
    pub fn take(&self) -> Option<Outcome> {
        lock(&self.0).take()
    }

    fn finish(&self, outcome: Outcome, callback: &Callback) {
        *lock(&self.0) = Some(outcome);
        callback.run();
    }

    /// Starts an errand, and blocks until it has its answer.
    fn block_on(start: impl FnOnce(Callback) -> Self) -> Outcome {
        let parker = Parker::new();
        let errand = start(Callback::to(parker.clone()));
        loop {
            if let Some(outcome) = errand.take() {
                return outcome;
            }
            parker.park(None);
        }
    }
}

impl Table {
    /// Asks for every live key. `callback` runs when the answer is there, perhaps within this call.
    pub fn start_snapshot(&self, callback: Callback) -> Errand {
        let errand = Errand::default();
        let here = self.local_snapshot();
        let Some(link) = self.link() else {
            errand.finish(Ok(here), &callback);
            return errand;
        };
        let answer = errand.clone();
        link.backend().query(Box::new(move |there| {
            answer.finish(there.map(|there| merge(there, here)), &callback);
        }));
        errand
    }

    /// Runs `callback` once the releases so far have reached the store, or have taken too long.
    pub fn start_flush(&self, callback: Callback) -> Errand {
        let errand = Errand::default();
        let answer = errand.clone();
        let done = move || answer.finish(Ok(Vec::new()), &callback);
        match self.link() {
            Some(link) => link.backend().flush(Box::new(done)),
            None => done(),
        }
        errand
    }

    /// Every live key, sorted by its bytes. With a backend it blocks until that has answered.
    pub fn snapshot(&self) -> Outcome {
        if !self.has_backend() {
            return Ok(self.local_snapshot());
        }
        Errand::block_on(|callback| self.start_snapshot(callback))
    }

    /// With a backend it blocks until that has answered.
    pub fn is_locked(&self, key: &[u8]) -> Result<bool, BackendError> {
        if self.has_backend() {
            let is_held =
                |entry: &KeyInfo| entry.key.as_bytes() == key && !entry.holders.is_empty();
            return Ok(self.snapshot()?.iter().any(is_held));
        }
        let key = self.hash(key);
        Ok(self.shard(key.hash).is_held(key))
    }

    /// Blocks until the releases so far have reached the store, or have taken too long.
    pub fn flush(&self) {
        if self.has_backend() {
            let _ = Errand::block_on(|callback| self.start_flush(callback));
        }
    }

    /// Ends the backend's connection. Its holds are lost, and the next request connects again.
    pub fn close(&self) {
        if let Some(link) = self.link() {
            link.backend().close();
        }
    }
}
