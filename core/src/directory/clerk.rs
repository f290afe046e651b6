//! This process's claims, and the threads that wait for them.
//!
//! A file lock cannot be waited for and cancelled. So a *watcher* thread blocks on a claim that is
//! in the way, for as long as that claim lasts and on behalf of every request here, and one *clerk*
//! thread reconsiders the waiting requests when a watcher ends. An abandoned wait leaves no thread
//! of its own behind.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use super::files::{self, OwnFile, Turnstile};
use super::record::{Name, Record};
use super::{lock, verdict};
use crate::KeyInfo;
use crate::reach::{Claim, Reach, Want};
use crate::wait::Callback;

/// Someone stays in the turnstile for microseconds, unless their process is stopped.
const TURNSTILE_RETRY: Duration = Duration::from_micros(100);
const TURNSTILE_PATIENCE: Duration = Duration::from_secs(2);
/// A request behind more claims than this watches the nearest, and polls for the rest.
const MOST_WATCHED: usize = 16;
const POLL: Duration = Duration::from_millis(25);

/// Files are opened and locked only under this mutex, so that a fork can know about them all.
static OFFICE: Mutex<Office> = Mutex::new(Office::EMPTY);
static NEWS: Condvar = Condvar::new();

struct Office {
    last_id: u64,
    cases: BTreeMap<u64, Case>,
    /// The cases that have no outcome yet, and whom to tell.
    waiting: BTreeMap<u64, Callback>,
    watched: BTreeSet<Name>,
    has_clerk: bool,
    has_news: bool,
}

struct Case {
    directory: Arc<Path>,
    want: Want,
    since: Instant,
    /// `None` until it has been through the turnstile.
    own: Option<OwnFile>,
    ahead: Vec<Record>,
    watching: Vec<Name>,
    /// Set if it cannot rely on watchers alone.
    retry: Option<Duration>,
    outcome: Option<Result<(), String>>,
}

impl Case {
    fn new(directory: &Arc<Path>, want: &Want) -> Self {
        let (directory, want, since) = (directory.clone(), want.clone(), Instant::now());
        Self {
            directory,
            want,
            since,
            own: None,
            ahead: Vec::new(),
            watching: Vec::new(),
            retry: None,
            outcome: None,
        }
    }

    /// Does what can be done without blocking. `sweeper` picks an unrelated claim to check on.
    fn advance(&mut self, sweeper: u64) {
        if let Err(error) = self.try_advance(sweeper) {
            self.own = None;
            self.outcome = Some(Err(files::explain(&self.directory, error)));
        }
    }

    fn try_advance(&mut self, sweeper: u64) -> io::Result<()> {
        let directory = &*self.directory;
        let has_waited = self.own.is_some();
        if has_waited {
            for record in std::mem::take(&mut self.ahead) {
                self.ahead.extend(files::probe(directory, &record.name, true)?.map(|_| record));
            }
        } else if let Some(turnstile) = Turnstile::enter(directory)? {
            let (own, earlier) = turnstile.join(&self.want)?;
            self.own = Some(own);
            self.ahead = files::read_relevant(directory, &earlier, &self.want)?;
            // A killed process leaves its files behind, perhaps for keys that never come again.
            let from = (sweeper.wrapping_add(std::process::id().into()) as usize)
                .checked_rem(earlier.len());
            for name in earlier.iter().cycle().skip(from.unwrap_or(0)).take(earlier.len()) {
                if !matches!(files::probe(directory, name, true), Ok(None)) {
                    break;
                }
            }
        } else {
            self.retry = Some((self.since.elapsed() / 4).clamp(TURNSTILE_RETRY, POLL));
            return Ok(());
        }
        let blockers = verdict::worth_watching(&self.ahead, &self.want);
        self.retry = (blockers.len() > MOST_WATCHED).then_some(POLL);
        self.watching = blockers.into_iter().take(MOST_WATCHED).cloned().collect();
        if self.watching.is_empty() {
            self.outcome = Some(Ok(()));
            if let Some(file) =
                self.own.as_ref().and_then(|own| own.file.as_ref()).filter(|_| has_waited)
            {
                let _ = file.set_modified(SystemTime::now());
            }
        }
        Ok(())
    }

    fn start_watchers(&mut self, watched: &mut BTreeSet<Name>) {
        for name in
            self.watching.iter().filter(|name| !watched.contains(name)).cloned().collect::<Vec<_>>()
        {
            let (directory, own_name) = (self.directory.clone(), name.clone());
            match spawn(move || watch(&directory, &own_name)) {
                Ok(()) => drop(watched.insert(name)),
                Err(_) => self.retry = Some(POLL),
            }
        }
    }
}

fn spawn(job: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name("keylatch".into()).spawn(job).map(drop)
}

fn watch(directory: &Path, name: &Name) {
    // If it cannot be watched, this turns into polling and not into a busy loop.
    if files::outlast(directory, name).is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
        std::thread::sleep(POLL);
    }
    let mut office = lock(&OFFICE);
    office.watched.remove(name);
    office.announce();
}

