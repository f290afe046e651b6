//! The [`Learner`] at work in the proxy: it gives changes their keys, and judges providers' errors.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use keylatch::raw::lock;

use super::messages::Diagnostic;
use super::tally::Tally;
use super::turns::{Ticket, Turns};
use crate::learn::{Facts, Learner, Meaning, Recogniser, Throttle, Verdict};
use crate::say::debug;
use crate::schedule::{CallId, Keys};
use crate::setup::LearningSettings;

/// What one command has learned.
pub struct Learning {
    recogniser: Recogniser,
    pub resend_for: Duration,
    turns: Turns,
    tally: Tally,
    state: Mutex<State>,
}

/// What has been learned, and how much of it the schedule has been given.
struct State {
    learner: Learner,
    /// The version of the rules that the schedule has.
    applied_version: u64,
    /// The keys that written rules give each change. Learned keys are only ever added to them.
    written: HashMap<CallId, Keys>,
    /// By the providers' numbers.
    paces: Vec<Pace>,
}

/// How quickly one provider's service takes calls.
#[derive(Default, Clone)]
struct Pace {
    throttle: Throttle,
    /// Since when it has throttled every call.
    throttled_since: Option<Instant>,
}

/// Keeps a change known to the learner. Drop it before the change's ticket.
pub struct Enrolment<'a> {
    learning: &'a Learning,
    id: CallId,
}

impl Drop for Enrolment<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.learning.state);
        state.learner.leave(self.id);
        state.written.remove(&self.id);
        self.learning.apply_new_rules(&mut state);
    }
}

impl Learning {
    pub fn new(settings: &LearningSettings, providers: usize, turns: Turns, tally: Tally) -> Self {
        let state = State {
            learner: Learner::default(),
            applied_version: 0,
            written: HashMap::new(),
            paces: vec![Pace::default(); providers],
        };
        Self {
            recogniser: Recogniser::new(settings.signs.clone()),
            resend_for: settings.resend_for,
            turns,
            tally,
            state: Mutex::new(state),
        }
    }

    /// Puts a change into the schedule, under its written keys and its learned ones.
    pub fn enrol(
        &self,
        provider: usize,
        written: Keys,
        facts: Arc<Facts>,
    ) -> (Ticket, Enrolment<'_>) {
        let mut state = lock(&self.state);
        let keys = with_learned(&written, state.learner.keys_for(&facts));
        let ticket = self.turns.join(provider, keys);
        state.learner.arrive(ticket.id, facts);
        state.written.insert(ticket.id, written);
        self.apply_new_rules(&mut state);
        let enrolment = Enrolment {
            learning: self,
            id: ticket.id,
        };
        (ticket, enrolment)
    }

    /// Call as a change goes to its provider.
    pub fn sending(&self, ticket: &Ticket) {
        lock(&self.state).learner.send(ticket.id);
    }

    /// What a reply's errors mean together. One that cannot be cured makes a resend pointless.
    pub fn meaning(&self, errors: &[Diagnostic], facts: &Facts) -> Meaning {
        let meaning_of = |error: &Diagnostic| self.recogniser.meaning(&error.text(), facts);
        let meanings: Vec<Meaning> = errors.iter().map(meaning_of).collect();
        if meanings.is_empty() || meanings.contains(&Meaning::Other) {
            return Meaning::Other;
        }
        if meanings.contains(&Meaning::Conflict) {
            Meaning::Conflict
        } else {
            Meaning::Throttled
        }
    }

    /// Learns from a conflict, and gives every change the keys that follow.
    pub fn conflict(&self, ticket: &Ticket, error: &str) -> Verdict {
        let mut state = lock(&self.state);
        let verdict = state.learner.conflict(ticket.id, error);
        debug(format_args!(
            "change {} met a conflict: {verdict:?}",
            ticket.id
        ));
        self.apply_new_rules(&mut state);
        verdict
    }

    /// Note this as a call is sent, for [`Learning::throttled`].
    pub fn round(&self, provider: usize) -> u64 {
        lock(&self.state).paces[provider].throttle.round()
    }

    /// Lowers a provider's slots. Returns whether there is hope: it is false once the provider has
    /// throttled every call for `resend_for`, so that a long plan does not wait that long for each read.
    pub fn throttled(&self, provider: usize, ticket: &Ticket, round: u64) -> bool {
        let mut state = lock(&self.state);
        state.learner.come_back(ticket.id);
        let pace = &mut state.paces[provider];
        self.turns.change(|schedule| {
            let in_flight = schedule.running_on(provider);
            pace.throttle.throttled(round, in_flight);
            schedule.limit_provider(provider, pace.throttle.slots());
        });
        debug(format_args!(
            "provider {provider} is throttled, and has {:?} slots",
            pace.throttle.slots()
        ));
        let since = pace.throttled_since.get_or_insert_with(Instant::now);
        since.elapsed() < self.resend_for
    }

    /// Notes a call that reached its service and was not throttled.
    pub fn got_through(&self, provider: usize) {
        let pace = &mut lock(&self.state).paces[provider];
        pace.throttled_since = None;
        pace.throttle.succeeded();
        self.turns
            .change(|schedule| schedule.limit_provider(provider, pace.throttle.slots()));
    }

    fn apply_new_rules(&self, state: &mut State) {
        if state.applied_version == state.learner.version() {
            return;
        }
        state.applied_version = state.learner.version();
        for rule in state.learner.rules() {
            self.tally
                .say_once(format!("learned from a conflict that {}", rule.describe()));
        }
        self.turns.change(|schedule| {
            for (id, written) in &state.written {
                let keys = with_learned(written, state.learner.keys_of(*id));
                if state.learner.is_in_flight(*id) {
                    schedule.set_keys_in_flight(*id, keys);
                } else {
                    schedule.set_keys(*id, keys);
                }
            }
        });
        let learned = state.learner.rules();
        let rules = learned.iter().map(|rule| rule.to_written()).collect();
        self.tally.record(|report| report.learned = rules);
    }
}

/// The written keys and the learned ones together. A learned key takes one holder, even where a written rule allows it more.
fn with_learned(written: &Keys, learned: impl IntoIterator<Item = String>) -> Keys {
    let mut keys = written.clone();
    keys.extend(learned.into_iter().map(|key| (key, 1)));
    keys
}
