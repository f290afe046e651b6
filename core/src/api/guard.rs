//! A hold that ends when it is dropped.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::Locks;
use super::trace::Trace;
use crate::Error;
use crate::state::{Ask, Ticket};
use crate::table::Table;

/// Holds its keys until it is dropped, on any thread. A panic releases them and poisons nothing.
#[must_use = "the keys are released as soon as the guard is dropped"]
pub struct Guard<'a> {
    pub(super) table: Cow<'a, Arc<Table>>,
    /// `None` once it has been handed back or moved.
    pub(super) ticket: Option<Ticket>,
    pub(super) trace: Trace,
}

impl<'a> Guard<'a> {
    #[inline(always)]
    pub(super) fn try_new(locks: &'a Locks, keys: &[&[u8]], ask: &Ask) -> Option<Self> {
        Some(Self::new(locks, keys, ask, locks.table.try_hold(keys, ask)?))
    }

    #[inline]
    pub(super) fn new(locks: &'a Locks, keys: &[&[u8]], ask: &Ask, ticket: Ticket) -> Self {
        let mut trace = Trace::new(keys, ask.label);
        trace.acquired();
        Self { table: Cow::Borrowed(&locks.table), ticket: Some(ticket), trace }
    }

    /// What follows a failed [`Guard::try_new`] when the caller will not wait.
    pub(super) fn try_outside(
        locks: &'a Locks,
        keys: &[&[u8]],
        ask: &Ask,
    ) -> Result<Option<Self>, Error> {
        Ok(locks.table.try_outside(keys, ask)?.map(|ticket| Self::new(locks, keys, ask, ticket)))
    }

    /// Releases the keys. The same as dropping the guard, and easier to see.
    pub fn release(self) {}

    /// Frees the guard from its borrow, so that it can be stored or sent to a spawned task.
    pub fn into_owned(mut self) -> Guard<'static> {
        Guard {
            table: Cow::Owned(Arc::clone(&self.table)),
            ticket: self.ticket.take(),
            trace: std::mem::take(&mut self.trace),
        }
    }
}

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            self.table.leave(ticket);
            self.trace.left();
        }
    }
}

impl fmt::Debug for Guard<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}
