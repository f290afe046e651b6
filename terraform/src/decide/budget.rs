//! The one account of how long a command has been held up for nothing.
//!
//! Failures that are held back and guesses that make changes wait both draw on it. So however many
//! changes fail for good, the command ends at most `resend_for` later than it would have.

use std::time::Duration;

/// What keylatch is holding up, beyond the written rules.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Delay {
    Nothing,
    /// A call waits because of a guess.
    ByGuess,
    /// A failure is kept from Terraform.
    ByResend,
}

/// The time that has been spent since the last success.
#[derive(Debug)]
pub struct Budget {
    limit: Duration,
    /// For how long failures have been held back since a resend worked.
    since_cure: Duration,
    /// For how long anything has been held up since a resend, or a change under a guess, worked.
    since_progress: Duration,
    has_cured: bool,
    delay: Delay,
    now: Duration,
}

impl Budget {
    pub fn new(resend_for: Duration) -> Self {
        Self {
            limit: resend_for,
            since_cure: Duration::ZERO,
            since_progress: Duration::ZERO,
            has_cured: false,
            delay: Delay::Nothing,
            now: Duration::ZERO,
        }
    }

    pub fn advance_to(&mut self, now: Duration) {
        let passed = now.saturating_sub(self.now);
        self.now = now;
        if self.delay != Delay::Nothing {
            self.since_progress += passed;
        }
        if self.delay == Delay::ByResend {
            self.since_cure += passed;
        }
    }

    /// Says what is held up from now on.
    pub fn set_delay(&mut self, delay: Delay) {
        self.delay = delay;
    }

    pub fn resend_worked(&mut self) {
        self.has_cured = true;
        self.since_cure = Duration::ZERO;
        self.since_progress = Duration::ZERO;
    }

    /// That is progress only once a cure has shown the collisions to be real. Changes work under a
    /// false guess too.
    pub fn guess_worked(&mut self) {
        if self.has_cured {
            self.since_progress = Duration::ZERO;
        }
    }

    pub fn left(&self) -> Duration {
        let spent = self.since_cure.max(self.since_progress);
        self.limit.saturating_sub(spent)
    }
}
