//! This process's requests in a directory, from their submission to their grant.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::claims::Claims;
use super::files::{OwnClaim, explain};
use super::record::Name;
use super::watch::Waker;
use crate::backend::interface::{BackendEvent, BackendRequest, Listener};
use crate::key::Key;
use crate::platform::lock;
use crate::state::{ClaimInfo, KeyInfo};

/// Each claim keeps a file open. Further waiters keep none, and ask again when their keys change.
const MAX_WAITING_FILES: usize = 128;

/// A process has the directory's lock for microseconds, unless it has been stopped.
const STOPPED_AFTER: Duration = Duration::from_millis(50);
const TRY_GIVES_UP_AFTER: Duration = Duration::from_secs(2);

/// Checks come quickly after a change, and then ever more slowly.
const FIRST_CHECK: Duration = Duration::from_micros(200);
const SLOWEST_POLL: Duration = Duration::from_millis(10);
const SLOWEST_CHECK: Duration = Duration::from_millis(500);

/// A submitted request. The table's side and the directory's thread share it.
pub(super) struct Request {
    pub id: u64,
    pub request: BackendRequest,
    pub listener: Listener,
    pub file: Mutex<ClaimFile>,
}

/// Where a request's file is in its life.
pub(super) enum ClaimFile {
    NotCreated,
    Created(OwnClaim),
    Released,
}

/// A request that has yet to get the directory's lock.
struct Joining {
    request: Arc<Request>,
    /// Whether it has heard who is in its way.
    is_answered: bool,
}

impl Joining {
    /// For a request that has waited before.
    fn again(request: Arc<Request>) -> Self {
        Self {
            request,
            is_answered: true,
        }
    }
}

/// This process's requests that have no final answer yet.
pub(super) struct Requests {
    directory: Arc<Path>,
    claims: Claims,
    joining: VecDeque<Joining>,
    /// Since when another process has had the lock.
    locked_since: Option<Instant>,
    waiting: BTreeMap<Name, Arc<Request>>,
    without_file: BTreeMap<u64, Arc<Request>>,
    without_file_by_key: HashMap<Key, Vec<u64>>,
    check_interval: Duration,
    next_check: Instant,
    /// Whether the waiters may have stale news of who is in their way.
    has_changed: bool,
}

impl Request {
    fn is_released(&self) -> bool {
        matches!(*lock(&self.file), ClaimFile::Released)
    }
}

