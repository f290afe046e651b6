//! The one policy for a call that has failed: whether to make it again, and when.
//!
//! It goes by the status that the store gave, never by an error's text. Every call can be repeated
//! safely, so a failure that may pass is tried again until each waiter's own timeout.

use std::time::Duration;

use keylatch::backend::{BackendError, BackendErrorKind};
use tokio::time::{Instant, sleep, timeout};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// If a store has never answered, a wrong address is likelier than an outage. So it gets only this long,
/// when connections fail and when it is silent.
const UNREACHED_TIME: Duration = Duration::from_secs(1);
const UNHEARD_TIME: Duration = Duration::from_secs(25);

/// Why a call failed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cause {
    /// The connection failed, or it leads to a node that cannot write.
    NoConnection,
    /// No answer came in time.
    Silence,
    /// The store answered that it cannot serve the call just now.
    Busy,
    /// The store refused, and would refuse again.
    Refusal,
}

impl Cause {
    /// `code` is the service's own name for the error.
    pub fn of_http_status(status: u16, code: &str) -> Self {
        match (status, code) {
            (501 | 505, _) => Self::Refusal,
            (408 | 429 | 500..=599, _) | (400, "RequestTimeout" | "IncompleteBody") => Self::Busy,
            (409, "OperationAborted" | "ConditionalRequestConflict") => Self::Busy,
            _ => Self::Refusal,
        }
    }

    pub fn of_sql_state(state: &str) -> Self {
        const READ_ONLY: &str = "25006";
        const LOCK_TIMEOUT: &str = "55P03";
        match (state, state.get(..2)) {
            (READ_ONLY, _) | (_, Some("08")) => Self::NoConnection,
            // A rolled-back transaction, a lack of resources such as connections, or a shutdown.
            (LOCK_TIMEOUT, _) | (_, Some("40" | "53" | "57")) => Self::Busy,
            _ => Self::Refusal,
        }
    }
}

/// A call that has failed.
#[derive(Debug, Clone)]
pub struct StoreFailure {
    pub cause: Cause,
    pub error: BackendError,
}

impl StoreFailure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        let kind = match cause {
            Cause::Refusal => BackendErrorKind::Refused,
            _ => BackendErrorKind::Unreachable,
        };
        Self {
            cause,
            error: BackendError::new(kind, message),
        }
    }

    pub fn silence() -> Self {
        Self::new(Cause::Silence, "the store did not answer in time")
    }
}

impl From<BackendError> for StoreFailure {
    fn from(error: BackendError) -> Self {
        Self {
            cause: Cause::Refusal,
            error,
        }
    }
}

/// What a failure means for those who wait.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    KeepWaiting,
    GiveUp,
}

/// The failures since the last call that succeeded.
pub struct Retries {
    longest_pause: Duration,
    has_reached_store: bool,
    failing_since: Option<Duration>,
    pause: Duration,
    next_try: Option<Duration>,
}

impl Retries {
    pub fn new(ttl: Duration) -> Self {
        Self {
            longest_pause: LONGEST_PAUSE.min(ttl / 20),
            has_reached_store: false,
            failing_since: None,
            pause: FIRST_PAUSE,
            next_try: None,
        }
    }

    /// For a store that is known to be there.
    pub fn after_answer(ttl: Duration) -> Self {
        Self {
            has_reached_store: true,
            ..Self::new(ttl)
        }
    }

    pub fn has_reached_store(&self) -> bool {
        self.has_reached_store
    }

    /// The earliest time for another call, if the last one failed.
    pub fn next_try(&self) -> Option<Duration> {
        self.next_try
    }

    pub fn pause_left(&self, now: Duration) -> Duration {
        self.next_try.unwrap_or_default().saturating_sub(now)
    }

    pub fn succeeded(&mut self) {
        self.has_reached_store = true;
        self.failing_since = None;
        self.pause = FIRST_PAUSE;
        self.next_try = None;
    }

    pub fn failed(&mut self, cause: Cause, sent: Duration, now: Duration) -> Verdict {
        self.next_try = Some(now + self.pause.mul_f64(0.5 + fastrand::f64() / 2.0));
        self.pause = self.longest_pause.min(2 * self.pause);
        self.has_reached_store |= cause == Cause::Busy;
        let failing_for = now - *self.failing_since.get_or_insert(sent);
        let is_hopeless = match cause {
            Cause::Refusal => true,
            _ if self.has_reached_store => false,
            Cause::Silence => failing_for >= UNHEARD_TIME,
            _ => failing_for >= UNREACHED_TIME,
        };
        if !is_hopeless {
            return Verdict::KeepWaiting;
        }
        self.failing_since = None;
        Verdict::GiveUp
    }
}

/// How long one call may take.
///
/// A silent connection must leave time to try another before the lease is lost. A first call may also have
/// to fetch credentials, or to create the store.
pub fn time_limit(ttl: Duration, has_reached_store: bool) -> Duration {
    let least = if has_reached_store {
        Duration::from_millis(400)
    } else {
        Duration::from_secs(10)
    };
    (ttl / 4).clamp(least, Duration::from_secs(15))
}

/// Makes a call under this policy until it succeeds, for `patience` at most.
pub async fn patiently<T>(
    mut retries: Retries,
    patience: Duration,
    mut call: impl AsyncFnMut() -> Result<T, StoreFailure>,
) -> Result<T, BackendError> {
    let start = Instant::now();
    let mut last_error = StoreFailure::silence().error;
    let attempts = async {
        loop {
            let sent = start.elapsed();
            let failure = match call().await {
                Ok(value) => return Some(value),
                Err(failure) => failure,
            };
            last_error = failure.error;
            if retries.failed(failure.cause, sent, start.elapsed()) == Verdict::GiveUp {
                return None;
            }
            sleep(retries.pause_left(start.elapsed())).await;
        }
    };
    let outcome = timeout(patience, attempts).await;
    outcome.ok().flatten().ok_or(last_error)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_status_decides() {
        for status in [408, 429, 500, 502, 503, 504] {
            assert_eq!(Cause::of_http_status(status, ""), Cause::Busy);
        }
        for status in [301, 400, 401, 403, 404, 501] {
            assert_eq!(Cause::of_http_status(status, "SlowDown"), Cause::Refusal);
        }
        assert_eq!(Cause::of_sql_state("53300"), Cause::Busy);
        assert_eq!(Cause::of_sql_state("25006"), Cause::NoConnection);
        assert_eq!(Cause::of_sql_state("28P01"), Cause::Refusal);
    }

    #[test]
    fn only_a_store_that_never_answered_is_given_up() {
        let mut retries = Retries::new(60 * SECOND);
        assert_eq!(
            retries.failed(Cause::NoConnection, SECOND, SECOND),
            Verdict::KeepWaiting
        );
        assert_eq!(
            retries.failed(Cause::NoConnection, SECOND, 2 * SECOND),
            Verdict::GiveUp
        );
        for cause in [Cause::Busy, Cause::NoConnection, Cause::Silence] {
            assert_eq!(
                retries.failed(cause, SECOND, 999 * SECOND),
                Verdict::KeepWaiting
            );
        }
        assert_eq!(
            retries.failed(Cause::Refusal, SECOND, 999 * SECOND),
            Verdict::GiveUp
        );
    }
}
