//! A request's options, and its blocking forms.

use std::time::Duration;

use smallvec::SmallVec;

use super::scope::{Scope, in_scope, this_thread};
use super::waiting::{Started, Waiting};
use super::{Guard, LockFuture, Locks};
use crate::key::{check_key, check_key_count};
use crate::state::{Actor, Ask, Limit, Owner};
use crate::wait::{Callback, Parker};
use crate::{Error, clock};

/// A request that has not been made yet. See [`Locks::request`].
#[derive(Clone)]
#[must_use = "nothing is locked until the request is made"]
pub struct Request<'a, 'k> {
    pub(super) locks: &'a Locks,
    pub(super) keys: SmallVec<[&'k [u8]; 3]>,
    pub(super) timeout: Option<Duration>,
    shared: bool,
    limit: Option<usize>,
    label: Option<&'k str>,
    reentrant: bool,
}

impl<'a, 'k> Request<'a, 'k> {
    #[inline]
    pub(super) fn new(locks: &'a Locks, keys: SmallVec<[&'k [u8]; 3]>) -> Self {
        Self {
            locks,
            keys,
            timeout: None,
            shared: false,
            limit: None,
            label: None,
            reentrant: false,
        }
    }

    /// Accepts any number of other holders, as a reader does.
    pub fn shared(self) -> Self {
        Self { shared: true, ..self }
    }

    /// Accepts this many holders, counting itself. The default is one.
    pub fn limit(self, holders: usize) -> Self {
        Self { limit: Some(holders), ..self }
    }

    /// Limits the wait, not the hold. Zero means only if the keys are free now.
    pub fn timeout(self, wait: Duration) -> Self {
        Self { timeout: clock::finite(wait), ..self }
    }

    /// Names the request in snapshots, errors and events.
    pub fn label(self, label: &'k str) -> Self {
        Self { label: Some(label), ..self }
    }

    /// Enters at once where an enclosing [`Request::run`] on this thread holds the key at least as
    /// strictly. It has no effect on [`Request::lock_async`], since tasks share threads.
    pub fn reentrant(self) -> Self {
        Self { reentrant: true, ..self }
    }

    /// Holds the keys if that needs no wait.
    pub fn try_lock(self) -> Result<Option<Guard<'a>>, Error> {
        let thread = [this_thread()];
        let ask = self.ask(Owner::NOBODY, &thread)?;
        match Guard::try_new(self.locks, &self.keys, &ask) {
            None => Guard::try_outside(self.locks, &self.keys, &ask),
            guard => Ok(guard),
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
    #[inline]
    pub fn lock_async(self) -> LockFuture<'a, 'k> {
        LockFuture::new(self)
    }

    fn block(self, owner: Owner) -> Result<Guard<'a>, Error> {
        let thread = [this_thread()];
        let ask = self.ask(owner, &thread)?;
        if let Some(guard) = Guard::try_new(self.locks, &self.keys, &ask) {
            return Ok(guard);
        }
        let parker = Parker::new();
        let suspends = if in_scope() { &thread[..] } else { &[] };
        let mut waiting =
            match Waiting::start(&self, &ask, suspends, &Callback::to(parker.clone()))? {
                Started::Held(guard) => return Ok(guard),
                Started::Waiting(waiting) => waiting,
            };
        let mut granted = parker.linger_and_wait(waiting.next_alarm());
        while !granted {
            waiting.ring(&self)?;
            granted = parker.wait(waiting.next_alarm());
        }
        waiting.granted()
    }

    #[inline]
    pub(super) fn ask<'s>(&'s self, owner: Owner, caller: &'s [Actor]) -> Result<Ask<'s>, Error> {
        check_key_count(self.keys.len())?;
        self.keys.iter().try_for_each(|key| check_key(key))?;
        let limit = match (self.shared, self.limit) {
            (true, Some(_)) => Err("shared and limit cannot be combined"),
            (true, None) => Ok(Limit::SHARED),
            (false, limit) => {
                Limit::new(limit.unwrap_or(1) as u64).ok_or("limit must be at least 1")
            }
        };
        Ok(Ask {
            limit: limit.map_err(Error::InvalidOption)?,
            owner,
            label: self.label.map(str::as_bytes),
            lease: None,
            reenters: if self.reentrant { caller } else { &[] },
        })
    }
}
