//! Claims as snapshots and errors show them.

use std::fmt;
use std::time::Duration;

use super::claim::{Claim, Limit, Owner};
use crate::key::Key;
use crate::platform::Nanos;

/// A key that is held or waited for.
#[derive(Debug, Clone)]
#[cfg_attr(feature = "helper", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct KeyInfo {
    /// The key.
    pub key: Key,
    /// In the order they were granted.
    pub holders: Vec<ClaimInfo>,
    /// In the order they will be granted.
    pub waiters: Vec<ClaimInfo>,
}

/// A holder or a waiter.
#[derive(Debug, Clone, Default)]
#[cfg_attr(feature = "helper", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct ClaimInfo {
    pub(crate) label: Option<Box<[u8]>>,
    pub(crate) call_site: Option<Box<[u8]>>,
    pub(crate) host: Option<String>,
    pub(crate) job: Option<String>,
    /// The most holders that it accepts; `None` if it is shared.
    pub limit: Option<u32>,
    /// Who has to run for it to be released.
    #[cfg_attr(feature = "helper", serde(skip))]
    pub owner: Owner,
    /// Its process, if it is a claim in a lock directory or a store.
    pub pid: Option<u32>,
    /// How long it has held, or waited. It may be a few milliseconds over.
    pub age: Duration,
    /// In one answer of a backend, a number that all claims of one request for several keys have.
    #[doc(hidden)]
    pub request: Option<u64>,
}

/// One link of a deadlock: a key that is waited for, and who is in the way.
#[derive(Debug, Clone)]
#[cfg_attr(feature = "helper", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct CycleStep {
    /// The key.
    pub key: Key,
    /// The request in the way. It needs the next step's key or, in the last step, the caller.
    pub claim: ClaimInfo,
    /// Whether that request holds the key, or is only ahead in the queue.
    pub holding: bool,
}

impl KeyInfo {
    pub(crate) fn empty(key: Key) -> Self {
        Self {
            key,
            holders: Vec::new(),
            waiters: Vec::new(),
        }
    }

    pub(crate) fn claims_mut(&mut self) -> impl Iterator<Item = &mut ClaimInfo> {
        self.holders.iter_mut().chain(&mut self.waiters)
    }
}

impl ClaimInfo {
    pub(super) fn of(claim: &Claim, now: Nanos) -> Self {
        let details = claim.details.as_deref();
        Self {
            label: details.and_then(|details| details.label.clone()),
            call_site: details.and_then(|details| details.call_site.clone()),
            host: None,
            job: None,
            limit: (claim.limit != Limit::SHARED).then_some(claim.limit.get()),
            owner: claim.owner,
            pid: None,
            age: Duration::from_nanos(now.saturating_sub(claim.since)),
            request: None,
        }
    }

    /// The label that the request was given.
    pub fn label(&self) -> Option<&str> {
        str::from_utf8(self.label.as_deref()?).ok()
    }

    /// The file and line that made the request, if its program records them.
    pub fn call_site(&self) -> Option<&str> {
        str::from_utf8(self.call_site.as_deref()?).ok()
    }

    /// Its machine, if it is a claim in a store.
    pub fn host(&self) -> Option<&str> {
        self.host.as_deref()
    }

    /// Its CI job and commit, if it is a claim in a store that was made in CI.
    pub fn job(&self) -> Option<&str> {
        self.job.as_deref()
    }

    #[doc(hidden)]
    pub fn label_bytes(&self) -> Option<&[u8]> {
        self.label.as_deref()
    }

    #[doc(hidden)]
    pub fn call_site_bytes(&self) -> Option<&[u8]> {
        self.call_site.as_deref()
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
        if let Some(host) = &self.host {
            write!(f, " on {}", host.escape_debug())?;
        }
        if let Some(job) = &self.job {
            write!(f, " ({})", job.escape_debug())?;
        }
        if let Some(site) = self.call_site() {
            write!(f, " at {}", site.escape_debug())?;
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
        for waiter in &self.waiters {
            write!(f, ", awaited by {waiter}")?;
        }
        Ok(())
    }
}
