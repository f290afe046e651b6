//! What becomes of a reply: Terraform gets it, or its failure is held back and the call is sent again.
//!
//! A call is sent again only with proof that this is harmless. The error's words decide only how.

use std::time::Duration;

use super::flow::LastWord;
use super::state::{Course, Machine};
use crate::decide::call::{Call, Remedy, Setback, Stage};
use crate::decide::events::{Answer, Notice, Order};
use crate::decide::history::{Outcome, SendingId};
use crate::decide::judge::{Fault, NotResent, Object, Reply};
use crate::decide::learner::{ErrorKind, Verdict};
use crate::decide::schedule::CallId;
use crate::decide::signs::{Sign, Strength};
use crate::decide::states::Action;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// The pauses of a call that fails alone, and whose error has only the words of a conflict.
const LONE_PAUSES: [Duration; 2] = [Duration::from_millis(1500), Duration::from_millis(3500)];

/// For how long failures may fill Terraform's slots, while a running change may be waiting for one
/// that Terraform cannot send. One that shares a parent with a running change has a reason to wait.
const STALL: Duration = Duration::from_secs(5);
const STALL_BEHIND_PARENT: Duration = Duration::from_secs(60);

impl Machine {
    pub(super) fn on_reply(&mut self, id: CallId, since: Duration, reply: Reply) {
        let Reply { fault, object } = reply;
        if let Some(object) = &object {
            self.written.add_names(&object.names);
        }
        if let Some(sending) = self.calls[&id].sending {
            let outcome = fault.as_ref().map_or(Outcome::Worked, |_| Outcome::Failed);
            self.history.end(sending, outcome);
            self.learner.saw_end(sending, &self.history);
        }
        match fault {
            None => self.on_success(id, self.now - since, object),
            Some(fault) => self.on_failure(id, self.now - since, fault, object),
        }
    }

    fn on_success(&mut self, id: CallId, took: Duration, object: Option<Object>) {
        let call = &self.calls[&id];
        let throttle = &mut self.throttles[call.provider];
        if !call.keys.learned.is_empty() || throttle.slots().is_some() {
            self.budget.guess_worked();
        }
        throttle.succeeded();
        self.schedule
            .limit_provider(call.provider, throttle.slots());
        if let Some(setback) = &call.setback {
            self.budget.resend_worked();
            if setback.remedy == Remedy::Experiment {
                self.learner.set_verdict(&setback.kind, Verdict::Collision);
            }
        }
        if call.sending.is_some() {
            self.longest_change = self.longest_change.max(took);
        }
        for (rule, sendings) in &self.trials {
            if sendings.first() == call.sending.as_ref() {
                self.orders.push(Order::Say(Notice::Learned(rule.clone())));
            }
        }
        let last = LastWord {
            object,
            ..LastWord::default()
        };
        self.conclude(id, Answer::LastReply, last);
    }

    fn on_failure(&mut self, id: CallId, took: Duration, fault: Fault, object: Option<Object>) {
        if self.settings.learns && self.course != Course::Interrupted {
            self.learn_from(id, &fault);
        }
        let why = match self.remedy_for(id, &fault) {
            Ok(remedy) => match self.hold_back(id, remedy, took, &fault) {
                Ok(()) => return,
                Err(why) => why,
            },
            Err(why) => why,
        };
        // Terraform must not lose what a reply has told it. Only a new object outweighs the first.
        let is_change = self.calls[&id].sending.is_some();
        let answer = if is_change && why != NotResent::MadeObject {
            Answer::FirstReply
        } else {
            Answer::LastReply
        };
        let last = LastWord {
            passed_on: Some(why),
            fault: Some(fault),
            object,
        };
        self.conclude(id, answer, last);
    }

