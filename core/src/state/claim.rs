//! What a request leaves on a key.

use std::num::{NonZeroU32, NonZeroU64};
use std::slice;
use std::sync::Arc;

use super::ticket::ClaimId;
use crate::platform::Nanos;

/// A thread, a task or a scope: anything that can be kept waiting. Never reused while it matters.
pub type Actor = NonZeroU64;

/// The most holders that a request accepts on its key, itself included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "helper", derive(serde::Serialize, serde::Deserialize))]
pub struct Limit(NonZeroU32);

impl Limit {
    /// No other holder.
    pub const EXCLUSIVE: Self = Self(NonZeroU32::MIN);
    /// Any number of other holders.
    pub const SHARED: Self = Self(NonZeroU32::MAX);

    /// `None` for zero. More holders than memory could list is the same as no limit.
    pub fn new(holders: u64) -> Option<Self> {
        NonZeroU32::new(holders.try_into().unwrap_or(u32::MAX)).map(Self)
    }

    /// `u32::MAX` if it is shared.
    pub fn get(self) -> u32 {
        self.0.get()
    }
}

/// Who has to run for a hold to be released. A guard that may be handed around has nobody.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Owner {
    /// A number that stands for the thread.
    pub thread: Option<NonZeroU64>,
    /// A number that stands for the task on that thread, in languages that have tasks.
    pub task: Option<NonZeroU64>,
}

impl Owner {
    #[doc(hidden)]
    pub const NOBODY: Self = Self::new(None, None);

    #[doc(hidden)]
    pub const fn new(thread: Option<Actor>, task: Option<Actor>) -> Self {
        Self { thread, task }
    }

    pub(super) fn actors(self) -> impl Iterator<Item = Actor> {
        self.thread.into_iter().chain(self.task)
    }
}

/// One request's place on one key.
#[derive(Clone)]
pub(super) struct Claim {
    pub id: u64,
    /// When it joined the queue or, for a holder, when it was granted.
    pub since: Nanos,
    pub owner: Owner,
    pub limit: Limit,
    /// Reentrant requests that share this claim. It goes when the last of all its users leaves.
    pub reentries: u32,
    /// A re-entry has no owner, so the claim will have none once its first user has left.
    pub has_unowned_reentry: bool,
    /// Its holder has seen its lease end, so the next waiter takes it away.
    pub lease_ended: bool,
    pub stage: Stage,
    pub details: Option<Arc<RequestDetails>>,
}

/// Whether a claim holds, waits or has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Holding,
    Waiting,
    /// It gives up by itself, given that its owner's thread runs.
    WaitingTimed,
    /// Only a `ClaimList` ever sees this.
    Left,
}

impl Claim {
    pub fn new(id: u64, owner: Owner, limit: Limit, stage: Stage, since: Nanos) -> Self {
        Self {
            id,
            since,
            owner,
            limit,
            reentries: 0,
            has_unowned_reentry: false,
            lease_ended: false,
            stage,
            details: None,
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.stage != Stage::Holding
    }

    pub fn lease(&self) -> Option<Nanos> {
        self.details.as_ref()?.lease
    }

    /// Who cannot run while it waits.
    pub fn suspends(&self) -> &[Actor] {
        self.details
            .as_ref()
            .map_or(&[], |details| &details.suspends)
    }

    /// The claims of the whole request, given this one's id. A hold that never waited and has no
    /// details knows only its own.
    pub fn siblings<'a>(&'a self, own: &'a ClaimId) -> &'a [ClaimId] {
        self.details
            .as_ref()
            .map_or(slice::from_ref(own), |details| &details.claims)
    }
}

/// What most requests lack, kept out of line and shared by all claims of the request.
pub(super) struct RequestDetails {
    pub label: Option<Box<[u8]>>,
    pub call_site: Option<Box<[u8]>>,
    pub lease: Option<Nanos>,
    /// A wait is granted whole and a hold is taken away whole, so each claim can find the others.
    pub claims: Box<[ClaimId]>,
    /// Empty if the wait is timed: a timed wait lets them go.
    pub suspends: Box<[Actor]>,
}
