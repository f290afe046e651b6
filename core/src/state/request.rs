//! A request as the state machine sees it.

use std::time::Duration;

use super::claim::{Actor, Limit, Owner};
use super::ticket::ClaimId;
use crate::callback::Callback;
use crate::platform::Nanos;

/// A key with its hash, which picks its shard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct HashedKey<'a> {
    pub hash: u64,
    pub key: &'a [u8],
}

/// How a request wants to hold its keys.
#[derive(Clone, Copy)]
pub struct HoldOptions<'a> {
    pub limit: Limit,
    pub owner: Owner,
    pub label: Option<&'a [u8]>,
    /// The file and line that made the request.
    pub call_site: Option<&'a [u8]>,
    /// How long it may hold before a waiter can take the keys away.
    pub lease: Option<Nanos>,
    /// The claims, in this table, of holds that will not be released until this request is done.
    pub within: &'a [ClaimId],
    /// Set if it borrows each key that is held at least as strictly by a claim in `within`, or by
    /// one of these owners.
    pub borrows_from: Option<&'a [Actor]>,
}

impl HoldOptions<'_> {
    /// Exclusive, and nothing else.
    pub const PLAIN: Self = Self {
        limit: Limit::EXCLUSIVE,
        owner: Owner::NOBODY,
        label: None,
        call_site: None,
        lease: None,
        within: &[],
        borrows_from: None,
    };

    pub(crate) fn has_details(&self) -> bool {
        self.label.is_some() || self.call_site.is_some() || self.lease.is_some()
    }
}

/// How a request waits.
#[derive(Clone, Copy)]
pub struct WaitOptions<'a> {
    /// Who cannot run meanwhile. A task that owns the request may have no other untimed wait.
    pub suspends: &'a [Actor],
    /// Set if it gives up by itself, given that its owner's thread runs. Zero makes it a try.
    pub timeout: Option<Duration>,
    /// Cloned only if the request has to wait.
    pub callback: &'a Callback,
}
