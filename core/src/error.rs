//! The one error type.

use std::fmt;

use crate::state::Refusal;
use crate::{ClaimInfo, CycleStep, Key, KeyInfo, MAX_KEY_BYTES, MAX_KEYS};

/// Why a request failed. A failed request holds nothing and waits for nothing.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Error {
    /// The wait outlasted its timeout.
    #[non_exhaustive]
    Timeout {
        /// The keys asked for.
        keys: Vec<Key>,
        /// Who was in the way: the first few holders and waiters of each busy key.
        blockers: Vec<KeyInfo>,
    },
    /// The wait could never end.
    #[non_exhaustive]
    Deadlock {
        /// The chain of waits that leads from this request back to its caller.
        cycle: Vec<CycleStep>,
    },
    /// A key already has as many waiters as the table allows.
    #[non_exhaustive]
    QueueFull {
        /// The key whose queue is full.
        key: Key,
    },
    /// [`MutexKv::unlock`](crate::MutexKv::unlock) was given a key that is not locked.
    #[non_exhaustive]
    NotLocked {
        /// That key.
        key: Key,
    },
    /// A key is longer than [`MAX_KEY_BYTES`].
    #[non_exhaustive]
    KeyTooLong {
        /// Its length.
        bytes: usize,
    },
    /// A request names more than [`MAX_KEYS`] keys.
    #[non_exhaustive]
    TooManyKeys {
        /// How many it names.
        count: usize,
    },
    /// An option has a value that makes no sense. The text names the option.
    InvalidOption(&'static str),
    /// The lock directory cannot be used. The text says why.
    Unavailable(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Timeout { keys, blockers } => {
                write!(f, "timed out waiting for {keys:?}")?;
                blockers.iter().try_for_each(|key| write!(f, "; {key}"))
            }
            Self::Deadlock { cycle } => {
                f.write_str("deadlock: this request needs ")?;
                for step in cycle {
                    let how = if step.holding { "held" } else { "awaited" };
                    write!(f, "{:?}, {how} by {}, which needs ", step.key, step.claim)?;
                }
                f.write_str("this request to finish; ask for the keys in one request")
            }
            Self::QueueFull { key } => {
                write!(f, "the queue for {key:?} is full; retry later or raise max_waiters")
            }
            Self::NotLocked { key } => write!(f, "cannot unlock key {key:?}: it is not locked"),
            Self::KeyTooLong { bytes } => {
                write!(f, "key is {bytes} bytes long; the most is {MAX_KEY_BYTES}")
            }
            Self::TooManyKeys { count } => {
                write!(f, "keys has {count} entries; the most is {MAX_KEYS}")
            }
            Self::InvalidOption(why) => f.write_str(why),
            Self::Unavailable(why) => f.write_str(why),
        }
    }
}

impl std::error::Error for Error {}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::QueueFull(key) => Self::QueueFull { key },
            Refusal::Deadlock(cycle) => Self::Deadlock { cycle },
            Refusal::Unavailable(why) => Self::Unavailable(why),
        }
    }
}

impl fmt::Display for ClaimInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.label {
            Some(label) => write!(f, "{:?}", String::from_utf8_lossy(label))?,
            None => f.write_str("a request")?,
        }
        if let Some(thread) = self.owner.thread {
            write!(f, " on thread {thread}")?;
        }
        if let Some(pid) = self.pid {
            write!(f, " in process {pid}")?;
        }
        match self.limit {
            Some(1) => {}
            Some(limit) => write!(f, " (limit {limit})")?,
            None => f.write_str(" (shared)")?,
        }
        write!(f, " for {:.3?}", self.age)
    }
}

impl fmt::Display for KeyInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.key)?;
        for holder in &self.holders {
            write!(f, ", held by {holder}")?;
        }
        self.waiters.iter().try_for_each(|waiter| write!(f, ", awaited by {waiter}"))
    }
}
