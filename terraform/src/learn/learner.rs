//! Inferring the key from the changes that were running when one came back as a conflict.
//!
//! A conflict with a rival in sight makes the best [candidate](super::candidates) a rule. If conflicts
//! go on under that rule, the next candidate follows, up to all the types of the provider.
//!
//! A conflict that is caused outside this command climbs that ladder too, and would leave everything
//! running one at a time. So each step after the first is a trial. If the change is still refused with
//! no candidate left, the rules go back to what they were before the trial. They go
//! back once more if it gets through with everything taking turns, since the outsider may just have left.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::candidates::{self, Candidate, Census};
use super::facts::Facts;
use super::guess::{Guess, LearnedRule};
use crate::schedule::CallId;

/// A long change can overlap with thousands of others. The first ones are the likeliest cause.
const MOST_RIVALS: usize = 32;

/// What a conflict means for the change that had it.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// Resend it in turn, under its keys.
    InTurn,
    /// No rule would help. Resend it after a pause. `has_rival` is whether any other change was at work.
    Outside { has_rival: bool },
}

/// The changes of one command, and the rules that their conflicts have taught.
#[derive(Default)]
pub struct Learner {
    changes: HashMap<CallId, Change>,
    flights: BTreeMap<CallId, Flight>,
    census: Census,
    guess: Guess,
    /// Rises whenever the rules change.
    version: u64,
    trial: Option<Trial>,
    has_doubted_a_trial: bool,
    early_choice: Option<EarlyChoice>,
    /// The changes whose trial has failed. They, and those that share a key with them, teach nothing
    /// until one of them succeeds.
    blocked: BTreeSet<CallId>,
}

/// One change that the learner is following.
struct Change {
    facts: Arc<Facts>,
    /// Whether its last conflict was put down to a cause outside.
    was_outside: bool,
}

/// One sending of a change.
struct Flight {
    keys: BTreeSet<String>,
    /// The changes that have overlapped with it.
    rivals: Vec<Rival>,
}

/// A change that another may have collided with.
#[derive(Clone)]
struct Rival {
    facts: Arc<Facts>,
    was_outside: bool,
}

/// Rules that were adopted for one change, and are kept only if that change gets through.
struct Trial {
    owner: CallId,
    before: Guess,
}

/// A choice that was made while no candidate's value had varied, so that a parent and a constant
/// setting looked alike. It is made again as soon as one of them does vary.
struct EarlyChoice {
    before: Guess,
    /// The best one, which was adopted, is last.
    candidates: Vec<Candidate>,
}

impl Learner {
    /// Notes a change that Terraform has asked for.
    pub fn arrive(&mut self, id: CallId, facts: Arc<Facts>) {
        self.census.count(&facts);
        let change = Change {
            facts,
            was_outside: false,
        };
        self.changes.insert(id, change);
        self.choose_again();
    }

    fn choose_again(&mut self) {
        let Some(choice) = &self.early_choice else {
            return;
        };
        let mut best_first = choice.candidates.iter().rev();
        let Some(best) = best_first.find(|each| self.census.varies(&each.own)) else {
            return;
        };
        let mut guess = choice.before.clone();
        guess.adopt(best.own.clone(), best.rivals.clone());
        self.go_over_to(guess);
    }

    fn go_over_to(&mut self, guess: Guess) {
        self.guess = guess;
        self.version += 1;
        self.early_choice = None;
    }

    /// The keys that the learned rules give a change now.
    pub fn keys_of(&self, id: CallId) -> BTreeSet<String> {
        self.keys_for(&self.changes[&id].facts)
    }

    /// The keys that a change with these facts would get now.
    pub fn keys_for(&self, facts: &Facts) -> BTreeSet<String> {
        self.guess.keys_of(facts)
    }

    pub fn rules(&self) -> &[LearnedRule] {
        &self.guess.rules
    }