fn clerk() {
    let mut office = lock(&OFFICE);
    while !office.waiting.is_empty() {
        office.has_news = false;
        let Office { cases, waiting, watched, .. } = &mut *office;
        let mut nap = Duration::from_secs(3600);
        let settled = waiting.extract_if(.., |id, _| {
            let Some(case) = cases.get_mut(id) else { return false };
            if case.retry.is_some() || case.watching.iter().any(|name| !watched.contains(name)) {
                case.advance(*id);
                case.start_watchers(watched);
            }
            nap = case.retry.map_or(nap, |retry| retry.min(nap));
            case.outcome.is_some()
        });
        let settled: Vec<_> = settled.collect();
        if settled.is_empty() {
            let woken = NEWS.wait_timeout_while(office, nap, |office| !office.has_news);
            office = woken.unwrap_or_else(PoisonError::into_inner).0;
        } else {
            drop(office);
            settled.into_iter().for_each(|(_, callback)| callback.run());
            office = lock(&OFFICE);
        }
    }
    office.has_clerk = false;
}

impl Office {
    const EMPTY: Self = Self {
        last_id: 0,
        cases: BTreeMap::new(),
        waiting: BTreeMap::new(),
        watched: BTreeSet::new(),
        has_clerk: false,
        has_news: false,
    };

    fn announce(&mut self) {
        self.has_news = true;
        NEWS.notify_all();
    }

    fn keep(&mut self, case: Case) -> Box<dyn Claim> {
        self.last_id += 1;
        self.cases.insert(self.last_id, case);
        Box::new(CaseId(self.last_id))
    }
}

struct CaseId(u64);

impl Claim for CaseId {
    fn outcome(&self) -> Option<Result<(), String>> {
        lock(&OFFICE).cases.get(&self.0)?.outcome.clone()
    }

    fn ahead(&self) -> Vec<KeyInfo> {
        let office = lock(&OFFICE);
        let Some(Case { directory, ahead, want, .. }) = office.cases.get(&self.0) else {
            return Vec::new();
        };
        let is_live =
            |record: &&Record| matches!(files::probe(directory, &record.name, true), Ok(Some(_)));
        let mut keys =
            verdict::describe(directory, &Vec::from_iter(ahead.iter().filter(is_live).cloned()));
        keys.retain(|entry| want.keys.contains(&entry.key));
        keys
    }
}

impl Drop for CaseId {
    fn drop(&mut self) {
        let mut office = lock(&OFFICE);
        office.cases.remove(&self.0);
        let callback = office.waiting.remove(&self.0);
        if callback.is_some() {
            office.announce();
        }
        drop(office);
    }
}

pub(super) struct Directory(Arc<Path>);

impl Directory {
    /// Fails now, and not at the first lock, if the directory cannot be used.
    pub fn open(path: &Path) -> Result<Self, String> {
        let _office = lock(&OFFICE);
        Turnstile::enter(path)
            .map(|_| Self(path.into()))
            .map_err(|error| files::explain(path, error))
    }
}

impl Reach for Directory {
    fn try_claim(&self, want: &Want) -> Result<Option<Box<dyn Claim>>, String> {
        let mut case = Case::new(&self.0, want);
        loop {
            let mut office = lock(&OFFICE);
            case.advance(office.last_id);
            if let Some(outcome) = case.outcome.clone() {
                return outcome.map(|()| Some(office.keep(case)));
            }
            if case.own.take().is_some() || case.since.elapsed() > TURNSTILE_PATIENCE {
                return Ok(None);
            }
            drop(office);
            std::thread::sleep(case.retry.unwrap_or(POLL));
        }
    }

    fn claim(&self, want: &Want, callback: Callback) -> (Box<dyn Claim>, bool) {
        let mut case = Case::new(&self.0, want);
        let mut office = lock(&OFFICE);
        case.advance(office.last_id);
        if case.outcome.is_none() && !office.has_clerk {
            match spawn(clerk) {
                Ok(()) => office.has_clerk = true,
                Err(error) => {
                    case.outcome = Some(Err(format!("cannot start a thread to wait on: {error}")))
                }
            }
        }
        let settled = case.outcome.is_some();
        if !settled {
            case.start_watchers(&mut office.watched);
            let id = office.last_id + 1;
            office.waiting.insert(id, callback);
            office.announce();
        }
        (office.keep(case), settled)
    }

    fn snapshot(&self) -> Vec<KeyInfo> {
        let _office = lock(&OFFICE);
        let turnstile = Turnstile::enter(&self.0).ok().flatten();
        let (names, sweep) = (files::list(&self.0).unwrap_or_default(), turnstile.is_some());
        drop(turnstile);
        let records =
            names.iter().filter_map(|name| files::read(&self.0, name, sweep).ok().flatten());
        verdict::describe(&self.0, &Vec::from_iter(records))
    }
}

/// Keeps every other thread away from lock files while the process forks.
pub struct ForkGuard(MutexGuard<'static, Office>);

pub fn before_fork() -> ForkGuard {
    ForkGuard(lock(&OFFICE))
}

impl ForkGuard {
    /// Closes the child's copies of the parent's claims, without ending them. Each table must
    /// then be told to forget them too.
    pub fn in_child(mut self) {
        let fresh = Office { last_id: self.0.last_id, ..Office::EMPTY };
        let mut inherited = std::mem::replace(&mut *self.0, fresh);
        inherited
            .cases
            .values_mut()
            .filter_map(|case| case.own.as_mut())
            .for_each(|own| own.file = None);
        std::mem::forget(inherited);
    }
}

/// Lets the commands that this process starts from now on inherit its claims, which then last until
/// this process releases them or, if it is killed, until those commands have ended too.
pub fn share_with_children() -> io::Result<()> {
    #[cfg(unix)]
    for file in lock(&OFFICE).cases.values().filter_map(|case| case.own.as_ref()?.file.as_ref()) {
        rustix::io::fcntl_setfd(file, rustix::io::FdFlags::empty())?;
    }
    Ok(())
}
