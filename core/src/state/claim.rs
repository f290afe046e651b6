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
}

/// One request's place on one key.
#[derive(Clone)]
pub(super) struct Claim {
    pub id: u64,
    /// When it joined the queue or, for a holder, when it was granted.
    pub since: Nanos,
    pub owner: Owner,
    pub limit: Limit,
    pub lending: Lending,
    /// A wait has been made within it. From then on it is an actor itself, which such waits suspend.
    pub is_actor: bool,
    /// Its holder has seen its lease end, so the next waiter takes it away.
    pub lease_ended: bool,
    pub stage: Stage,
    pub details: Option<Arc<RequestDetails>>,
}

/// Whether a holder has borrowers, be they holding or waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lending {
    No,
    Yes,
    /// Its own request has left. It takes no new borrowers, and goes with the last one.
    OnlyToBorrowers,
}

/// Whether a claim holds, waits or has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Holding,
    Waiting,
    /// It gives up by itself, given that its owner's thread runs.
    WaitingTimed,
    /// It borrows a hold that a lease can take away, and would go with it.
    WaitingRevocably,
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
            lending: Lending::No,
            is_actor: false,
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

    /// Whether a lease can take it away: its own, or that of a hold that its request borrows.
    pub fn is_revocable(&self) -> bool {
        self.details
            .as_ref()
            .is_some_and(|details| details.is_revocable)
    }

    /// Who has to run for it to be released, given its id.
    pub fn actors(&self, id: ClaimId) -> impl Iterator<Item = Actor> + use<> {
        let itself = self.is_actor.then(|| id.actor());
        [self.owner.thread, self.owner.task, itself]
            .into_iter()
            .flatten()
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
    pub is_revocable: bool,
    /// A wait is granted whole and a hold is taken away whole, so each claim can find the others.
    pub claims: Box<[ClaimId]>,
    /// Empty if the wait is timed: a timed wait lets them go.
    pub suspends: Box<[Actor]>,
}
