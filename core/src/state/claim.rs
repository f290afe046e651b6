//! What a request leaves on a key, and the ticket that takes it off again.

use std::num::{NonZeroU32, NonZeroU64};
use std::slice;
use std::sync::Arc;

use super::request::Ask;
use crate::few::Few;

/// A point in time, or a span, in nanoseconds.
pub type Nanos = u64;

/// A thread, a task or a scope: anything that can be kept waiting. Never reused while it matters.
pub type Actor = NonZeroU64;

/// The most holders that a request accepts on its key, itself included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit(NonZeroU32);

impl Limit {
    pub const EXCLUSIVE: Self = Self(NonZeroU32::MIN);
    pub const SHARED: Self = Self(NonZeroU32::MAX);

    /// `None` for zero. More holders than memory could list is the same as no limit.
    #[inline]
    pub fn new(holders: u64) -> Option<Self> {
        NonZeroU32::new(holders.try_into().unwrap_or(u32::MAX)).map(Self)
    }

    #[inline]
    pub(crate) fn get(self) -> u32 {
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
        (0..2).filter_map(move |which| if which == 0 { self.thread } else { self.task })
    }
}

/// The address of one claim. A shard never repeats a number, so a stale place finds nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub hash: u64,
    pub line: u64,
    pub claim: u64,
}

/// Proof of a request, waiting or granted. It cannot be copied, so it is handed back only once.
#[derive(Debug)]
#[must_use = "the keys stay claimed until the ticket is handed back"]
pub struct Ticket(Places);

#[derive(Debug)]
enum Places {
    One(Place),
    /// The request's own claims, then the claims of outer holds that it re-entered.
    Many {
        all: Box<[Place]>,
        own: usize,
    },
}

impl Ticket {
    #[inline]
    pub(crate) fn one(place: Place) -> Self {
        Self(Places::One(place))
    }

    /// The first `own` of these are the request's own.
    pub(super) fn new(all: &[Place], own: usize) -> Self {
        match (all, own) {
            ([place], 1) => Self::one(*place),
            _ => Self(Places::Many { all: all.into(), own }),
        }
    }

    /// Its claim, if it has one of its own and no other.
    #[inline]
    pub(crate) fn only(&self) -> Option<Place> {
        match self.0 {
            Places::One(place) => Some(place),
            Places::Many { .. } => None,
        }
    }

    pub(crate) fn places(&self) -> &[Place] {
        match &self.0 {
            Places::One(place) => slice::from_ref(place),
            Places::Many { all, .. } => all,
        }
    }

    /// The request's own claims, and those that it re-entered.
    pub(crate) fn split(&self) -> (&[Place], &[Place]) {
        match &self.0 {
            Places::One(place) => (slice::from_ref(place), &[]),
            Places::Many { all, own } => all.split_at(*own),
        }
    }
}

/// One request's stake in one key.
#[derive(Clone)]
pub(super) struct Claim {
    pub id: u64,
    /// When it joined the queue or, for a holder, when it was granted.
    pub since: Nanos,
    pub owner: Owner,
    pub limit: Limit,
    /// Reentrant requests that share this claim. It goes when the last of all its users leaves.
    pub guests: u32,
    /// A guest has no owner, so the claim will have none once its first user has left.
    pub lent: bool,
    pub stage: Stage,
    pub terms: Option<Arc<Terms>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Holding,
    Waiting,
    /// It gives up by itself, given that its owner's thread runs.
    WaitingTimed,
    /// Only a `Roll` ever sees this.
    Left,
}

impl Claim {
    #[inline(always)]
    pub fn new(id: u64, ask: &Ask, stage: Stage, since: Nanos) -> Self {
        let Ask { owner, limit, .. } = *ask;
        Self { id, since, owner, limit, guests: 0, lent: false, stage, terms: None }
    }

    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.stage != Stage::Holding
    }

    #[inline]
    pub fn lease(&self) -> Option<Nanos> {
        self.terms.as_ref()?.lease
    }

    /// Who cannot run while it waits.
    pub fn suspends(&self) -> &[Actor] {
        self.terms.as_ref().map_or(&[], |terms| &terms.suspends)
    }

    /// The places of the whole request, given this claim's. A hold that never waited, and has no
    /// label and no lease, knows only its own.
    pub fn places<'a>(&'a self, own: &'a Place) -> &'a [Place] {
        self.terms.as_ref().map_or(slice::from_ref(own), |terms| &terms.places)
    }
}

/// What a plain request lacks, kept out of line and shared by all claims of the request.
pub(super) struct Terms {
    pub label: Option<Box<[u8]>>,
    pub lease: Option<Nanos>,
    /// A wait is granted whole and a hold is taken away whole, so each claim can find the others.
    pub places: Few<Place, 1>,
    /// Empty if the wait is timed: a timed wait lets them go.
    pub suspends: Few<Actor, 2>,
}