    /// When this differs from before, any change may have other keys.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn is_in_flight(&self, id: CallId) -> bool {
        self.flights.contains_key(&id)
    }

    /// Notes that a change goes to its provider.
    pub fn send(&mut self, id: CallId) {
        let newcomer = self.as_rival(id);
        let others = self.flights.keys().take(MOST_RIVALS);
        let rivals = others.map(|other| self.as_rival(*other)).collect();
        for flight in self.flights.values_mut() {
            if flight.rivals.len() < MOST_RIVALS {
                flight.rivals.push(newcomer.clone());
            }
        }
        let keys = self.keys_of(id);
        self.flights.insert(id, Flight { keys, rivals });
    }

    /// Notes that a change has come back as something other than a conflict, and may be sent again.
    pub fn come_back(&mut self, id: CallId) {
        self.flights.remove(&id);
    }

    /// Notes that a change is over, however it ended.
    pub fn leave(&mut self, id: CallId) {
        let got_through = self.flights.remove(&id).is_some();
        self.changes.remove(&id);
        let trial = self.trial.take_if(|trial| trial.owner == id);
        if got_through
            && let Some(trial) = trial
            && self.is_doubtful(&trial)
        {
            self.has_doubted_a_trial = true;
            self.go_over_to(trial.before);
        }
        if self.blocked.contains(&id) {
            self.blocked.clear();
        }
    }

    /// Whether a trial has ended with everything taking turns, where there had been several keys.
    fn is_doubtful(&self, trial: &Trial) -> bool {
        let varies = |rule: &LearnedRule| self.census.varies(rule);
        !self.has_doubted_a_trial
            && trial.before.rules.iter().any(varies)
            && !self.guess.rules.iter().all(varies)
    }

    /// Learns from a change that has come back as a conflict.
    pub fn conflict(&mut self, id: CallId, error: &str) -> Verdict {
        let Some(flight) = self.flights.remove(&id) else {
            return Verdict::InTurn;
        };
        let verdict = self.judge(id, &flight, error);
        if let Some(change) = self.changes.get_mut(&id) {
            change.was_outside = matches!(verdict, Verdict::Outside { .. });
        }
        verdict
    }

    fn judge(&mut self, id: CallId, flight: &Flight, error: &str) -> Verdict {
        let keys = self.keys_of(id);
        let shares_a_key = |facts: &Facts| !self.guess.keys_of(facts).is_disjoint(&keys);
        // It, or its rival, was sent under an older guess, so it says nothing about this one.
        if keys != flight.keys || flight.rivals.iter().any(|rival| shares_a_key(&rival.facts)) {
            return Verdict::InTurn;
        }
        let outside = Verdict::Outside {
            has_rival: flight.rivals.iter().any(|rival| !rival.was_outside),
        };
        let blocks_it = |other: &CallId| *other == id || shares_a_key(&self.changes[other].facts);
        if self.blocked.iter().any(blocks_it) {
            return outside;
        }

        let facts = &self.changes[&id].facts;
        let rivals = Vec::from_iter(flight.rivals.iter().map(|rival| &*rival.facts));
        let candidates = candidates::ranked(facts, &rivals, error, &self.census);
        let Some(best) = candidates.last() else {
            if let Some(trial) = self.trial.take_if(|trial| trial.owner == id) {
                self.go_over_to(trial.before);
                self.blocked.insert(id);
            }
            return outside;
        };
        if self.guess.covers(&facts.type_name) || !best.rank.is_promising() {
            self.trial.get_or_insert_with(|| Trial {
                owner: id,
                before: self.guess.clone(),
            });
        }
        let before = self.guess.clone();
        self.guess.adopt(best.own.clone(), best.rivals.clone());
        self.version += 1;
        let is_early = !self.census.varies(&best.own);
        self.early_choice = is_early.then_some(EarlyChoice { before, candidates });
        Verdict::InTurn
    }

    fn as_rival(&self, id: CallId) -> Rival {
        let Change { facts, was_outside } = &self.changes[&id];
        Rival {
            facts: facts.clone(),
            was_outside: *was_outside,
        }
    }
}
