//! One call's resends: how long to pause before each, when to stop, and what to tell the user.

use std::time::{Duration, Instant};

use super::failure::Failure;
use super::grpc::WholeReply;
use super::messages::{Diagnostic, DiagnosticsField};
use super::pool::Connection;
use super::turns::Ticket;
use crate::learn::{Facts, Meaning};
use crate::report::Resend;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// What has happened to one call so far.
pub struct Resends<'a> {
    connection: &'a Connection,
    facts: &'a Facts,
    /// The error that led to the first resend, without secrets.
    first_error: Option<String>,
    sent: Instant,
    /// The time in pauses, and in the sendings that led to them. Waiting for a key does not count.
    spent: Duration,
    next_pause: Duration,
}

impl<'a> Resends<'a> {
    pub fn new(connection: &'a Connection, facts: &'a Facts) -> Self {
        Self {
            connection,
            facts,
            first_error: None,
            sent: Instant::now(),
            spent: Duration::ZERO,
            next_pause: FIRST_PAUSE,
        }
    }

    /// Call each time that the call is sent.
    pub fn sending(&mut self) {
        self.sent = Instant::now();
    }

    pub fn is_within(&self, resend_for: Duration) -> bool {
        self.spent + self.sent.elapsed() < resend_for
    }

    /// Puts a call back into the queue at once. It will go when its keys are free.
    pub fn requeue(&mut self, ticket: &Ticket, error: &str) {
        self.record(error);
        ticket.withdraw();
        ticket.ask_again();
    }

    /// Puts a call back into the queue after a pause, in which it has no key and no slot.
    pub async fn back_off(
        &mut self,
        ticket: &Ticket,
        meaning: Meaning,
        error: &str,
    ) -> Result<(), Failure> {
        let cause = match meaning {
            Meaning::Throttled => "its service has asked for fewer requests",
            _ => "something outside this command is at work on the same thing",
        };
        let tally = &self.connection.pool.context.tally;
        let subject = format!("{} waits, because {cause}", self.facts.type_name);
        let detail = Resend::shorten(&self.facts.without_secrets(error));
        tally.say_once_about(&subject, detail);

        ticket.withdraw();
        let pause = self.next_pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.next_pause = LONGEST_PAUSE.min(2 * self.next_pause);
        self.connection
            .unless_stopped(tokio::time::sleep(pause))
            .await?;
        self.spent += self.sent.elapsed();
        self.record(error);
        ticket.ask_again();
        Ok(())
    }

    /// Adds the first error to the last reply, if that has failed in another way.
    pub fn add_first_error(&self, reply: &mut WholeReply, field: DiagnosticsField) {
        let Some(first_error) = &self.first_error else {
            return;
        };
        let errors = reply.errors(field).unwrap_or_default();
        let is_same =
            |error: &Diagnostic| self.facts.without_secrets(&error.text()) == *first_error;
        if !errors.is_empty() && !errors.iter().any(is_same) {
            let detail = format!("Its first error was: {first_error}");
            let error = Diagnostic::error("keylatch had sent this call again", detail);
            reply.append(&field.with(&error));
        }
    }

    fn record(&mut self, error: &str) {
        if self.first_error.is_some() {
            return;
        }
        let first_error = self.facts.without_secrets(error);
        self.first_error = Some(first_error.clone());
        let resend = Resend {
            type_name: self.facts.type_name.clone(),
            first_error,
        };
        let tally = &self.connection.pool.context.tally;
        tally.record(|report| report.resent.push(resend));
    }
}
