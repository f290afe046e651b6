//! When a session must be renewed, and when it is lost.
//!
//! The store keeps a session for nine tenths of the `ttl` after it applied the session's last call. The
//! session counts as lost here at two thirds of the `ttl` after that call was *sent*. So a holder that is
//! cut off hears before anyone else can be granted, and a dead one's keys are free within the `ttl`.

use std::time::Duration;

use keylatch::backend::BackendError;

/// The timing of one session's lease.
pub struct Lease {
    ttl: Duration,
    /// When the last acknowledged call that renewed it was sent.
    renewed: Option<Duration>,
}

impl Lease {
    pub fn new(ttl: Duration) -> Self {
        Self { ttl, renewed: None }
    }

    /// How long the store keeps the session after each call.
    pub fn time_in_store(&self) -> Duration {
        self.ttl * 9 / 10
    }

    pub fn has_begun(&self) -> bool {
        self.renewed.is_some()
    }

    pub fn renew(&mut self, sent: Duration) {
        self.renewed = Some(sent);
    }

    pub fn end(&mut self) {
        self.renewed = None;
    }

    pub fn heartbeat_interval(&self) -> Duration {
        self.ttl / 6
    }

    pub fn heartbeat_at(&self) -> Option<Duration> {
        Some(self.renewed? + self.heartbeat_interval())
    }

    /// Whether too little of it is left to start a new claim on.
    pub fn is_stale(&self, now: Duration) -> bool {
        self.renewed
            .is_some_and(|renewed| now > renewed + self.ttl / 3)
    }

    pub fn lost_at(&self) -> Option<Duration> {
        Some(self.renewed? + self.ttl * 2 / 3)
    }
}

/// What to tell a holder whose deadline has passed.
pub fn why_lapsed(last_error: Option<&BackendError>) -> String {
    let why = "its lease was not renewed in time";
    match last_error {
        Some(error) => format!("{why}: {error}"),
        None => why.into(),
    }
}
