//! The one error type.

use std::fmt;

use crate::backend::{BackendError, BackendErrorKind};
use crate::key::{Key, MAX_KEY_BYTES, MAX_KEYS};
use crate::state::{CycleStep, KeyInfo};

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
    /// The store cannot be reached, refuses us, or cannot lock. Nothing ran unlocked.
    Backend(BackendError),
    /// The hold may have passed to someone else. The text says why.
    Lost(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Timeout { keys, blockers } => {
                write!(f, "timed out waiting for {keys:?}")?;
                for key in blockers {
                    write!(f, "; {key}")?;
                }
                Ok(())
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
                write!(
                    f,
                    "the queue for {key:?} is full; retry later or raise max_waiters"
                )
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
            Self::Backend(error) => error.fmt(f),
            Self::Lost(why) => write!(f, "the hold was lost: {why}"),
        }
    }
}

impl std::error::Error for Error {}

impl From<BackendError> for Error {
    fn from(error: BackendError) -> Self {
        match error.kind() {
            BackendErrorKind::Directory => Self::Unavailable(error.to_string()),
            _ => Self::Backend(error),
        }
    }
}

/// Refuses a key longer than [`MAX_KEY_BYTES`].
pub fn check_key(key: &[u8]) -> Result<(), Error> {
    match key.len() {
        0..=MAX_KEY_BYTES => Ok(()),
        bytes => Err(Error::KeyTooLong { bytes }),
    }
}

/// Refuses a request for more than [`MAX_KEYS`] keys.
pub fn check_key_count(count: usize) -> Result<(), Error> {
    match count {
        0..=MAX_KEYS => Ok(()),
        count => Err(Error::TooManyKeys { count }),
    }
}
