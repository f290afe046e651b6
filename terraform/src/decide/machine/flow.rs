//! A call's way to its provider: a slot, its keys within this command, and then its keys against
//! other processes.
//!
//! A call keeps its slot while it asks for its keys, so a free key costs one hold and one release.
//! Only when someone else has a key does the call give its slot away.

use std::time::Duration;

use super::state::{Course, Machine};
use crate::decide::call::{Call, Ending, Stage};
use crate::decide::events::{Answer, Order, Work};
use crate::decide::judge::{Fault, NotResent, Object};
use crate::decide::schedule::CallId;
use crate::decide::states::Action;

/// How long granted keys are kept while their change waits for a slot.
const SLOT_PATIENCE: Duration = Duration::from_secs(1);

/// How a call's last sending has ended.
#[derive(Default)]
pub(super) struct LastWord {
    /// `None` if it worked.
    pub passed_on: Option<NotResent>,
    /// Its fault, if no earlier one is held back.
    pub fault: Option<Fault>,
    pub object: Option<Object>,
}

impl Machine {
    /// Moves on every call for which there is room now.
    pub(super) fn admit(&mut self) {
        loop {
            self.schedule.admit();
            let waits_for_slot =
                |call: &Call| matches!(call.stage, Stage::Queued | Stage::Granted { .. });
            let mut admitted = self.calls_where(waits_for_slot);
            admitted.retain(|id| self.schedule.is_admitted(*id));
            if admitted.is_empty() {
                return;
            }
            for id in admitted {
                self.move_on(id);
            }
        }
    }

    fn move_on(&mut self, id: CallId) {
        let call = &self.calls[&id];
        let can_hold = self.course != Course::Refused;
        if call.stage == Stage::Queued && !call.keys.public.is_empty() && can_hold {
            self.orders.push(Order::Hold(id, call.keys.public.clone()));
            self.call_mut(id).stage = Stage::Asking;
        } else {
            self.send(id);
        }
    }

    pub(super) fn on_granted(&mut self, id: CallId) {
        self.schedule.ask_again(id);
        let until = self.now + SLOT_PATIENCE;
        self.call_mut(id).stage = Stage::Granted { until };
    }

    /// Lets go of the keys of each call that has found no slot in time. It is still first in line.
    pub(super) fn release_idle_keys(&mut self) {
        let now = self.now;
        let is_due = |call: &Call| matches!(call.stage, Stage::Granted { until } if until <= now);
        for id in self.calls_where(is_due) {
            self.orders.push(Order::Release(id));
            self.call_mut(id).stage = Stage::Queued;
        }
    }

    fn send(&mut self, id: CallId) {
        if self.is_delete_beside_create(&self.calls[&id]) {
            self.orders.push(Order::Release(id));
            return self.rest(id, Duration::ZERO);
        }
        let call = self.calls.get_mut(&id).expect("it has been admitted");
        if let Work::Change(change) = &call.work {
            let is_resend = call.sendings > 0;
            let facts = change.facts.clone();
            let sending = self.history.begin(call.provider, facts, is_resend);
            call.sending = Some(sending);
            for rule in &call.keys.learned {
                match self.trials.iter_mut().find(|(each, _)| each == rule) {
                    Some((_, sendings)) => sendings.push(sending),
                    None => self.trials.push((rule.clone(), vec![sending])),
                }
            }
            if change.action == Action::Delete {
                let type_name = change.facts.type_name.clone();
                self.written.deleted_types.insert(type_name);
            }
        }
        call.sendings += 1;
        call.stage = Stage::AtProvider { since: self.now };
        self.orders.push(Order::Send(id));
    }

    /// Whether it is a delete to send again while a create of its type is at work. That create's ID is
    /// not known yet, and may turn out to be the same.
    pub(super) fn is_delete_beside_create(&self, call: &Call) -> bool {
        let has_action = |call: &Call, action| {
            let change = call.work.as_change();
            change.is_some_and(|change| change.action == action)
        };
        let is_create_at_work = |other: &Call| {
            other.is_at_provider()
                && has_action(other, Action::Create)
                && other.work.type_name() == call.work.type_name()
        };
        call.setback.is_some()
            && has_action(call, Action::Delete)
            && self.calls.values().any(is_create_at_work)
    }

    /// Takes a call's slot and its keys away, for at least this long.
    pub(super) fn rest(&mut self, id: CallId, pause: Duration) {
        self.schedule.withdraw(id);
        let until = self.now + pause;
        self.call_mut(id).stage = Stage::Resting { until };
    }

    /// Answers each call that has never been sent, and now must not be.
    pub(super) fn turn_away(&mut self) {
        for id in self.calls_where(|call| call.is_waiting() && call.sendings == 0) {
            match self.course {
                Course::Interrupted if !self.goes_on_after_interrupt(id) => {
                    self.close(id, Answer::Interrupted);
                }
                Course::Refused if !self.goes_on_after_refusal(id) => {
                    self.close(id, Answer::CannotHold);
                }
                _ => {}
            }
        }
    }

    /// A call that plain Terraform would have sent by now goes on, if it has nothing to wait for.
    fn goes_on_after_interrupt(&self, id: CallId) -> bool {
        let call = &self.calls[&id];
        let is_due = matches!(call.work, Work::Read(_)) || !self.settings.is_raised();
        is_due && call.keys.is_empty() && self.schedule.is_admitted(id)
    }

    /// No replacement begins any more, and one that has begun is finished even without its keys.
    fn goes_on_after_refusal(&self, id: CallId) -> bool {
        let call = &self.calls[&id];
        let may_replace = self.written.deleted_types.contains(call.work.type_name());
        match call.work.as_change().map(|change| change.action) {
            Some(Action::Delete) => false,
            Some(Action::Create) if may_replace => true,
            _ => call.keys.public.is_empty(),
        }
    }

    /// Answers a call that has been sent, and notes how it has ended.
    pub(super) fn conclude(&mut self, id: CallId, answer: Answer, last: LastWord) {
        let was_cut_short = self.course == Course::Interrupted && self.calls[&id].is_at_provider();
        self.close(id, answer);
        let call = self.call_mut(id);
        let is_plain_read = matches!(call.work, Work::Read(_)) && call.sendings == 1;
        if is_plain_read {
            return;
        }
        let held_back = call.setback.take().map(|setback| setback.first);
        let ending = Ending {
            work: std::mem::replace(&mut call.work, Work::Read(String::new())),
            sendings: call.sendings,
            sending: call.sending,
            first_fault: held_back.or(last.fault),
            passed_on: last.passed_on,
            was_cut_short,
            object: last.object,
        };
        self.endings.push(ending);
    }

    /// A call that was at its provider keeps its slot until it has left.
    fn close(&mut self, id: CallId, answer: Answer) {
        if self.calls[&id].is_at_provider() {
            self.schedule.free_keys(id);
        } else {
            self.schedule.withdraw(id);
        }
        self.call_mut(id).stage = Stage::Answered;
        self.full_since = None;
        self.orders.push(Order::Answer(id, answer));
    }
}
