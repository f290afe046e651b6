//! What a call takes turns on: its written keys, and the guesses of the last apply and of this one.
//!
//! A written key always holds. A guess may be wrong, and the change that it holds up may be the very
//! one that a running change is waiting for. So no guess holds anything up for ever.

use std::time::Duration;

use super::state::Machine;
use crate::decide::call::{Call, CallKeys, Remedy, Stage};
use crate::decide::events::{Change, Order, Work};
use crate::decide::parent::{ParentRule, WrittenRule, key_of_parent};
use crate::decide::record::Cause;

/// The limit of a holder that is kept apart only from those that want the key for themselves.
const SHARED: usize = usize::MAX;

/// A change that takes this many times longer than any other is probably waiting for something.
const OVERDUE: u32 = 3;

impl Machine {
    /// Gives each call the keys that it should have now.
    pub(super) fn update_keys(&mut self) {
        let needs_keys = |call: &Call| {
            let is_in_play = !matches!(call.stage, Stage::Resting { .. } | Stage::Answered);
            is_in_play && call.work.as_change().is_some()
        };
        for id in self.calls_where(needs_keys) {
            let keys = self.keys_for(&self.calls[&id]);
            let call = self.calls.get_mut(&id).expect("it was just listed");
            if keys == call.keys {
                continue;
            }
            let is_same_to_schedule = keys.all() == call.keys.all();
            call.keys = keys;
            if is_same_to_schedule {
                continue;
            }
            if call.is_at_provider() {
                self.schedule.set_keys_in_flight(id, call.keys.all());
                continue;
            }
            if call.stage != Stage::Queued {
                call.stage = Stage::Queued;
                self.orders.push(Order::Release(id));
            }
            self.schedule.set_keys(id, call.keys.all());
        }
    }

    pub(super) fn keys_for(&self, call: &Call) -> CallKeys {
        let mut keys = CallKeys::default();
        match &call.work {
            Work::Read(_) => {}
            Work::Action(written) => keys.public = written.clone(),
            Work::Change(change) => {
                keys.public = change.keys.clone();
                if self.settings.learns && !self.is_overdue(call) {
                    self.add_suspicion(call, change, &mut keys);
                    self.add_guesses(call, change, &mut keys);
                }
            }
        }
        keys
    }

    fn is_overdue(&self, call: &Call) -> bool {
        matches!(call.stage, Stage::AtProvider { since } if self.now - since >= self.overdue_after())
    }

    /// After this long at its provider, a change no longer holds up others because of a guess.
    pub(super) fn overdue_after(&self) -> Duration {
        let longest = self.longest_change.max(self.memory.longest_change());
        let usual_at_most = OVERDUE * longest.max(Duration::from_secs(10));
        self.settings.resend_for.max(usual_at_most)
    }

    /// Adds the keys that follow from the record.
    fn add_suspicion(&self, call: &Call, change: &Change, keys: &mut CallKeys) {
        let type_name = &change.facts.type_name;
        if self.memory.has_repeat_of(type_name) {
            keys.private.insert(key_of_type(type_name), SHARED);
        }
        for parent in self.memory.busy_parents_of(&change.facts) {
            keys.public.insert(key_of_parent(parent), 1);
        }
        let Some(suspect) = self.memory.suspect(change.digest) else {
            return;
        };
        let mut has_parent = false;
        for rule in &suspect.parents {
            for parent in rule.parents_in(&change.facts) {
                keys.public.insert(key_of_parent(parent), 1);
                has_parent = true;
            }
        }
        let limit = if has_parent { SHARED } else { 1 };
        keys.private
            .insert(format!("suspects of {type_name}"), limit);
        if suspect.is_repeat {
            keys.private.insert(key_of_type(type_name), 1);
        }
        // A crash is about the provider's process, and not about a parent.
        if suspect.cause == Cause::Crashed {
            keys.private
                .insert(format!("crashes of {}", call.provider), 1);
        }
    }

    /// Adds the keys that this command has learned, and those of the call's own resend.
    fn add_guesses(&self, call: &Call, change: &Change, keys: &mut CallKeys) {
        if self.budget.left().is_zero() {
            return;
        }
        let guess = self.learner.guess();
        for (rule, parent) in guess.parents_of(&change.facts) {
            add_parent(rule, parent, keys);
        }

        let type_name = &change.facts.type_name;
        let type_key = key_of_type(type_name);
        // A call that was sent before the guess may be waiting for one that the guess would hold back.
        let had_type_key = call.keys.private.get(&type_key) == Some(&1);
        let counts_for_type = !call.is_at_provider() || had_type_key;
        if guess.covers_whole(type_name) && counts_for_type {
            keys.private.insert(type_key.clone(), 1);
            keys.learned.push(WrittenRule::for_whole(type_name));
        }

        let Some(setback) = &call.setback else {
            return;
        };
        let likely = setback.sending.and_then(|sending| match setback.remedy {
            Remedy::Experiment => self.learner.explanation(sending, &self.history),
            Remedy::Retry => self.learner.likely_parent(sending),
        });
        match likely {
            Some(likely) => add_parent(&likely.rule, &likely.parent, keys),
            None if setback.remedy == Remedy::Experiment => _ = keys.private.insert(type_key, 1),
            None => {}
        }
    }
}

/// A learned key takes one holder, even where a written rule allows it more.
fn add_parent(rule: &ParentRule, parent: &str, keys: &mut CallKeys) {
    keys.public.insert(key_of_parent(parent), 1);
    let written = rule.to_written();
    if !keys.learned.contains(&written) {
        keys.learned.push(written);
    }
}

fn key_of_type(type_name: &str) -> String {
    format!("all of {type_name}")
}
