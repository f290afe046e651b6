//! A request in the queue: what the blocking and async forms share.

use std::borrow::Cow;
use std::time::Instant;

use super::trace::Trace;
use super::{Guard, Request};
use crate::state::{Actor, Ask, Entry, Patience};
use crate::wait::Callback;
use crate::{Error, Key, KeyInfo};

pub(super) enum Started<'a> {
    Held(Guard<'a>),
    Waiting(Waiting<'a>),
}

pub(super) struct Waiting<'a> {
    /// Not handed out yet. Dropping it withdraws the wait, or passes on the grant.
    guard: Guard<'a>,
    deadline: Option<Instant>,
    warn_at: Option<Instant>,
}

impl<'a> Waiting<'a> {
    #[inline]
    pub fn start(
        request: &Request<'a, '_>,
        ask: &Ask,
        suspends: &[Actor],
        callback: &Callback,
    ) -> Result<Started<'a>, Error> {
        let Request { locks, keys, timeout, .. } = request;
        if timeout.is_some_and(|timeout| timeout.is_zero()) {
            let busy = || timed_out(request, locks.table.claims_on(keys));
            return Guard::try_outside(locks, keys, ask)?.map(Started::Held).ok_or_else(busy);
        }
        let patience = Patience { suspends, timed: timeout.is_some(), callback };
        let (ticket, held) = match locks.table.request(keys, ask, &patience)? {
            Entry::Held(ticket) => (ticket, true),
            Entry::Waiting(ticket) => (ticket, false),
        };
        let trace = Trace::new(keys, ask.label);
        let guard = Guard { table: Cow::Borrowed(&locks.table), ticket: Some(ticket), trace };
        let from_now = |span| Instant::now() + span;
        let waiting = Self {
            guard,
            deadline: timeout.map(from_now),
            warn_at: locks.warn_after.map(from_now),
        };
        if held {
            return waiting.granted().map(Started::Held);
        }
        waiting.guard.trace.waiting();
        Ok(Started::Waiting(waiting))
    }

    #[inline]
    pub fn has_alarms(&self) -> bool {
        self.deadline.is_some() || self.warn_at.is_some()
    }

    /// When to call [`Waiting::ring`], if there has been no grant by then.
    pub fn next_alarm(&self) -> Option<Instant> {
        self.deadline.into_iter().chain(self.warn_at).min()
    }

    /// Warns or times out, whichever was due first.
    pub fn ring(&mut self, request: &Request) -> Result<(), Error> {
        let ahead =
            self.guard.ticket.as_ref().map(|ticket| request.locks.table.claims_ahead(ticket));
        let ahead = ahead.unwrap_or_default();
        if self.next_alarm() == self.deadline {
            return Err(timed_out(request, ahead));
        }
        if let (Some(_), Some(waited)) = (self.warn_at.take(), request.locks.warn_after) {
            Trace::slow(&request.keys, waited, &ahead);
        }
        Ok(())
    }

    #[inline]
    pub fn granted(mut self) -> Result<Guard<'a>, Error> {
        self.guard.ticket.iter().try_for_each(|ticket| self.guard.table.confirm(ticket))?;
        self.guard.trace.acquired();
        Ok(self.guard)
    }
}

fn timed_out(request: &Request, blockers: Vec<KeyInfo>) -> Error {
    Error::Timeout { keys: request.keys.iter().map(|key| Key::new(key)).collect(), blockers }
}
