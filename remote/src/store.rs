//! What a store does: keep an ordered list of claims, each in a session that lives on a lease.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use keylatch::Key;
use keylatch::backend::{
    BackendError, BackendErrorKind, BackendRequest, ClaimRecord, Limit, Replay,
};
use serde::{Deserialize, Serialize};

use crate::retry::StoreFailure;

/// The most claims in a database, or in one object of a bucket.
pub const MAX_CLAIMS: usize = 16_384;

/// The most bytes of keys in one request.
const MAX_REQUEST: usize = 1 << 20;

/// What can be done to a database or a bucket with no session.
pub trait Inspect {
    /// A reply with the claims of every live session.
    fn read_all(&mut self) -> impl Future<Output = Result<Reply, StoreFailure>>;

    /// Removes the claims with these tickets, whoever made them. Their holders hear that it was `by`.
    fn remove(
        &mut self,
        tickets: &[u64],
        by: &str,
    ) -> impl Future<Output = Result<(), StoreFailure>>;
}

/// A store that has all claims in one list. Its caller makes one call at a time, and may drop any of them
/// halfway.
pub trait Store: Inspect + Send + 'static {
    /// Applies `call` as one step, after all that came before it, and removes expired sessions.
    fn write(&mut self, call: &SessionCall) -> impl Future<Output = Result<Reply, StoreFailure>>;

    /// What `write` would reply, without changing anything.
    fn read(
        &mut self,
        session: &str,
        watched: &[u64],
    ) -> impl Future<Output = Result<Reply, StoreFailure>>;

    /// Returns when a waiter's claims may have changed. The oldest waiter has `waited` so long.
    fn changed(&mut self, waited: Duration, ttl: Duration) -> impl Future<Output = ()>;

    /// Drops a connection that has gone silent.
    fn reset(&mut self);
}

/// One write of a session. Each part can be repeated, so a lost reply is harmless.
#[derive(Clone, Serialize)]
pub struct SessionCall {
    pub session: String,
    /// The store ignores a call that is not the session's latest, so a late request is harmless too.
    pub sequence: u64,
    /// How many claims the session should have after this call, and the sum of their ids. Ids rise,
    /// so a store that has lost calls cannot match both.
    pub expected_claims: usize,
    pub expected_id_sum: u64,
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

/// What a store says of a session.
#[derive(Default, Deserialize)]
pub struct Reply {
    /// How many claims the session has; `None` if it has expired.
    pub own_claims: Option<usize>,
    /// The ids of those claims, if they may not be the ones that the session expects.
    #[serde(default)]
    pub own_ids: Option<Vec<u64>>,
    /// Who has ended claims of the session with `keylatch unlock`, by their ids.
    #[serde(default)]
    pub ended_by: BTreeMap<u64, String>,
    /// At least the watched claims, and those that can hold them up, directly or through each other.
    pub claims: Vec<StoredClaim>,
    /// Whether `claims` covers only the call's new claims, since the older waiters have no news.
    #[serde(skip)]
    pub is_partial: bool,
    /// When the first of their sessions expires. Only a write removes it.
    pub expiry_in_ms: Option<u64>,
    /// Nothing may be granted for this long.
    pub paused_ms: u64,
    /// The store has too many claims, and did not add those of this call.
    pub is_full: bool,
}

/// A claim in a store's list.
#[derive(Clone, Deserialize)]
pub struct StoredClaim {
    /// Its place in the list, and its fence.
    pub ticket: u64,
    pub session: String,
    pub id: u64,
    pub age_ms: u64,
    pub record: Record,
}

/// A claim as every store keeps it. This is a stored format. Text is UTF-8 in hex.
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    job: Option<String>,
}

impl Record {
    pub fn new(claim: &ClaimRecord) -> Self {
        Self::with_keys(claim, &claim.keys)
    }

    /// The record of a claim, with only some of its keys.
    pub fn with_keys(claim: &ClaimRecord, keys: &[Key]) -> Self {
        Self {
            keys: in_hex(keys),
            limit: claim.limit.get(),
            label: claim.label.as_ref().map(hex::encode),
            site: claim.call_site.as_ref().map(hex::encode),
            pid: claim.pid,
            host: claim.host.clone().unwrap_or_default(),
            job: claim.job.clone(),
        }
    }

    pub fn set_keys(&mut self, keys: &[Key]) {
        self.keys = in_hex(keys);
    }

    fn decode(&self, age: Duration) -> Option<ClaimRecord> {
        let mut keys = Vec::new();
        for key in &self.keys {
            keys.push(Key::new(&hex::decode(key).ok()?));
        }
        let text = |text: &Option<String>| Some(hex::decode(text.as_ref()?).ok()?.into());
        let mut claim = ClaimRecord::new(keys, Limit::new(self.limit.into())?);
        claim.label = text(&self.label);
        claim.call_site = text(&self.site);
        claim.pid = self.pid;
        claim.host = Some(self.host.clone());
        claim.job.clone_from(&self.job);
        claim.since = SystemTime::now().checked_sub(age)?;
        Some(claim)
    }
}

fn in_hex(keys: &[Key]) -> Vec<String> {
    keys.iter().map(|key| hex::encode(key.as_bytes())).collect()
}

impl StoredClaim {
    pub fn decode(&self) -> Result<ClaimRecord, BackendError> {
        let claim = self.record.decode(Duration::from_millis(self.age_ms));
        claim.ok_or_else(|| unsupported(format!("the store's claim {} is damaged", self.ticket)))
    }
}

/// Works out who holds. The result knows each claim by its ticket.
pub fn replay(claims: &[StoredClaim]) -> Result<Replay<u64>, BackendError> {
    let mut replay = Replay::default();
    for claim in claims {
        replay.push(claim.ticket, claim.decode()?);
    }
    Ok(replay)
}

pub fn refused(why: impl Into<String>) -> BackendError {
    BackendError::new(BackendErrorKind::Refused, why)
}

pub fn unsupported(why: impl Into<String>) -> BackendError {
    BackendError::new(BackendErrorKind::Unsupported, why)
}

pub fn check_version(what: &str, found: u64, known: u64) -> Result<(), BackendError> {
    if found == known {
        return Ok(());
    }
    Err(unsupported(format!(
        "{what} is version {found}, and this keylatch knows version {known}; upgrade keylatch"
    )))
}

pub fn check_size(request: &BackendRequest) -> Result<(), BackendError> {
    let keys = &request.record.keys;
    let size: usize = keys.iter().map(|key| key.as_bytes().len()).sum();
    if size > MAX_REQUEST {
        let why = "the keys of one request to a store can have 1 MiB in all";
        return Err(refused(why));
    }
    Ok(())
}

/// It is no refusal, since there is room again once others release.
pub fn full() -> BackendError {
    let why = format!("the store has {MAX_CLAIMS} claims, which is the most");
    BackendError::new(BackendErrorKind::Unreachable, why)
}

/// What to tell a holder whose claim is not in the store.
pub fn why_gone(ended_by: Option<&str>) -> String {
    match ended_by {
        Some(who) => format!("`keylatch unlock` was run by {}", who.escape_debug()),
        None => "the store no longer has it".into(),
    }
}

pub fn new_session_id() -> String {
    let random = || RandomState::new().hash_one((SystemTime::now(), std::process::id()));
    format!("{:016x}{:016x}", random(), random())
}

/// An error with its causes, each said once.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        if !text.contains(&cause.to_string()) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// A variable that is set and not empty. CI leaves a missing secret set and empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
