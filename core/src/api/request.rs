//! A request's options, and its blocking forms.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use super::future::LockFuture;
use super::guard::Guard;
use super::options::{OnSlow, Options};
use super::scope::{Scope, in_scope, this_thread};
use super::waiting::Waiting;
use crate::callback::Callback;
use crate::error::Error;
use crate::state::Owner;
use crate::timers::finite;
use crate::wait::Parker;

/// A request that has not been made yet. See [`Locks::request`](crate::Locks::request).
#[derive(Clone)]
#[must_use = "nothing is locked until the request is made"]
pub struct Request<'a, 'k> {
    pub(super) options: Options<'a, 'k>,
}

impl<'a, 'k> Request<'a, 'k> {
    /// Accepts any number of other holders, as a reader does.
    pub fn shared(mut self) -> Self {
        self.options.shared = true;
        self
    }

    /// Accepts this many holders, counting itself. The default is one.
    pub fn limit(mut self, holders: usize) -> Self {
        self.options.limit = Some(holders);
        self
    }

    /// Limits the wait, not the hold. Zero means only if the keys are free now.
    pub fn timeout(mut self, wait: Duration) -> Self {
        self.options.timeout = finite(wait);
        self
    }

    /// Names the request in snapshots, errors and events.
    pub fn label(mut self, label: &'k str) -> Self {
        self.options.label = Some(label);
        self
    }

    /// Borrows each key that an enclosing [`Request::run`] on this thread holds at least as strictly,
    /// in place of queueing for it. Borrowers of one hold take turns with each other. It has no
    /// effect on [`Request::lock_async`], since tasks share threads.
    pub fn reentrant(mut self) -> Self {
        self.options.reentrant = true;
        self
    }

    /// Holds the keys if that needs no wait.
    pub fn try_lock(self) -> Result<Option<Guard<'a>>, Error> {
        let options = &self.options;
        let thread = [this_thread()];
        if !options.table.has_backend() {
            let hold = options.check(Owner::NOBODY, &thread)?;
            return Ok(Guard::try_new(options.table, &options.keys, &hold));
        }
        match self.timeout(Duration::ZERO).lock() {
            Err(Error::Timeout { .. }) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Blocks until the keys are held. The guard can be handed around, so it has no owner.
    pub fn lock(self) -> Result<Guard<'a>, Error> {
        self.block(Owner::NOBODY)
    }

    /// Blocks until the keys are held, and runs `body` under them.
    ///
    /// This thread owns the hold, which lets deadlock detection and `reentrant` see it.
    pub fn run<T>(self, body: impl FnOnce() -> T) -> Result<T, Error> {
        let _guard = self.block(Owner::new(Some(this_thread()), None))?;
        let _scope = Scope::enter();
        Ok(body())
    }

    /// Waits until the keys are held. The request takes its place when it is first polled.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up its place in the queue, and passes on a grant that it had.
    pub fn lock_async(self) -> LockFuture<'a, 'k> {
        LockFuture::new(self.options)
    }

    /// Tells `listener` who is in the way once the wait has lasted `after`, and again every minute.
    /// For keylatch's commands.
    #[doc(hidden)]
    pub fn on_slow(mut self, after: Duration, listener: OnSlow<'k>) -> Self {
        self.options.warn_after = Some(after);
        self.options.on_slow = Some(listener);
        self
    }

    fn block(self, owner: Owner) -> Result<Guard<'a>, Error> {
        let options = &self.options;
        let thread = [this_thread()];
        let hold = options.check(owner, &thread)?;
        if let Some(guard) = Guard::try_new(options.table, &options.keys, &hold) {
            return Ok(guard);
        }
        let parker = Parker::new();
        let suspends = if in_scope() { &thread[..] } else { &[] };
        let mut waiting = Waiting::start(options, &hold, suspends, &Callback::to(parker.clone()))?;
        while let Continue(alarm) = waiting.step(options)? {
            let was_notified = parker.park(alarm);
            if !was_notified && let Some(alarm) = alarm {
                waiting.slept_until(alarm);
            }
        }
        Ok(waiting.into_guard())
    }
}
