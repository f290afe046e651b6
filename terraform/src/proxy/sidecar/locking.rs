//! Holding a change's keys, and telling the user about it.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use keylatch::raw::lock;
use keylatch::{Guard, KeyInfo, Locks};
use keylatch_order::Rules;
use tokio::sync::{Semaphore, SemaphorePermit, watch};

use super::logs::note;
use super::messages::Change;
use crate::proxy::setup::Setup;

/// Every change waits for a moment, even for a free key.
const HINT_AFTER: Duration = Duration::from_millis(250);
const REPORT_AFTER: Duration = Duration::from_secs(5);
const REPORT_EVERY: Duration = Duration::from_secs(60);
const INTERRUPTED: &str =
    "Terraform was interrupted while this change waited for its turn, so it was not started.";

/// What all providers of one Terraform process share.
pub struct Locking {
    locks: Locks,
    rules: Rules,
    stack: String,
    parallelism: usize,
    /// The user's parallelism, where Terraform no longer enforces it.
    slots: Option<Semaphore>,
    is_stopped: watch::Sender<bool>,
    /// Changes that wait for keys, and those that run.
    waiting: AtomicUsize,
    running: AtomicUsize,
    /// Keys whose hold has been lost. Nothing more starts under them.
    lost: Arc<Mutex<HashSet<String>>>,
    said: Mutex<HashSet<String>>,
    reported: Mutex<HashMap<keylatch::Key, Instant>>,
}

/// Counts itself for as long as it lives.
struct Counted<'a>(&'a AtomicUsize);

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Leave to make one change.
pub struct Turn<'a> {
    guard: Option<Guard<'a>>,
    _slot: Option<SemaphorePermit<'a>>,
    _running: Counted<'a>,
}

impl Turn<'_> {
    /// Why its keys may have passed to someone else, if they may.
    pub fn loss(&self) -> Option<String> {
        Some(self.guard.as_ref()?.check().err()?.to_string())
    }
}

impl Locking {
    pub fn new(setup: &Setup, locks: Locks) -> Result<Self, String> {
        let (waiting, running, lost, said, reported) = Default::default();
        Ok(Self {
            locks,
            rules: Rules::from_entries(&setup.rules).map_err(|error| error.to_string())?,
            stack: setup.directory.display().to_string(),
            parallelism: setup.parallelism,
            slots: setup.raises_parallelism.then(|| Semaphore::new(setup.parallelism)),
            is_stopped: watch::Sender::new(false),
            waiting,
            running,
            lost,
            said,
            reported,
        })
    }

    /// Ends every wait, of every provider, now and from now on.
    pub fn stop(&self) {
        self.is_stopped.send_replace(true);
    }

    /// One of the user's slots, where the proxy hands those out.
    pub async fn slot(&self) -> Result<Option<SemaphorePermit<'_>>, String> {
        let Some(slots) = &self.slots else { return Ok(None) };
        self.unless_stopped(slots.acquire()).await.map(Result::ok)
    }

    /// Waits, with no timeout: one between the halves of a replacement would leave the object destroyed.
    pub async fn turn(&self, change: &Change) -> Result<Turn<'_>, String> {
        let (keys, limit) = self.keys_of(change)?;
        let guard = if keys.is_empty() {
            None
        } else {
            Some(self.hold(change.type_name(), &keys, limit).await?)
        };
        let turn = Turn { guard, _slot: self.slot().await?, _running: Counted::new(&self.running) };
        match keys.iter().find(|key| lock(&self.lost).contains(*key)) {
            Some(key) => Err(format!(
                "The hold on the key {key:?} was lost during this apply, so nothing more starts under it."
            )),
            None => Ok(turn),
        }
    }

    /// All keys go in one request, which cannot deadlock with another, and so they share one limit.
    fn keys_of(&self, change: &Change) -> Result<(Vec<String>, usize), String> {
        let type_name = change.type_name();
        if self.rules.at_apply(type_name).next().is_none() {
            return Ok((Vec::new(), 1));
        }
        let (prior, planned) = change
            .states()
            .ok_or("Terraform sent the resource's state in a form that keylatch cannot read.")?;
        let claims = self
            .rules
            .claims(type_name, &prior, &planned)
            .map_err(|why| format!("Change the rule: {why}."))?;
        claims
            .warnings
            .into_iter()
            .for_each(|warning| self.say_once(format!("warning: {warning}")));
        for rule in claims.unknown.keys() {
            self.say_once(format!(
                "warning: the provider itself chooses the key of the rule for {rule:?}, so such resources take turns only with each other"
            ));
        }
        let limit = claims.keys.values().chain(claims.unknown.values()).copied().min().unwrap_or(1);
        Ok((claims.keys.into_keys().chain(claims.unknown.into_keys()).collect(), limit))
    }

    async fn hold(
        &self,
        type_name: &str,
        keys: &[String],
        limit: usize,
    ) -> Result<Guard<'_>, String> {
        let waiting = Counted::new(&self.waiting);
        let (label, reported) = (format!("{type_name} in {}", self.stack), &self.reported);
        let report = |_: Duration, ahead: &[KeyInfo]| {
            for entry in ahead {
                let mut reported = lock(reported);
                if reported.get(&entry.key).is_none_or(|last| last.elapsed() >= REPORT_EVERY) {
                    reported.insert(entry.key.clone(), Instant::now());
                    note(format_args!("{type_name} is waiting for {entry}"));
                }
            }
        };
        let request =
            self.locks.request(keys).limit(limit).label(&label).on_slow(REPORT_AFTER, &report);
        let hint = async {
            tokio::time::sleep(HINT_AFTER).await;
            self.hint_at_parallelism();
            std::future::pending().await
        };
        let held = async {
            tokio::select! { held = request.lock_async() => held, never = hint => never }
        };
        let guard = self
            .unless_stopped(held)
            .await?
            .map_err(|error| format!("It was not started: {error}."))?;
        drop(waiting);
        let (lost, keys) = (self.lost.clone(), keys.to_vec());
        guard.on_loss(move || {
            for key in keys.iter().filter(|key| lock(&lost).insert(key.to_string())) {
                note(format_args!("lost the hold on {key:?}; what runs under it may overlap with others, and nothing more starts"));
            }
        });
        Ok(guard)
    }

    fn hint_at_parallelism(&self) {
        let (waiting, running) = (self.waiting.load(Relaxed), self.running.load(Relaxed));
        if self.slots.is_none() && waiting > running && waiting + running >= self.parallelism {
            self.say_once(format!(
                "changes that wait for their keys are using up Terraform's {} slots; set \"raise_parallelism\": true in keylatch.json to let the others run",
                self.parallelism
            ));
        }
    }

    fn say_once(&self, message: String) {
        if lock(&self.said).insert(message.clone()) {
            note(message);
        }
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, String> {
        let mut is_stopped = self.is_stopped.subscribe();
        tokio::select! {
            biased;
            _ = is_stopped.wait_for(|is_stopped| *is_stopped) => Err(INTERRUPTED.into()),
            outcome = work => Ok(outcome),
        }
    }
}
