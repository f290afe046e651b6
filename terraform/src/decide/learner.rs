//! Finding out which changes must take turns, from the ones that have failed beside a sibling.
//!
//! The learner keeps the failures, and works its guess out afresh whenever the evidence changes. So a
//! guess that the next replies speak against goes away by itself, and nothing has to be undone.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use super::candidates::{Candidate, Census, Evidence};
use super::facts::{Facts, is_named_like_a_reference};
use super::history::{History, Outcome, SendingId};
use super::judge::Fault;
use super::parent::ParentRule;
use super::schedule::CallId;
use super::signs::Sign;

/// How many changes must collide before all the changes of a type take turns.
const SEVERAL: usize = 3;

/// Older failures keep the parent that they have, so that a review stays cheap.
const MOST_REVIEWED: usize = 64;

/// Errors of one type that differ only in their names, IDs and times.
pub type ErrorKind = (String, String);

/// What experiments have shown of a kind of error.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    OnTrial,
    Collision,
    Lasting,
}

/// The failures of one command, and what follows from them.
#[derive(Default)]
pub struct Learner {
    census: Census,
    clashes: HashMap<SendingId, Clash>,
    /// The clashes that are still reviewed, the oldest first.
    recent: VecDeque<SendingId>,
    verdicts: HashMap<ErrorKind, Verdict>,
    /// What the older clashes have taught.
    settled: Guess,
    guess: Guess,
    has_news: bool,
}

/// A failure beside a sibling. It may or may not have been a collision.
struct Clash {
    call: CallId,
    kind: ErrorKind,
    has_sign: bool,
    candidates: Vec<Candidate>,
    likely: Option<Candidate>,
}

/// Who takes turns.
#[derive(Default, Clone, PartialEq)]
pub struct Guess {
    parents: BTreeMap<ParentRule, BTreeSet<String>>,
    whole_types: BTreeSet<String>,
}

/// What several clashes have in common.
#[derive(PartialEq, Eq, Hash)]
enum Cause<'a> {
    Parent(&'a str),
    WholeType(&'a str),
}

/// What speaks for and against one cause.
#[derive(Default)]
struct Votes<'a> {
    collided: HashSet<CallId>,
    /// The changes that saw two rivals with the same cause work side by side.
    doubted: HashSet<CallId>,
    is_on_trial: bool,
    candidates: Vec<&'a Candidate>,
}

impl Guess {
    /// The parents for which a change must take turns, each with the rule that names it.
    pub fn parents_of<'a>(&'a self, facts: &'a Facts) -> Vec<(&'a ParentRule, &'a str)> {
        let mut found = Vec::new();
        for (rule, known) in &self.parents {
            // One parent may be busy for a reason of its own. Two show how the type behaves.
            let holds_for_all = known.len() > 1;
            for parent in rule.parents_in(facts) {
                if holds_for_all || known.contains(parent) {
                    found.push((rule, parent));
                }
            }
        }
        found
    }

    pub fn covers_whole(&self, type_name: &str) -> bool {
        self.whole_types.contains(type_name)
    }

    fn add(&mut self, candidate: &Candidate) {
        for rule in candidate.rules_of_rivals.iter().chain([&candidate.rule]) {
            let known = self.parents.entry(rule.clone()).or_default();
            known.insert(candidate.parent.clone());
        }
    }
}

impl Learner {
    pub fn guess(&self) -> &Guess {
        &self.guess
    }

    pub fn saw_change(&mut self, facts: &Facts) {
        self.has_news |= self.census.count(facts);
    }

    /// Call when any sending has ended.
    pub fn saw_end(&mut self, sending: SendingId, history: &History) {
        let mut recent = self.recent.iter();
        self.has_news |= recent.any(|clash| history[*clash].rivals.contains(&sending));
    }

    pub fn saw_failure(
        &mut self,
        call: CallId,
        sending: SendingId,
        fault: &Fault,
        history: &History,
    ) {
        if history[sending].rivals.is_empty() {
            return;
        }
        let clash = Clash {
            call,
            kind: (history[sending].facts.type_name.clone(), fault.kind.clone()),
            has_sign: matches!(fault.sign, Sign::Conflict(_)),
            candidates: Candidate::all_of(sending, &fault.error, history),
            likely: None,
        };
        self.clashes.insert(sending, clash);
        self.recent.push_back(sending);
        if self.recent.len() > MOST_REVIEWED {
            self.settle_oldest(history);
        }
        self.has_news = true;
    }

    pub fn verdict(&self, kind: &ErrorKind) -> Option<Verdict> {
        self.verdicts.get(kind).copied()
    }

    /// One experiment that has worked outweighs any that has not.
    pub fn set_verdict(&mut self, kind: &ErrorKind, verdict: Verdict) {
        if self.verdict(kind) != Some(Verdict::Collision) {
            self.verdicts.insert(kind.clone(), verdict);
            self.has_news = true;
        }
    }

    /// The likeliest of the parents that a failed sending shared with any rival.
    pub fn likely_parent(&self, sending: SendingId) -> Option<&Candidate> {
        self.clashes.get(&sending)?.likely.as_ref()
    }

