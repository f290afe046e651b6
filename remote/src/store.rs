//! What an engine does: keep an ordered list of claims, each in a session that lives on a lease.

use std::time::{Duration, SystemTime};

use keylatch::Key;
use keylatch::backend::{BackendError, BackendErrorKind, ClaimRecord, Limit};
use serde::{Deserialize, Serialize};

/// The version of the PostgreSQL schema, and of the object.
pub const VERSION: u64 = 1;

/// The most claims in a store. Each call on object storage carries them all.
pub const MAX_CLAIMS: usize = 16_384;

pub trait Store: Send + 'static {
    /// Applies `call` as one step, after all that came before it, and removes expired sessions.
    fn write(&mut self, call: &Call) -> impl Future<Output = Result<Reply, BackendError>>;

    /// What `write` would reply, without changing anything.
    fn read(
        &mut self,
        session: &str,
        watched: &[u64],
    ) -> impl Future<Output = Result<Reply, BackendError>>;

    /// The claims of every live session.
    fn read_all(&mut self) -> impl Future<Output = Result<Vec<StoredClaim>, BackendError>>;

    /// Returns when the claims of the last reply may have changed. The oldest waiter has `waited` so long.
    fn changed(&mut self, waited: Duration, ttl: Duration) -> impl Future<Output = ()>;

    /// Drops a connection that has gone silent.
    fn reset(&mut self);
}

/// Each part can be repeated, so a lost reply is harmless; `sequence` makes a late request so too.
#[derive(Serialize)]
pub struct Call {
    pub session: String,
    /// The store ignores a call that is not the session's latest.
    pub sequence: u64,
    /// Only a call that has this may create the session.
    pub is_first: bool,
    pub lease_ms: u64,
    /// Whether the caller counts on the new lease. If not, the store may be lazy about its disk.
    pub renews: bool,
    pub release: Vec<u64>,
    /// Claims that keep only some of their keys.
    pub shrink: Vec<(u64, Record)>,
    pub add: Vec<(u64, Record)>,
    /// The claims that are not granted yet.
    pub watched: Vec<u64>,
}

#[derive(Default, Deserialize)]
pub struct Reply {
    /// How many claims the session has; `None` if it has expired.
    pub own_claims: Option<usize>,
    /// At least the watched claims, and those that can hold them up, directly or through each other.
    pub claims: Vec<StoredClaim>,
    /// When the first of their sessions expires. Only a write removes it.
    pub expiry_in_ms: Option<u64>,
    /// Nothing may be granted for this long.
    pub paused_ms: u64,
    /// The store has too many claims, and did not add those of this call.
    pub is_full: bool,
}

#[derive(Clone, Deserialize)]
pub struct StoredClaim {
    /// Its place in the list, and its fence.
    pub ticket: u64,
    pub session: String,
    pub id: u64,
    pub age_ms: u64,
    pub record: Record,
}

/// A claim as both engines store it. This is a stored format. Text is UTF-8 in hex.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub keys: Vec<String>,
    pub limit: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    label: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    site: Option<String>,
    pid: u32,
    host: String,
}

impl Record {
    pub fn new(claim: &ClaimRecord, host: &str) -> Self {
        Self {
            keys: claim.keys.iter().map(|key| hex::encode(key.as_bytes())).collect(),
            limit: claim.limit.get(),
            label: claim.label.as_ref().map(hex::encode),
            site: claim.call_site.as_ref().map(hex::encode),
            pid: claim.pid,
            host: host.into(),
        }
    }
}

impl StoredClaim {
    pub fn decode(&self) -> Result<ClaimRecord, BackendError> {
        let Record { keys, limit, label, site, pid, host } = &self.record;
        let decode = || {
            let keys = keys
                .iter()
                .map(|key| Some(Key::new(&hex::decode(key).ok()?)))
                .collect::<Option<_>>()?;
            let text = |text: &Option<String>| Some(hex::decode(text.as_ref()?).ok()?.into());
            let mut claim = ClaimRecord::new(keys, Limit::new((*limit).into())?);
            (claim.label, claim.call_site, claim.pid, claim.host) =
                (text(label), text(site), *pid, Some(host.clone()));
            claim.since = SystemTime::now().checked_sub(Duration::from_millis(self.age_ms))?;
            Some(claim)
        };
        decode().ok_or_else(|| unsupported(format!("the store's claim {} is damaged", self.ticket)))
    }
}

pub fn refused(why: impl Into<String>) -> BackendError {
    BackendError::new(BackendErrorKind::Refused, why)
}

pub fn unreachable(why: impl Into<String>) -> BackendError {
    BackendError::new(BackendErrorKind::Unreachable, why)
}

pub fn unsupported(why: impl Into<String>) -> BackendError {
    BackendError::new(BackendErrorKind::Unsupported, why)
}

pub fn check_version(what: &str, found: u64) -> Result<(), BackendError> {
    match found {
        VERSION => Ok(()),
        _ => Err(unsupported(format!(
            "{what} is version {found}, and this keylatch knows version {VERSION}; upgrade keylatch"
        ))),
    }
}

/// An error with its causes, each said once.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let causes =
        std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

/// A variable that is set and not empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
