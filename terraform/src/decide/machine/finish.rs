//! The end of a command: the summary for the user, and the record for the next apply.

use std::collections::BTreeMap;

use super::state::Machine;
use crate::decide::call::Ending;
use crate::decide::events::{Change, Work};
use crate::decide::history::{Outcome, SendingId};
use crate::decide::judge::NotResent;
use crate::decide::parent::WrittenRule;
use crate::decide::record::{Batch, Cause, Record, Suspect};
use crate::decide::signs::Sign;
use crate::decide::states::Action;
use crate::decide::summary::{PassedOn, Resent, Summary};

/// How many suspects with no parent it takes to suggest a rule for their whole type.
const SEVERAL: usize = 3;

impl Machine {
    pub fn finish(mut self) -> (Summary, Record) {
        self.memory.find_lost();
        self.learner.review(&self.history);
        let mut summary = Summary {
            seconds_waited: self.waited_for_keys.as_secs_f64(),
            learned: self.earned_rules(),
            ..Summary::default()
        };
        let endings = std::mem::take(&mut self.endings);
        let has_crashed_beside_sibling = endings.iter().any(|ending| {
            let has_rival = |sending| !self.history[sending].rivals.is_empty();
            ending.passed_on == Some(NotResent::Crashed) && ending.sending.is_some_and(has_rival)
        });
        let mut suspects = Vec::new();
        for ending in &endings {
            let mut is_suspect = false;
            if let (Work::Change(change), Some(sending)) = (&ending.work, ending.sending)
                && self.settings.learns
            {
                let earlier = self.memory.suspect(change.digest).cloned();
                summary.suspects_sent += usize::from(earlier.is_some());
                let cause = self.suspicion(ending, change, sending, has_crashed_beside_sibling);
                let suspect = cause.map(|cause| self.suspect(change, sending, cause));
                is_suspect = suspect.is_some();
                self.remember(ending, change, sending, suspect.as_ref());
                let has_failed = ending.passed_on.is_some() && !ending.was_cut_short;
                summary.suspects_failed +=
                    usize::from(earlier.is_some() && has_failed && !is_suspect);
                suspects.extend(suspect.or(earlier.filter(|_| !has_failed)));
            }
            summary.suspects_left += usize::from(is_suspect);
            self.count(ending, is_suspect, &mut summary);
        }
        summary.guessed = guessed_rules(&suspects, &summary.learned);
        (summary, self.memory.into_record(self.longest_change))
    }

    fn count(&self, ending: &Ending, is_suspect: bool, summary: &mut Summary) {
        if !matches!(ending.work, Work::Read(_)) {
            summary.changes += 1;
            summary.sendings += ending.sendings;
        }
        let Some(fault) = &ending.first_fault else {
            return;
        };
        let type_name = ending.work.type_name().to_owned();
        if ending.sendings > 1 {
            summary.resent.push(Resent {
                type_name: type_name.clone(),
                first_error: fault.shown.clone(),
                sendings: ending.sendings,
                worked: ending.passed_on.is_none(),
            });
        }
        let has_sign = matches!(fault.sign, Sign::Conflict(_) | Sign::Throttled(_));
        let is_worth_a_word = is_suspect || (has_sign && self.settings.learns);
        if let Some(why) = ending.passed_on.filter(|_| is_worth_a_word) {
            summary.not_resent.push(PassedOn { type_name, why });
        }
    }

    /// Why a change is to take turns in the next apply, if it is.
    fn suspicion(
        &mut self,
        ending: &Ending,
        change: &Change,
        sending: SendingId,
        has_crashed_beside_sibling: bool,
    ) -> Option<Cause> {
        let why = ending.passed_on?;
        let sign = ending.first_fault.as_ref()?.sign;
        if ending.was_cut_short || matches!(sign, Sign::Quota | Sign::LookAlike) {
            return None;
        }
        // A crash takes the siblings with it, and every change that comes after it.
        if why == NotResent::Crashed && has_crashed_beside_sibling {
            return Some(Cause::Crashed);
        }
        if self.history.has_rival_that(sending, Outcome::Worked) {
            return Some(Cause::Failed);
        }
        let has_sibling = !self.history[sending].rivals.is_empty();
        (has_sibling && self.memory.failed_together_again(change.digest)).then_some(Cause::Failed)
    }

    fn suspect(&self, change: &Change, sending: SendingId, cause: Cause) -> Suspect {
        let explanation = self.learner.explanation(sending, &self.history);
        Suspect {
            type_name: change.facts.type_name.clone(),
            cause,
            parents: Vec::from_iter(explanation.map(|likely| likely.rule.clone())),
            collided_on: explanation.map(|likely| self.memory.hash_of_parent(&likely.parent)),
            is_repeat: self.memory.suspect(change.digest).is_some(),
            age: 0,
        }
    }

    fn remember(
        &mut self,
        ending: &Ending,
        change: &Change,
        sending: SendingId,
        suspect: Option<&Suspect>,
    ) {
        if !ending.was_cut_short {
            self.memory.forget(change.digest);
        }
        if let Some(suspect) = suspect {
            self.memory.add_suspect(change.digest, suspect.clone());
        }
        let Some(object) = ending
            .object
            .as_ref()
            .filter(|_| change.action == Action::Create)
        else {
            return;
        };
        if let Some(suspect) = suspect {
            // The object is tainted, so the next apply deletes it first.
            self.memory.add_suspect(object.digest, suspect.clone());
        } else if ending.passed_on.is_none() && !self.history[sending].rivals.is_empty() {
            let like = Batch {
                type_name: change.facts.type_name.clone(),
                parents: self.learner.shared_references(sending, &self.history),
                were_suspects: self.memory.suspect(change.digest).is_some(),
                objects: BTreeMap::new(),
            };
            self.memory.watch(object.digest, change.digest, like);
        }
    }

    /// The learned rules under which a change has worked, and none has collided again.
    fn earned_rules(&self) -> Vec<WrittenRule> {
        let mut earned = Vec::new();
        for (rule, sendings) in &self.trials {
            let has_worked =
                |sending: &SendingId| self.history[*sending].outcome == Outcome::Worked;
            // A rival from before the rule says nothing against it.
            let speaks_against = |rival: &SendingId| has_worked(rival) && *rival >= sendings[0];
            let has_collided = |sending: &SendingId| {
                !has_worked(sending) && self.history[*sending].rivals.iter().any(speaks_against)
            };
            if sendings.iter().any(has_worked) && !sendings.iter().any(has_collided) {
                earned.push(rule.clone());
            }
        }
        earned
    }
}

/// For each type, the rule that most of its suspects point to. A type with an earned rule needs none.
fn guessed_rules(suspects: &[Suspect], earned: &[WrittenRule]) -> Vec<WrittenRule> {
    let mut votes = BTreeMap::<&str, BTreeMap<_, usize>>::new();
    for suspect in suspects {
        let parent = suspect.parents.first().filter(|_| !suspect.is_repeat);
        let of_type = votes.entry(&suspect.type_name).or_default();
        *of_type.entry(parent).or_default() += 1;
    }
    let mut guessed = Vec::new();
    for (type_name, votes) in votes {
        if earned.iter().any(|rule| rule.type_name() == type_name) {
            continue;
        }
        match votes.into_iter().max_by_key(|(_, count)| *count) {
            Some((Some(parent), _)) => guessed.push(parent.to_written()),
            Some((None, SEVERAL..)) => guessed.push(WrittenRule::for_whole(type_name)),
            _ => {}
        }
    }
    guessed
}
