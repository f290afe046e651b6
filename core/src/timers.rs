//! What a waiter does next: take up its grant, give up, warn, or sleep.
//!
//! Every way of waiting, in every language, is a loop around [`Timers::step`]. The host keeps the
//! clock, so that its tests can replace it.

use std::time::Duration;

use crate::backend::{BackendError, BackendErrorKind};
use crate::state::{KeyInfo, Ticket};
use crate::table::{AcquireError, Progress, Table};

/// A wait or a lease longer than this never ends, and is safe to add to any instant.
pub const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// The default time after which a wait is reported.
pub const WARN_AFTER: Duration = Duration::from_secs(60);

/// A free key must not time out because its backend takes a moment to say so. Backends fail by
/// themselves when their store is silent, so this is only for one that has stopped altogether.
const FIRST_ANSWER: Duration = Duration::from_secs(30);

/// `span`, unless it is too long to tell from for ever.
pub fn finite(span: Duration) -> Option<Duration> {
    (span < CENTURY).then_some(span)
}

/// Refuses a lease on a store that would be too short to renew, or leave a dead runner's keys for long.
pub fn check_ttl(ttl: Duration) -> Result<Duration, &'static str> {
    let is_sound = (Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&ttl);
    is_sound.then_some(ttl).ok_or("ttl must be from 1 second to 1 hour")
}

/// One wait's timeout and warning, counted from its start.
#[derive(Debug, Clone, Copy)]
pub struct Timers {
    pub timeout: Option<Duration>,
    /// `None` once it has warned.
    pub warn_after: Option<Duration>,
}

#[derive(Debug)]
pub enum Step {
    Granted,
    /// The ticket must be handed back.
    Failed(AcquireError),
    /// Report that these are in the way, and step again.
    Warn(Vec<KeyInfo>),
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
        let deadline =
            self.timeout.map(|timeout| if is_answered { timeout } else { timeout + FIRST_ANSWER });
        // The warning waits a little for the first answer, so that it can say who is in the way.
        let warning =
            self.warn_after.map(|after| if is_answered { after } else { after.max(FIRST_ANSWER) });
        let warning = warning.filter(|warning| deadline.is_none_or(|deadline| *warning < deadline));
        match warning.or(deadline) {
            Some(due) if due <= waited && warning.is_some() => {
                self.warn_after = None;
                Step::Warn(table.claims_ahead(ticket))
            }
            Some(due) if due <= waited => Step::Failed(match is_answered {
                true => AcquireError::Busy(table.claims_ahead(ticket)),
                false => AcquireError::Backend(BackendError::new(
                    BackendErrorKind::Unreachable,
                    "the backend did not answer",
                )),
            }),
            due => Step::Sleep { at_most: due.map(|due| due - waited), is_answered },
        }
    }
}