    fn learn_from(&mut self, id: CallId, fault: &Fault) {
        let call = &self.calls[&id];
        if let Some(sending) = call.sending {
            self.learner.saw_failure(id, sending, fault, &self.history);
            self.learner.review(&self.history);
        }
        if let Some(setback) = &call.setback
            && setback.remedy == Remedy::Experiment
        {
            self.learner.set_verdict(&setback.kind, Verdict::Lasting);
        }
        // The calls that were in flight when the slots were last halved do not halve them again.
        let throttle = &mut self.throttles[call.provider];
        if fault.sign == Sign::Throttled(Strength::Sure) && self.schedule.is_counted(id) {
            throttle.throttled(self.schedule.running_on(call.provider));
            self.schedule.count_afresh(call.provider);
            self.schedule
                .limit_provider(call.provider, throttle.slots());
        }
    }

    /// Why a second sending may work, or why there is none.
    fn remedy_for(&self, id: CallId, fault: &Fault) -> Result<Remedy, NotResent> {
        let call = &self.calls[&id];
        if let Some(bar) = fault.bar {
            return Err(bar);
        }
        if !self.settings.learns {
            return Err(NotResent::NoCollision);
        }
        if self.course == Course::Interrupted {
            return Err(NotResent::Interrupted);
        }
        let verdict = self.learner.verdict(&kind_of(call, fault));
        match (fault.sign, call.sending) {
            (Sign::Throttled(_), _) | (Sign::Conflict(_), Some(_)) => Ok(Remedy::Retry),
            (Sign::LookAlike, _) | (_, None) => Err(NotResent::NoCollision),
            _ if verdict == Some(Verdict::Collision) => Ok(Remedy::Retry),
            _ if call.setback.is_some() => Err(NotResent::FailedAgain),
            _ => Ok(Remedy::Experiment),
        }
    }

    /// Keeps a failure from Terraform, and sets the time before which the call is not sent again.
    fn hold_back(
        &mut self,
        id: CallId,
        remedy: Remedy,
        took: Duration,
        fault: &Fault,
    ) -> Result<(), NotResent> {
        let call = &self.calls[&id];
        let is_first = call.setback.is_none();
        let is_alone = !call.sending.is_some_and(|each| self.has_live_rival(each));
        let has_parent = call.sending.is_some_and(|sending| {
            let explanation = self.learner.explanation(sending, &self.history);
            explanation.is_some()
        });
        let kind = kind_of(call, fault);
        let jitter = 0.5 + self.jitter.f64() / 2.0;

        let call = self.call_mut(id);
        let setback = call.setback.get_or_insert_with(|| Setback {
            remedy,
            first: fault.clone(),
            kind,
            sending: None,
            first_try: took,
            next_pause: FIRST_PAUSE,
            lone_tries: 0,
        });
        setback.remedy = remedy;
        setback.sending = call.sending;
        let is_throttled = matches!(fault.sign, Sign::Throttled(_));
        let is_sure = matches!(
            fault.sign,
            Sign::Conflict(Strength::Sure) | Sign::Throttled(Strength::Sure)
        );
        let goes_in_turn = is_first && has_parent && !is_throttled;
        let pause = if remedy == Remedy::Experiment || goes_in_turn {
            Duration::ZERO
        } else if is_alone && !is_sure {
            setback.lone_tries += 1;
            let pause = LONE_PAUSES.get(setback.lone_tries - 1);
            *pause.ok_or(NotResent::FailedAgain)?
        } else {
            let pause = setback.next_pause.mul_f64(jitter);
            setback.next_pause = LONGEST_PAUSE.min(2 * setback.next_pause);
            pause
        };
        if is_sure && (is_throttled || is_alone) {
            let notice = Notice::Pausing {
                type_name: call.work.type_name().into(),
                is_throttled,
                error: fault.shown.clone(),
            };
            self.orders.push(Order::Say(notice));
        }
        self.rest(id, pause);
        Ok(())
    }

    /// Whether a sibling has worked meanwhile, or is at work for the first time. Resends that fail
    /// side by side must not keep each other going.
    fn has_live_rival(&self, sending: SendingId) -> bool {
        let mut rivals = self.history[sending].rivals.iter();
        rivals.any(|rival| match self.history[*rival].outcome {
            Outcome::Worked => true,
            Outcome::AtWork => !self.history[*rival].is_resend,
            Outcome::Failed => false,
        })
    }