impl Requests {
    pub fn new(directory: Arc<Path>) -> Self {
        Self {
            claims: Claims::new(directory.clone()),
            directory,
            joining: VecDeque::new(),
            locked_since: None,
            waiting: BTreeMap::new(),
            without_file: BTreeMap::new(),
            without_file_by_key: HashMap::new(),
            check_interval: FIRST_CHECK,
            next_check: Instant::now(),
            has_changed: false,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.joining.is_empty() && !self.has_waiters()
    }

    fn has_waiters(&self) -> bool {
        !self.waiting.is_empty() || !self.without_file.is_empty()
    }

    pub fn submit(&mut self, request: Arc<Request>) {
        self.joining.push_back(Joining {
            request,
            is_answered: false,
        });
    }

    pub fn released(&mut self, id: u64, name: Option<Name>) {
        self.without_file.remove(&id);
        if let Some(name) = name {
            self.waiting.remove(&name);
            self.claims.remove(&name);
        }
    }

    pub fn keep_only(&mut self, name: &Name, keys: &[Key]) {
        self.claims.keep_only(name, keys);
    }

    /// Does all that can be done without waiting.
    pub fn advance(&mut self) {
        self.claims.apply_changes();
        self.join_all();
        if self.has_waiters() && self.next_check <= Instant::now() {
            self.check();
        }
        self.tell_news();
    }

    pub fn sleep(&self, waker: &Waker, idle_for: Duration) {
        let at_most = match self.locked_since {
            Some(since) => (since.elapsed() / 4).clamp(Duration::from_micros(50), SLOWEST_POLL),
            None if !self.joining.is_empty() => Duration::ZERO,
            None if self.is_idle() => idle_for,
            None => self.next_check.saturating_duration_since(Instant::now()),
        };
        let changes = self.claims.changes.as_ref().filter(|_| !self.is_idle());
        waker.sleep(changes, at_most);
    }

    fn join_all(&mut self) {
        while let Some(joining) = self.joining.pop_front() {
            let request = &joining.request;
            if request.is_released() {
                continue;
            }
            match self.claims.add(&request.request.record) {
                Ok(Some(claim)) => self.joined(request, claim),
                Ok(None) => {
                    self.joining.push_front(joining);
                    return self.report_stopped_process();
                }
                Err(error) => {
                    (request.listener)(BackendEvent::Failed(explain(&self.directory, &error)))
                }
            }
            self.locked_since = None;
        }
        self.locked_since = None;
    }

    fn joined(&mut self, request: &Arc<Request>, claim: OwnClaim) {
        let name = claim.name;
        let is_try = request.request.is_try();
        if is_try && !self.claims.replay.holds(&name) {
            self.claims.check_foreign();
        }
        let holds = self.claims.replay.holds(&name);
        let ahead = self.claims.replay.ahead_of(&name);
        let keeps_file = holds || (!is_try && self.waiting.len() < MAX_WAITING_FILES);
        let mut file = lock(&request.file);
        let is_released = matches!(*file, ClaimFile::Released);
        if keeps_file && !is_released {
            *file = ClaimFile::Created(claim);
        } else {
            drop(claim);
            // Nothing can be behind it in what we know, so this frees nobody.
            self.claims.replay.remove(&name);
            self.claims.remove(&name);
        }
        drop(file);
        if !(holds || is_try || is_released) {
            self.wait(request, keeps_file.then_some(name));
        }
        if holds {
            (request.listener)(BackendEvent::Granted { fence: None });
        } else {
            (request.listener)(BackendEvent::Busy(ahead));
        }
    }

    fn wait(&mut self, request: &Arc<Request>, name: Option<Name>) {
        match name {
            Some(name) => {
                self.waiting.insert(name, request.clone());
            }
            None => {
                self.without_file.insert(request.id, request.clone());
                for key in &request.request.record.keys {
                    self.without_file_by_key
                        .entry(key.clone())
                        .or_default()
                        .push(request.id);
                }
            }
        }
        // A release goes unreported while nothing watches, and the checks are slow after an idle spell.
        let was_watching = self.claims.changes.is_some();
        let is_first_waiter = self.waiting.len() == 1;
        self.claims.watch();
        if !was_watching || is_first_waiter {
            self.check_soon();
        }
    }

    fn report_stopped_process(&mut self) {
        let locked_for = self.locked_since.get_or_insert_with(Instant::now).elapsed();
        for Joining {
            request,
            is_answered,
        } in &mut self.joining
        {
            let patience = if request.request.is_try() {
                TRY_GIVES_UP_AFTER
            } else {
                STOPPED_AFTER
            };
            if !*is_answered && locked_for >= patience {
                *is_answered = true;
                let ahead = stopped_process(&request.request.record.keys, locked_for);
                (request.listener)(BackendEvent::Busy(ahead));
            }
        }
        self.joining.retain(|joining| {
            let is_refused = joining.is_answered && joining.request.request.is_try();
            !is_refused && !joining.request.is_released()
        });
    }

    fn check_soon(&mut self) {
        self.check_interval = FIRST_CHECK;
        self.next_check = self.next_check.min(Instant::now() + FIRST_CHECK);
    }

    /// Finds the claims of processes that have died, and any change that was not reported.
    fn check(&mut self) {
        let start = Instant::now();
        self.claims.check_foreign();
        // Someone has deleted these requests' files, so nobody else knows of them.
        let is_unknown = |name: &Name, _: &mut _| self.claims.replay.get(name).is_none();
        for (_, request) in self.waiting.extract_if(.., is_unknown) {
            self.joining.push_back(Joining::again(request));
        }
        let slowest = if self.claims.changes.is_some() {
            SLOWEST_CHECK
        } else {
            SLOWEST_POLL
        };
        if self.check_interval >= slowest && std::mem::take(&mut self.has_changed) {
            for (name, request) in &self.waiting {
                if !self.claims.replay.holds(name) {
                    (request.listener)(BackendEvent::Busy(self.claims.replay.ahead_of(name)));
                }
            }
        }
        self.check_interval = (self.check_interval * 2).min(slowest);
        // However many claims there are, checking takes a tenth of the time at most.
        self.next_check = Instant::now() + self.check_interval.max(10 * start.elapsed());
    }

    fn tell_news(&mut self) {
        let news = std::mem::take(&mut self.claims.news);
        self.has_changed |= !news.freed_keys.is_empty();
        if news.expects_release {
            self.check_soon();
        }
        for name in &news.granted {
            let Some(request) = self.waiting.remove(name) else {
                continue;
            };
            if let ClaimFile::Created(claim) = &*lock(&request.file) {
                claim.touch();
            }
            (request.listener)(BackendEvent::Granted { fence: None });
        }
        self.rejoin_without_file(&news.freed_keys);
    }

    /// Lets the waiters with no file ask again: those that there is room for now, and those on `freed_keys`.
    fn rejoin_without_file(&mut self, freed_keys: &[Key]) {
        let room = MAX_WAITING_FILES.saturating_sub(self.waiting.len() + self.joining.len());
        let mut ids: Vec<u64> = self.without_file.keys().copied().take(room).collect();
        for key in freed_keys {
            ids.extend(self.without_file_by_key.remove(key).unwrap_or_default());
        }
        for id in ids {
            if let Some(request) = self.without_file.remove(&id) {
                self.joining.push_back(Joining::again(request));
            }
        }
        if self.without_file.is_empty() {
            self.without_file_by_key = HashMap::new();
        }
    }
}

/// Describes the process that has the directory's lock as a waiter on the first of `keys`.
fn stopped_process(keys: &[Key], locked_for: Duration) -> Vec<KeyInfo> {
    let Some(key) = keys.first() else {
        return Vec::new();
    };
    let label = "a process that was stopped while it joined the queue";
    let mut info = KeyInfo::empty(key.clone());
    info.waiters.push(ClaimInfo {
        label: Some(label.as_bytes().into()),
        limit: Some(1),
        age: locked_for,
        ..ClaimInfo::default()
    });
    vec![info]
}
