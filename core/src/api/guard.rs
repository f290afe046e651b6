//! A hold that ends when it is dropped.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::trace::Trace;
use crate::callback::Callback;
use crate::error::Error;
use crate::state::{HoldOptions, Ticket};
use crate::table::Table;

/// Holds its keys until it is dropped, on any thread. A panic releases them and poisons nothing.
#[must_use = "the keys are released as soon as the guard is dropped"]
pub struct Guard<'a> {
    pub(super) table: Cow<'a, Arc<Table>>,
    /// `None` once it has been handed back or moved.
    ticket: Option<Ticket>,
    pub(super) trace: Trace,
}

impl<'a> Guard<'a> {
    /// The fast path.
    #[inline]
    pub(super) fn try_new(
        table: &'a Arc<Table>,
        keys: &[&[u8]],
        hold: &HoldOptions,
    ) -> Option<Self> {
        let ticket = table.try_hold(keys, hold)?;
        let mut guard = Self::new(table, keys, hold, ticket);
        guard.trace.acquired();
        Some(guard)
    }

    pub(super) fn new(
        table: &'a Arc<Table>,
        keys: &[&[u8]],
        hold: &HoldOptions,
        ticket: Ticket,
    ) -> Self {
        Self {
            table: Cow::Borrowed(table),
            ticket: Some(ticket),
            trace: Trace::new(keys, hold.label),
        }
    }

    pub(super) fn ticket(&self) -> &Ticket {
        self.ticket
            .as_ref()
            .expect("it is taken only as the guard goes")
    }

    /// Releases the keys. The same as dropping the guard, and easier to see.
    pub fn release(self) {}

    /// Releases the keys, and blocks until the store has the release, for 5 seconds at most. Fails
    /// with [`Error::Lost`] if the hold was lost, even if only its release found that out.
    pub fn release_and_wait(self) -> Result<(), Error> {
        let wait = self.release_and_wait_later();
        wait()
    }

    /// Releases the keys now, and returns the rest of [`Guard::release_and_wait`]. For keylatch's commands.
    #[doc(hidden)]
    pub fn release_and_wait_later(self) -> impl FnOnce() -> Result<(), Error> + Send + use<> {
        let table = Arc::clone(&self.table);
        let receipt = table.receipt(self.ticket());
        drop(self);
        move || {
            table.flush();
            match receipt.status().lost {
                Some(why) => Err(Error::Lost(why)),
                None => Ok(()),
            }
        }
    }

    /// Frees the guard from its borrow, so that it can be stored or sent to a spawned task.
    pub fn into_owned(mut self) -> Guard<'static> {
        Guard {
            table: Cow::Owned(Arc::clone(&self.table)),
            ticket: self.ticket.take(),
            trace: std::mem::take(&mut self.trace),
        }
    }

    /// A number that rises with every grant, from a store that can give one. A resource that refuses
    /// a lower number than it has seen is safe even from a holder that was frozen.
    pub fn fence(&self) -> Option<u64> {
        self.table.status(self.ticket()).fence
    }

    /// Whether the hold may have passed to someone else.
    pub fn is_lost(&self) -> bool {
        self.check().is_err()
    }

    /// Fails with [`Error::Lost`] if the hold may have passed to someone else.
    pub fn check(&self) -> Result<(), Error> {
        match self.table.status(self.ticket()).lost {
            Some(why) => Err(Error::Lost(why)),
            None => Ok(()),
        }
    }

    /// Calls `listener` once the hold is lost, on any thread and perhaps more than once. It must not block.
    pub fn on_loss(&self, listener: impl Fn() + Send + Sync + 'static) {
        let callback = Callback::to(Arc::new(listener));
        if self.table.on_loss(self.ticket(), &callback) {
            callback.run();
        }
    }
}

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            self.table.leave_with(ticket, |wakeups| wakeups.run());
            self.trace.left();
        }
    }
}

impl fmt::Debug for Guard<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}
