//! A request as the state machine sees it, and the possible answers.

use super::claim::{Actor, Limit, Nanos, Owner, Stage, Ticket};
use super::cycle::CycleStep;
use crate::Key;
use crate::wait::Callback;

/// A key with its hash, which picks its shard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Hashed<'a> {
    pub hash: u64,
    pub key: &'a [u8],
}

/// How a request wants to hold its keys.
#[derive(Clone, Copy)]
pub struct Ask<'a> {
    pub limit: Limit,
    pub owner: Owner,
    pub label: Option<&'a [u8]>,
    /// How long it may hold before a waiter can take the keys away.
    pub lease: Option<Nanos>,
    /// It shares the holds of these actors, where they are at least as strict, and does not queue.
    pub reenters: &'a [Actor],
}

impl Ask<'_> {
    /// Exclusive, and nothing else.
    pub const PLAIN: Self = Self {
        limit: Limit::EXCLUSIVE,
        owner: Owner::NOBODY,
        label: None,
        lease: None,
        reenters: &[],
    };

    /// Whether it can take the short way, if it is for one key.
    #[inline(always)]
    pub(crate) fn is_plain(&self) -> bool {
        self.label.is_none() && self.lease.is_none() && self.reenters.is_empty()
    }
}

/// How a request waits.
pub struct Patience<'a> {
    /// Who cannot run meanwhile. A task that owns the request may have no other untimed wait.
    pub suspends: &'a [Actor],
    /// Whether it gives up by itself, given that its owner's thread runs.
    pub timed: bool,
    /// Cloned only if the request has to wait.
    pub callback: &'a Callback,
}

impl Patience<'_> {
    #[inline]
    pub(super) fn stage(&self) -> Stage {
        if self.timed { Stage::WaitingTimed } else { Stage::Waiting }
    }
}

/// A request that was accepted.
#[derive(Debug)]
pub enum Entry {
    Held(Ticket),
    /// Its callback runs once, when it is granted.
    Waiting(Ticket),
}

/// A request that was not accepted. It left no trace.
#[derive(Debug)]
pub enum Refusal {
    QueueFull(Key),
    Deadlock(Vec<CycleStep>),
    /// The lock outside the process cannot be used. The text says why.
    Unavailable(String),
}
