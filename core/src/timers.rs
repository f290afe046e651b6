//! What a waiter does next: take up its grant, give up, warn, or sleep.
//!
//! Every way of waiting, in every language, is a loop around [`Timers::step`]. The host keeps the
//! clock, so that its tests can replace it.

use std::time::Duration;

use crate::backend::clock::answer_time;
use crate::backend::{BackendError, BackendErrorKind};
use crate::state::{KeyInfo, Ticket};
use crate::table::{AcquireError, Progress, Table};

/// A wait or a lease longer than this never ends, and is safe to add to any instant.
pub const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// The default time after which a wait is reported.
pub const WARN_AFTER: Duration = Duration::from_secs(60);

/// A backend fails by itself when its store is silent. This much more is for one that has stopped.
const SLACK: Duration = Duration::from_secs(1);

/// A warning waits this long for a backend's first answer, so that it can say who is in the way.
const WARN_UNANSWERED_AFTER: Duration = Duration::from_secs(5);

/// A wait for another borrower of the same hold is reported this soon. It may be a wait for its own
/// caller, who passed on the lender's guard in place of its own.
const WARN_BORROWER_AFTER: Duration = Duration::from_secs(3);

/// `span`, unless it is too long to tell from for ever.
pub fn finite(span: Duration) -> Option<Duration> {
    (span < CENTURY).then_some(span)
}

/// A `ttl` that is out of range.
#[derive(Debug, Clone, Copy)]
pub struct BadTtl;

impl std::fmt::Display for BadTtl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ttl must be from 1 second to 1 hour")
    }
}

impl std::error::Error for BadTtl {}

/// Refuses a lease on a store that would be too short to renew, or leave a dead runner's keys for long.
pub fn check_ttl(ttl: Duration) -> Result<Duration, BadTtl> {
    let is_sound = (Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&ttl);
    if is_sound { Ok(ttl) } else { Err(BadTtl) }
}

/// One wait's timeout and warning, counted from its start.
#[derive(Debug, Clone, Copy)]
pub struct Timers {
    pub timeout: Option<Duration>,
    /// `None` once it has warned.
    pub warn_after: Option<Duration>,
}

/// What a waiter does next.
#[derive(Debug)]
pub enum Step {
    Granted,
    /// The ticket must be handed back.
    Failed(AcquireError),
    /// Report who is in the way, and step again.
    Warn {
        ahead: Vec<KeyInfo>,
        is_behind_borrower: bool,
    },
    /// Step again when the callback runs, or after `at_most`.
    Sleep {
        at_most: Option<Duration>,
        is_answered: bool,
    },
}

impl Timers {
    pub fn step(&mut self, table: &Table, ticket: &Ticket, waited: Duration) -> Step {
        let is_answered = match table.progress(ticket) {
            Progress::Granted => return Step::Granted,
            Progress::Failed(error) => return Step::Failed(error),
            Progress::Waiting => true,
            Progress::Unanswered => false,
        };
        let mut deadline = self.timeout;
        let mut warning = self.warn_after;
        if !is_answered {
            deadline = deadline.map(|timeout| answer_time(timeout) + SLACK);
            warning = warning.map(|after| after.max(WARN_UNANSWERED_AFTER));
        }
        let is_behind_borrower = table.waits_for_borrower(ticket);
        if is_behind_borrower {
            warning = warning.map(|after| after.min(WARN_BORROWER_AFTER));
        }
        let warning = warning.filter(|warning| deadline.is_none_or(|deadline| *warning < deadline));
        let due = warning.or(deadline);
        if due.is_none_or(|due| waited < due) {
            return Step::Sleep {
                at_most: due.map(|due| due - waited),
                is_answered,
            };
        }
        if warning.is_some() {
            self.warn_after = None;
            return Step::Warn {
                ahead: table.claims_ahead(ticket),
                is_behind_borrower,
            };
        }
        if is_answered {
            return Step::Failed(AcquireError::Busy(table.claims_ahead(ticket)));
        }
        let error = BackendError::new(BackendErrorKind::Unreachable, "the backend did not answer");
        Step::Failed(AcquireError::Backend(error))
    }
}
