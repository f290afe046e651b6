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

/// This process's requests that have no final answer yet.
pub(super) struct Requests {
    directory: Arc<Path>,
    claims: Claims,
    /// Those that have yet to get the directory's lock, each with whether it has had an answer.
    joining: VecDeque<(Arc<Request>, bool)>,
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
        let claims = Claims::new(directory.clone());
        let check_interval = FIRST_CHECK;
        let next_check = Instant::now();
        Self {
            directory,
            claims,
            joining: Default::default(),
            locked_since: Default::default(),
            waiting: Default::default(),
            without_file: Default::default(),
            without_file_by_key: Default::default(),
            check_interval,
            next_check,
            has_changed: Default::default(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.joining.is_empty() && self.waiting.is_empty() && self.without_file.is_empty()
    }

    pub fn submit(&mut self, request: Arc<Request>) {
        self.joining.push_back((request, false));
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
        if !(self.waiting.is_empty() && self.without_file.is_empty())
            && self.next_check <= Instant::now()
        {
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
        waker.sleep(
            self.claims.changes.as_ref().filter(|_| !self.is_idle()),
            at_most,
        );
    }

    fn join_all(&mut self) {
        while let Some((request, is_answered)) = self.joining.pop_front() {
            if request.is_released() {
                continue;
            }
            match self.claims.add(&request.request.record) {
                Ok(Some(claim)) => self.joined(request, claim),
                Ok(None) => {
                    self.joining.push_front((request, is_answered));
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

    fn joined(&mut self, request: Arc<Request>, claim: OwnClaim) {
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
            self.wait(&request, keeps_file.then_some(name));
        }
        (request.listener)(if holds {
            BackendEvent::Granted { fence: None }
        } else {
            BackendEvent::Busy(ahead)
        });
    }

    fn wait(&mut self, request: &Arc<Request>, name: Option<Name>) {
        match name {
            Some(name) => drop(self.waiting.insert(name, request.clone())),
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
        if self.claims.watch() || self.claims.changes.is_none() || self.waiting.len() == 1 {
            self.check_soon();
        }
    }

    fn report_stopped_process(&mut self) {
        let locked_for = self.locked_since.get_or_insert_with(Instant::now).elapsed();
        for (request, is_answered) in self
            .joining
            .iter_mut()
            .filter(|(_, is_answered)| !is_answered)
        {
            if locked_for
                >= if request.request.is_try() {
                    TRY_GIVES_UP_AFTER
                } else {
                    STOPPED_AFTER
                }
            {
                let label =
                    Some(b"a process that was stopped while it joined the queue"[..].into());
                let waiters = vec![ClaimInfo {
                    label,
                    limit: Some(1),
                    age: locked_for,
                    ..ClaimInfo::default()
                }];
                let first_key = request.request.record.keys.first().cloned();
                let ahead = first_key.map(|key| KeyInfo {
                    waiters,
                    ..KeyInfo::empty(key)
                });
                *is_answered = true;
                (request.listener)(BackendEvent::Busy(Vec::from_iter(ahead)));
            }
        }
        self.joining.retain(|(request, is_answered)| {
            let is_refused = *is_answered && request.request.is_try();
            !is_refused && !request.is_released()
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
        let unknown = self
            .waiting
            .extract_if(.., |name, _| self.claims.replay.get(name).is_none());
        self.joining
            .extend(unknown.map(|(_, request)| (request, true)));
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
        for request in news
            .granted
            .iter()
            .filter_map(|name| self.waiting.remove(name))
        {
            if let ClaimFile::Created(claim) = &*lock(&request.file) {
                claim.touch();
            }
            (request.listener)(BackendEvent::Granted { fence: None });
        }
        let freed = news
            .freed_keys
            .iter()
            .filter_map(|key| self.without_file_by_key.remove(key))
            .flatten();
        let room = MAX_WAITING_FILES.saturating_sub(self.waiting.len() + self.joining.len());
        let again = Vec::from_iter(self.without_file.keys().copied().take(room).chain(freed));
        self.joining.extend(
            again
                .iter()
                .filter_map(|id| Some((self.without_file.remove(id)?, true))),
        );
        if self.without_file.is_empty() {
            self.without_file_by_key = HashMap::new();
        }
    }
}
