//! The ways in: a call arrives, or something happens. Each ends by bringing all calls up to date.

use std::time::Duration;

use super::state::{Course, Machine};
use crate::decide::budget::Delay;
use crate::decide::call::{Call, CallKeys, Stage};
use crate::decide::events::{Event, Notice, Order, Work};
use crate::decide::history::Outcome;
use crate::decide::schedule::CallId;
use crate::decide::states::Action;

/// A call counts against its provider's lowered slots for this long. After that it is only polling,
/// and may be waiting for a call that those slots would hold back.
const COUNTED_FOR: Duration = Duration::from_secs(5);

impl Machine {
    /// Takes a new call. `now` is the time since the command began.
    pub fn arrive(&mut self, now: Duration, provider: usize, work: Work) -> (CallId, Vec<Order>) {
        self.advance_to(now);
        if let Work::Change(change) = &work {
            // Terraform refreshes before it changes anything.
            let lost = self.memory.find_lost();
            if lost > 0 {
                self.orders.push(Order::Say(Notice::FoundLost(lost)));
            }
            self.learner.saw_change(&change.facts);
            self.learner.review(&self.history);
            if change.action != Action::Delete {
                self.written.add_change(change);
            }
        }
        let mut call = Call {
            provider,
            work,
            stage: Stage::Queued,
            keys: CallKeys::default(),
            sendings: 0,
            sending: None,
            setback: None,
        };
        call.keys = self.keys_for(&call);
        let id = self.schedule.add(provider, call.keys.all());
        self.calls.insert(id, call);
        (id, self.settle())
    }

    /// Takes an event. One that comes too late for its call is ignored.
    pub fn handle(&mut self, now: Duration, event: Event) -> Vec<Order> {
        self.advance_to(now);
        let stage_of = |id: &CallId| self.calls.get(id).map(|call| call.stage);
        match event {
            Event::Busy(id) if stage_of(&id) == Some(Stage::Asking) => self.schedule.free_slot(id),
            Event::Granted(id) if stage_of(&id) == Some(Stage::Asking) => self.on_granted(id),
            Event::Refused(id) if stage_of(&id) == Some(Stage::Asking) => self.on_refused(id),
            Event::Busy(_) | Event::Granted(_) | Event::Refused(_) | Event::Alarm => {}
            Event::Replied(id, reply) => {
                if let Some(Stage::AtProvider { since }) = stage_of(&id) {
                    self.on_reply(id, since, reply);
                }
            }
            Event::Left(id) => self.on_left(id),
            Event::Refreshed { object, is_there } => self.memory.saw_refresh(object, is_there),
            Event::Interrupted => self.course = Course::Interrupted,
        }
        self.settle()
    }

    /// When [`Event::Alarm`] is due, unless another event comes first.
    pub fn next_alarm(&self) -> Option<Duration> {
        if !self.calls.values().any(Call::is_waiting) {
            return None;
        }
        let mut moments = Vec::new();
        if self.delay() != Delay::Nothing {
            moments.push(self.now.saturating_add(self.budget.left()));
        }
        for call in self.calls.values() {
            match call.stage {
                Stage::Resting { until } | Stage::Granted { until } => moments.push(until),
                Stage::AtProvider { since } => {
                    moments.push(since + COUNTED_FOR);
                    moments.push(since.saturating_add(self.overdue_after()));
                }
                Stage::Queued | Stage::Asking | Stage::Answered => {}
            }
            if let Some(setback) = &call.setback {
                let left = self.budget.left();
                moments.push(
                    self.now
                        .saturating_add(left.saturating_sub(setback.first_try)),
                );
                moments.extend(self.in_the_way_at(setback));
            }
        }
        // Far enough to cost nothing, and near enough for any clock.
        let latest = self.now + Duration::from_secs(3600);
        let future = moments.into_iter().filter(|moment| *moment > self.now);
        future.min().map(|moment| moment.min(latest))
    }

    /// Whether [`Event::Refreshed`] is of any use.
    pub fn is_watching(&self) -> bool {
        self.memory.is_watching()
    }

    fn on_refused(&mut self, id: CallId) {
        if self.course == Course::Usual {
            self.course = Course::Refused;
        }
        self.call_mut(id).stage = Stage::Queued;
        self.schedule.ask_again(id);
    }

    fn on_left(&mut self, id: CallId) {
        let Some(call) = self.calls.remove(&id) else {
            return;
        };
        if let Some(sending) = call.sending.filter(|_| call.is_at_provider()) {
            self.history.end(sending, Outcome::Failed);
        }
        self.schedule.remove(id);
    }

    fn advance_to(&mut self, now: Duration) {
        let now = now.max(self.now);
        let waits_for_key = |call: &Call| {
            matches!(call.stage, Stage::Queued | Stage::Asking) && !call.keys.is_empty()
        };
        if self.calls.values().any(waits_for_key) {
            self.waited_for_keys += now - self.now;
        }
        self.budget.advance_to(now);
        self.now = now;
    }

    fn settle(&mut self) -> Vec<Order> {
        self.learner.review(&self.history);
        self.review_setbacks();
        self.learner.review(&self.history);
        self.review_throttles();
        self.update_keys();
        self.release_idle_keys();
        if self.course != Course::Usual {
            self.turn_away();
        }
        self.admit();

        let open = self
            .calls
            .values()
            .filter(|call| call.stage != Stage::Answered);
        if open.count() < self.settings.terraform_slots {
            self.full_since = None;
        } else {
            self.full_since.get_or_insert(self.now);
        }
        self.budget.set_delay(self.delay());
        std::mem::take(&mut self.orders)
    }

    fn review_throttles(&mut self) {
        for (provider, throttle) in self.throttles.iter_mut().enumerate() {
            if self.budget.left().is_zero() && throttle.slots().is_some() {
                *throttle = Default::default();
                self.schedule.limit_provider(provider, None);
            }
        }
        for (id, call) in &self.calls {
            if let Stage::AtProvider { since } = call.stage
                && self.now - since >= COUNTED_FOR
                && self.throttles[call.provider].slots().is_some()
            {
                self.schedule.stop_counting(*id);
            }
        }
    }

    fn delay(&self) -> Delay {
        let waits_on_guess = |call: &Call| {
            let is_throttled = self.throttles[call.provider].slots().is_some();
            call.is_waiting() && (is_throttled || !call.keys.learned.is_empty())
        };
        if self.calls.values().any(|call| call.setback.is_some()) {
            Delay::ByResend
        } else if self.calls.values().any(waits_on_guess) {
            Delay::ByGuess
        } else {
            Delay::Nothing
        }
    }
}
