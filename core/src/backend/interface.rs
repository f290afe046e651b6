//! The trait, and what passes through it.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::key::Key;
use crate::state::{CycleStep, KeyInfo, Limit};

/// A list of claims that several processes share. No call may wait for another process or a network.
pub trait Backend: Send + Sync {
    /// Adds a claim to the end of the list. Its events go to `listener`, never from within this call.
    ///
    /// The first event must come promptly, and by the request's timeout if the store does not answer.
    fn submit(
        &self,
        request: BackendRequest,
        listener: Listener,
    ) -> Result<Box<dyn BackendClaim>, BackendError>;

    /// Calls `reply` once, with every key that is held or waited for. It sees all earlier calls.
    fn query(&self, reply: QueryReply);

    /// Calls `done` once all earlier releases have taken effect, or after a few seconds.
    fn flush(&self, done: Box<dyn FnOnce() + Send>) {
        done();
    }

    /// Ends a connection that the next call would open again. Its holds are lost. This may wait.
    fn close(&self) {}

    /// Tells `listener` of each new deadline, before any grant that depends on it. For the helper.
    #[doc(hidden)]
    fn watch_lease(&self, _listener: LeaseListener) {}
}

/// A submitted claim. Dropping it releases the hold or withdraws the wait.
pub trait BackendClaim: Send + Sync {
    /// Releases all keys of a granted claim but these.
    fn keep_only(&self, keys: &[Key]);

    /// Why a granted claim is lost by now, if it is. Its event may still be on its way.
    fn loss(&self) -> Option<String> {
        None
    }
}

/// Receives the time at which a backend's holds are lost unless they are renewed.
#[doc(hidden)]
pub type LeaseListener = Box<dyn Fn(Option<Duration>) + Send + Sync>;

/// Receives one claim's events, in order. A backend calls it with none of its own locks held.
pub type Listener = Arc<dyn Fn(BackendEvent) + Send + Sync>;

/// Receives the answer to [`Backend::query`].
pub type QueryReply = Box<dyn FnOnce(Result<Vec<KeyInfo>, BackendError>) + Send>;

/// What a table asks of its backend.
#[derive(Debug, Clone)]
#[cfg_attr(feature = "helper", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct BackendRequest {
    /// The claim to add.
    pub record: ClaimRecord,
    /// How long the caller will wait. With zero, a claim that is not granted at once is not kept.
    pub timeout: Option<Duration>,
}

impl BackendRequest {
    /// A request for `record`.
    pub fn new(record: ClaimRecord, timeout: Option<Duration>) -> Self {
        Self { record, timeout }
    }

    /// Whether it holds at once or not at all.
    pub fn is_try(&self) -> bool {
        self.timeout == Some(Duration::ZERO)
    }
}

/// A claim, as every process sees it.
#[derive(Debug, Clone)]
#[cfg_attr(feature = "helper", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct ClaimRecord {
    /// Without repeats.
    pub keys: Vec<Key>,
    /// The most holders that it accepts.
    pub limit: Limit,
    /// Text, encoded as keys are.
    pub label: Option<Box<[u8]>>,
    /// The file and line that made the request.
    pub call_site: Option<Box<[u8]>>,
    /// Its process.
    pub pid: u32,
    /// Its machine, where that can be another.
    pub host: Option<String>,
    /// Its CI job and commit, where the environment names them.
    pub job: Option<String>,
    /// When it began to wait, or to hold if the backend records that.
    pub since: SystemTime,
}

impl ClaimRecord {
    /// A claim of this process, made now.
    pub fn new(keys: Vec<Key>, limit: Limit) -> Self {
        let pid = std::process::id();
        let since = SystemTime::now();
        Self {
            keys,
            limit,
            label: None,
            call_site: None,
            pid,
            host: None,
            job: None,
            since,
        }
    }
}

/// News of one claim.
#[derive(Debug, Clone)]
#[cfg_attr(feature = "helper", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum BackendEvent {
    /// It holds.
    Granted {
        /// Higher than that of every earlier grant on its keys, if the backend can tell.
        fence: Option<u64>,
    },
    /// These are in its way. A claim that waits may hear this again as they change.
    Busy(Vec<KeyInfo>),
    /// It was not granted, and will not be.
    Failed(BackendError),
    /// It was granted, and its keys may soon pass to someone else. The text says why.
    ///
    /// A release that finds the claim gone reports this too, before the flush that covers it is done.
    Lost(String),
}

/// Why a backend cannot be used.
#[derive(Debug, Clone)]
#[cfg_attr(feature = "helper", derive(serde::Serialize, serde::Deserialize))]
pub struct BackendError {
    kind: BackendErrorKind,
    message: String,
    /// The waits that lead from this request to a hold that it runs inside of.
    cycle: Option<Vec<CycleStep>>,
}

/// The kinds of [`BackendError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "helper", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum BackendErrorKind {
    /// The lock directory cannot be used.
    Directory,
    /// The store gave no answer. Trying again may work.
    Unreachable,
    /// The store answered with a refusal, or the settings for it are wrong.
    Refused,
    /// The store cannot lock, or a newer keylatch has written to it.
    Unsupported,
}

impl BackendError {
    /// `message` is for the user, and must hold no secret.
    pub fn new(kind: BackendErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            cycle: None,
        }
    }

    /// The request waits for its own lender, directly or behind others.
    pub(crate) fn deadlock(cycle: Vec<CycleStep>) -> Self {
        Self {
            cycle: Some(cycle),
            ..Self::new(BackendErrorKind::Refused, "deadlock with its own lender")
        }
    }

    /// The wait that can never end, if that is what went wrong.
    pub(crate) fn cycle(&self) -> Option<Vec<CycleStep>> {
        self.cycle.clone()
    }

    /// The text for the user.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What went wrong.
    pub fn kind(&self) -> BackendErrorKind {
        self.kind
    }
}

impl fmt::Display for BackendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for BackendError {}