    /// That parent, if a rival that has not failed shares it.
    pub fn explanation(&self, sending: SendingId, history: &History) -> Option<&Candidate> {
        let likely = self.likely_parent(sending)?;
        likely.has_live_sharer(history).then_some(likely)
    }

    pub fn varies(&self, rule: &ParentRule) -> bool {
        self.census.distinct_parents(rule) > 1
    }

    /// Where a sending that gave no error could have named a parent that it shared with a rival.
    pub fn shared_references(&self, sending: SendingId, history: &History) -> Vec<ParentRule> {
        let facts = &history[sending].facts;
        let mut rules = BTreeSet::new();
        for identifier in &facts.identifiers {
            let has_it = |rival: &SendingId| history[*rival].facts.identifiers.contains(identifier);
            if is_named_like_a_reference(&identifier.path)
                && history[sending].rivals.iter().any(has_it)
            {
                rules.insert(ParentRule {
                    type_name: facts.type_name.clone(),
                    path: identifier.path.clone(),
                    segments: None,
                });
            }
        }
        rules.into_iter().filter(|rule| self.varies(rule)).collect()
    }

    /// Works the guess out again, if there is new evidence.
    pub fn review(&mut self, history: &History) {
        if !std::mem::take(&mut self.has_news) {
            return;
        }
        let candidates_of = |sending: &SendingId| &self.clashes[sending].candidates;
        let all = self.recent.iter().flat_map(candidates_of);
        let evidence = Evidence::gather(all, history, &self.census);
        let mut choices = Vec::new();
        for sending in &self.recent {
            choices.push((*sending, evidence.likeliest(candidates_of(sending))));
        }
        for (sending, choice) in choices {
            if let Some(clash) = self.clashes.get_mut(&sending) {
                clash.likely = choice.map(|at| clash.candidates[at].clone());
            }
        }
        self.guess = self.new_guess(history);
    }

    fn new_guess(&self, history: &History) -> Guess {
        let mut guess = self.settled.clone();
        for (cause, votes) in self.count_votes(history) {
            let collided = votes.collided.len();
            if collided < self.collisions_needed(&votes) || collided <= votes.doubted.len() {
                continue;
            }
            if let Cause::WholeType(type_name) = cause {
                guess.whole_types.insert(type_name.into());
            }
            for candidate in votes.candidates {
                guess.add(candidate);
            }
        }
        guess
    }

    /// The wider or the less plausible a guess is, the more changes must have collided.
    fn collisions_needed(&self, votes: &Votes) -> usize {
        let mut narrow = votes.candidates.clone();
        // A parent that all changes share makes a whole type take turns, too.
        narrow.retain(|candidate| self.varies(&candidate.rule));
        if narrow.is_empty() {
            return SEVERAL;
        }
        // A newcomer on the same parent would spoil an experiment.
        if votes.is_on_trial || narrow.iter().any(|each| each.looks_like_a_parent()) {
            1
        } else {
            2
        }
    }

    fn count_votes<'a>(&'a self, history: &'a History) -> HashMap<Cause<'a>, Votes<'a>> {
        let mut by_cause = HashMap::<Cause, Votes>::new();
        for sending in &self.recent {
            let clash = &self.clashes[sending];
            let verdict = self.verdict(&clash.kind);
            if !clash.has_sign && !matches!(verdict, Some(Verdict::OnTrial | Verdict::Collision)) {
                continue;
            }
            let explanation = self.explanation(*sending, history);
            let type_name = &history[*sending].facts.type_name;
            let (cause, mut rivals) = match explanation {
                Some(candidate) => (Cause::Parent(&candidate.parent), candidate.sharers.clone()),
                None => {
                    let mut rivals = history[*sending].rivals.clone();
                    rivals.retain(|rival| history[*rival].facts.type_name == *type_name);
                    (Cause::WholeType(type_name), rivals)
                }
            };
            rivals.retain(|rival| history[*rival].outcome != Outcome::Failed);
            if !rivals.is_empty() {
                let votes = by_cause.entry(cause).or_default();
                if history.has_peaceful_pair(&rivals) {
                    votes.doubted.insert(clash.call);
                } else {
                    votes.collided.insert(clash.call);
                }
                votes.is_on_trial |= verdict == Some(Verdict::OnTrial);
                votes.candidates.extend(explanation);
            }
        }
        by_cause
    }

    /// Keeps for good what the oldest clash has helped to teach.
    fn settle_oldest(&mut self, history: &History) {
        let oldest = self.recent.pop_front();
        let Some((oldest, clash)) = oldest.and_then(|id| Some((id, self.clashes.get_mut(&id)?)))
        else {
            return;
        };
        clash.candidates = Vec::new();
        let facts = &history[oldest].facts;
        if self.guess.covers_whole(&facts.type_name) {
            self.settled.whole_types.insert(facts.type_name.clone());
        }
        if let Some(likely) = &clash.likely
            && self.guess.parents.contains_key(&likely.rule)
        {
            self.settled.add(likely);
        }
    }
}
