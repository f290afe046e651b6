//! The table of locks, and its settings.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::future::LockFuture;
use super::guard::Guard;
use super::options::Options;
use super::request::Request;
use crate::backend::Backend;
use crate::backend::directory::prepare_directory;
use crate::error::{Error, check_key};
use crate::registry::SharedTable;
use crate::state::{HoldOptions, KeyInfo};
use crate::table::{Settings, Table};
use crate::timers::{WARN_AFTER, finite};

/// A lock for every string. Clones share the same locks.
///
/// Waiters are served in order of arrival, and a key that nobody holds or wants takes no memory.
#[derive(Clone)]
pub struct Locks {
    table: Arc<Table>,
    warn_after: Option<Duration>,
}

impl Locks {
    /// An empty table with the default settings.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts a table with other settings.
    pub fn builder() -> Builder {
        Builder {
            settings: Settings::default(),
            warn_after: Some(WARN_AFTER),
        }
    }

    /// The same table for every caller in this process that gives this name.
    pub fn named(name: &str) -> Self {
        Self::shared(&SharedTable::Named(name.as_bytes().into()))
    }

    /// The same table for every process on this machine that gives this directory, which is created
    /// if need be. A process that dies frees its keys at once.
    ///
    /// Deadlocks are detected only within one process.
    pub fn in_directory(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open(Some(path.as_ref()))
    }

    /// [`Locks::in_directory`] for `$KEYLATCH_DIR`, or else `.keylatch/locks` in the user's home.
    pub fn in_default_directory() -> Result<Self, Error> {
        Self::open(None)
    }

    fn open(path: Option<&Path>) -> Result<Self, Error> {
        let path = prepare_directory(path)?;
        Ok(Self::shared(&SharedTable::Directory(path)))
    }

    fn shared(table: &SharedTable) -> Self {
        Self::builder().on(table.open(Settings::default()))
    }

    /// A table that holds each key in `backend` too. The crate `keylatch-remote` has backends on
    /// PostgreSQL and object storage.
    pub fn with_backend(backend: Arc<dyn Backend>) -> Self {
        Self::builder().on(Arc::new(Table::with_backend(backend)))
    }

    /// Blocks until `key` is held exclusively. In async code use [`Locks::lock_async`].
    #[inline]
    pub fn lock(&self, key: &str) -> Result<Guard<'_>, Error> {
        check_key(key.as_bytes())?;
        match Guard::try_new(&self.table, &[key.as_bytes()], &HoldOptions::PLAIN) {
            Some(guard) => Ok(guard),
            None => self.wait_for(key),
        }
    }

    #[cold]
    fn wait_for(&self, key: &str) -> Result<Guard<'_>, Error> {
        self.one(key).lock()
    }

    /// Holds `key` exclusively if it is free and nobody waits for it.
    pub fn try_lock(&self, key: &str) -> Result<Option<Guard<'_>>, Error> {
        self.one(key).try_lock()
    }

    /// Waits until `key` is held exclusively.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up its place in the queue, and passes on a grant that it had.
    pub fn lock_async<'a, 'k>(&'a self, key: &'k str) -> LockFuture<'a, 'k> {
        self.one(key).lock_async()
    }

    /// Starts a request with options, or for several keys. Their order and repeats do not matter.
    pub fn request<'a, 'k, K>(&'a self, keys: impl IntoIterator<Item = &'k K>) -> Request<'a, 'k>
    where
        K: AsRef<str> + ?Sized + 'k,
    {
        let keys = keys
            .into_iter()
            .map(|key| key.as_ref().as_bytes())
            .collect();
        Request {
            options: Options::new(&self.table, self.warn_after, keys),
        }
    }

    fn one<'a, 'k>(&'a self, key: &'k str) -> Request<'a, 'k> {
        let keys = SmallVec::from_slice(&[key.as_bytes()]);
        Request {
            options: Options::new(&self.table, self.warn_after, keys),
        }
    }

    /// Whether `key` has a holder. The answer may be stale by the time it is read. A key in a
    /// directory or a store that cannot be read counts as held.
    pub fn locked(&self, key: &str) -> bool {
        self.table.is_locked(key.as_bytes()).unwrap_or(true)
    }

    /// Every key that is held or waited for, at one instant, sorted by key. If a directory or a store
    /// cannot be read, it lists this process's requests alone; [`Locks::try_snapshot`] fails instead.
    pub fn snapshot(&self) -> Vec<KeyInfo> {
        self.table
            .snapshot()
            .unwrap_or_else(|_| self.table.local_snapshot())
    }

    /// [`Locks::snapshot`], or the reason why the directory or the store cannot be read.
    pub fn try_snapshot(&self) -> Result<Vec<KeyInfo>, Error> {
        Ok(self.table.snapshot()?)
    }

    /// Blocks until the guards that have been dropped are released in the store, for 5 seconds at most.
    /// Dropping a guard only starts its release.
    pub fn wait_for_releases(&self) {
        self.table.flush();
    }
}

impl Default for Locks {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Locks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Locks").field(&self.snapshot()).finish()
    }
}

/// Settings for a new [`Locks`].
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder {
    settings: Settings,
    warn_after: Option<Duration>,
}

impl Builder {
    /// Refuses a request with [`Error::QueueFull`] if a busy key of its already has this many
    /// waiters. The default is no limit.
    pub fn max_waiters(mut self, waiters: usize) -> Self {
        self.settings.max_waiters = waiters;
        self
    }

    /// Whether a wait that can never end fails with [`Error::Deadlock`]. The default is that it does.
    pub fn detect_deadlocks(mut self, detect: bool) -> Self {
        self.settings.detect_deadlocks = detect;
        self
    }

    /// With the `tracing` feature, a wait this long is reported once. The default is 60 seconds.
    pub fn warn_after(mut self, wait: Option<Duration>) -> Self {
        self.warn_after = wait.and_then(finite);
        self
    }

    /// Creates the table.
    pub fn build(self) -> Locks {
        self.on(Arc::new(Table::new(self.settings)))
    }

    fn on(&self, table: Arc<Table>) -> Locks {
        Locks {
            table,
            warn_after: self.warn_after.filter(|_| cfg!(feature = "tracing")),
        }
    }
}
