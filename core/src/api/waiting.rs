//! A request in the queue: what the blocking and async forms share.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::{Duration, Instant};

use super::guard::Guard;
use super::options::Options;
use super::trace::Trace;
use crate::callback::Callback;
use crate::error::Error;
use crate::state::{Actor, HoldOptions, WaitOptions};
use crate::table::Acquisition;
use crate::timers::{Step, Timers};

/// How often a command says again who is in its way.
const REPEAT_EVERY: Duration = Duration::from_secs(60);

/// A request in the queue, with its timeout and its warning.
pub(super) struct Waiting<'a> {
    /// Not handed out yet. Dropping it withdraws the wait, or passes on the grant.
    guard: Guard<'a>,
    timers: Timers,
    since: Instant,
    /// The time that its timers have covered. A model checker's do not move the clock.
    slept: Duration,
}

impl<'a> Waiting<'a> {
    pub fn start(
        options: &Options<'a, '_>,
        hold: &HoldOptions,
        suspends: &[Actor],
        callback: &Callback,
    ) -> Result<Self, Error> {
        let Options {
            table,
            ref keys,
            timeout,
            warn_after,
            ..
        } = *options;
        let wait = WaitOptions {
            suspends,
            timeout,
            callback,
        };
        let acquired = table.acquire(keys, hold, &wait);
        let guard = match acquired.map_err(|error| options.error(error))? {
            Acquisition::Held(ticket) => Guard::new(table, keys, hold, ticket),
            Acquisition::Waiting(ticket) => {
                let guard = Guard::new(table, keys, hold, ticket);
                guard.trace.waiting();
                guard
            }
        };
        Ok(Self {
            guard,
            timers: Timers {
                timeout,
                warn_after,
            },
            since: Instant::now(),
            slept: Duration::ZERO,
        })
    }

    /// Breaks once it is granted. Otherwise it says when to step again if no news comes.
    pub fn step(&mut self, options: &Options) -> Result<ControlFlow<(), Option<Instant>>, Error> {
        loop {
            let waited = self.since.elapsed().max(self.slept);
            let ticket = self.guard.ticket();
            match self.timers.step(&self.guard.table, ticket, waited) {
                Step::Granted => return Ok(Break(())),
                Step::Failed(error) => return Err(options.error(error)),
                Step::Warn { ahead, .. } => match options.on_slow {
                    Some(listener) => {
                        listener(waited, &ahead);
                        self.timers.warn_after = Some(waited + REPEAT_EVERY);
                    }
                    None => Trace::slow(&options.keys, waited, &ahead),
                },
                Step::Sleep { at_most, .. } => {
                    return Ok(Continue(at_most.map(|left| self.since + waited + left)));
                }
            }
        }
    }

    pub fn slept_until(&mut self, alarm: Instant) {
        self.slept = alarm - self.since;
    }

    pub fn into_guard(mut self) -> Guard<'a> {
        self.guard.trace.acquired();
        self.guard
    }
}