    /// Passes on each failure that can wait no longer, and queues each call whose rest is over.
    pub(super) fn review_setbacks(&mut self) {
        for id in self.calls_where(|call| call.setback.is_some() && call.is_waiting()) {
            let call = &self.calls[&id];
            let Some(setback) = &call.setback else {
                continue;
            };
            if let Some(why) = self.reason_to_pass_on(call, setback) {
                let last = LastWord {
                    passed_on: Some(why),
                    ..LastWord::default()
                };
                self.conclude(id, Answer::FirstReply, last);
            } else if self.has_rested(call, setback) {
                if setback.remedy == Remedy::Experiment {
                    self.learner.set_verdict(&setback.kind, Verdict::OnTrial);
                }
                self.call_mut(id).stage = Stage::Queued;
                self.schedule.ask_again(id);
            }
        }
    }

    fn reason_to_pass_on(&self, call: &Call, setback: &Setback) -> Option<NotResent> {
        match self.course {
            Course::Usual => {}
            Course::Refused => return Some(NotResent::CannotHold),
            Course::Interrupted => return Some(NotResent::Interrupted),
        }
        if let Some(change) = call.work.as_change()
            && change.action == Action::Delete
            && self.written.has_object_of(change)
        {
            return Some(NotResent::NameInUse);
        }
        if let (Remedy::Experiment, Some(sending)) = (setback.remedy, setback.sending) {
            let has_rival = |outcome| self.history.has_rival_that(sending, outcome);
            if !has_rival(Outcome::Worked) && !has_rival(Outcome::AtWork) {
                return Some(NotResent::NoCollision);
            }
            if self.learner.verdict(&setback.kind) == Some(Verdict::Lasting) {
                return Some(NotResent::FailedAgain);
            }
        }
        if self.budget.left() <= setback.first_try {
            return Some(NotResent::OutOfTime);
        }
        let is_in_the_way = self.in_the_way_at(setback)? <= self.now;
        is_in_the_way.then_some(NotResent::SlotsFull)
    }

    /// When a failure will have kept Terraform from sending anything for too long.
    pub(super) fn in_the_way_at(&self, setback: &Setback) -> Option<Duration> {
        let full_since = self.full_since?;
        let running = || self.calls.values().filter(|call| call.is_at_provider());
        if !running().any(|call| call.sendings == 1) {
            return None;
        }
        let likely = setback
            .sending
            .and_then(|each| self.learner.likely_parent(each));
        let shares_parent = |call: &Call| {
            let (Some(likely), Some(change)) = (likely, call.work.as_change()) else {
                return false;
            };
            let mut rules = likely.rules_of_rivals.iter();
            rules.any(|rule| rule.parents_in(&change.facts).contains(&&*likely.parent))
        };
        let stall = if running().any(shares_parent) {
            STALL_BEHIND_PARENT
        } else {
            STALL
        };
        Some(full_since + stall.max(2 * self.longest_change))
    }

    fn has_rested(&self, call: &Call, setback: &Setback) -> bool {
        let is_pause_over = matches!(call.stage, Stage::Resting { until } if until <= self.now);
        if !is_pause_over || self.is_delete_beside_create(call) {
            return false;
        }
        let Some(sending) = setback.sending else {
            return true;
        };
        let explanation = self.learner.explanation(sending, &self.history);
        let awaited = match (setback.remedy, explanation) {
            (Remedy::Retry, _) if matches!(setback.first.sign, Sign::Throttled(_)) => return true,
            (Remedy::Retry, None) => return true,
            (Remedy::Retry, Some(likely)) => &likely.sharers,
            // There is only one experiment, so it waits for all the evidence unless its parent is plain.
            (Remedy::Experiment, Some(likely))
                if likely.looks_like_a_parent() && self.learner.varies(&likely.rule) =>
            {
                &likely.sharers
            }
            (Remedy::Experiment, _) => &self.history[sending].rivals,
        };
        !self.history.is_any_at_work(awaited)
    }
}

fn kind_of(call: &Call, fault: &Fault) -> ErrorKind {
    (call.work.type_name().into(), fault.kind.clone())
}
