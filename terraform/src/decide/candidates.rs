//! The parents that a failed change shares with its rivals, and which of them is the likeliest.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::facts::{Facts, is_named_like_a_reference};
use super::history::{History, Outcome, SendingId};
use super::parent::{ParentRule, SEPARATORS};

/// Enough distinct values to tell a parent from a setting.
const MOST_DISTINCT: usize = 32;

/// A shorter value stands in an error by chance.
const SHORTEST_NAMED: usize = 3;

/// A value that a failed change shares with some of its rivals.
#[derive(Clone)]
pub struct Candidate {
    pub parent: String,
    /// Where the failed change has it.
    pub rule: ParentRule,
    /// Where those rivals have it.
    pub rules_of_rivals: BTreeSet<ParentRule>,
    pub sharers: Vec<SendingId>,
    is_named_in_error: bool,
}

/// How likely a candidate is. The fields count in this order, and more is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    has_live_sharer: bool,
    support: usize,
    varies: bool,
    is_named_in_error: bool,
    is_named_like_a_reference: bool,
    distinct_values: usize,
    length: usize,
}

/// The distinct values that each attribute of each type has had in this command.
#[derive(Default)]
pub struct Census(HashMap<String, HashMap<String, HashSet<String>>>);

/// What all the recent failures together say of each rule.
pub struct Evidence<'a> {
    history: &'a History,
    by_rule: HashMap<&'a ParentRule, RuleEvidence>,
}

/// What is known of one rule.
struct RuleEvidence {
    /// How many failures it would explain.
    support: usize,
    /// How many failures saw two rivals with their parent work side by side. That can happen to a real
    /// parent too, since a call outlasts its write.
    doubts: usize,
    distinct_values: usize,
}

impl Census {
    /// Returns whether it has seen a new value.
    pub fn count(&mut self, facts: &Facts) -> bool {
        let paths = self.0.entry(facts.type_name.clone()).or_default();
        let mut has_news = false;
        for identifier in &facts.identifiers {
            let seen = paths.entry(identifier.path.clone()).or_default();
            if seen.len() < MOST_DISTINCT {
                has_news |= seen.insert(identifier.text.clone());
            }
        }
        has_news
    }

    pub fn distinct_parents(&self, rule: &ParentRule) -> usize {
        let paths = self.0.get(&rule.type_name);
        let Some(values) = paths.and_then(|paths| paths.get(&rule.path)) else {
            return 0;
        };
        let parents: HashSet<&str> = values.iter().map(|value| rule.part_of(value)).collect();
        parents.len()
    }
}

impl Candidate {
    /// All that a sending, which has ended, shares with its rivals.
    pub fn all_of(sending: SendingId, error: &str, history: &History) -> Vec<Self> {
        let error = error.to_lowercase();
        let mut by_parent = BTreeMap::<&str, Vec<Self>>::new();
        for (rule, parent) in ParentRule::all_in(&history[sending].facts) {
            by_parent.entry(parent).or_default().push(Self {
                parent: parent.into(),
                rule,
                rules_of_rivals: BTreeSet::new(),
                sharers: Vec::new(),
                is_named_in_error: is_named(parent, &error),
            });
        }
        for rival in &history[sending].rivals {
            for (rule, parent) in ParentRule::all_in(&history[*rival].facts) {
                for candidate in by_parent.get_mut(parent).into_iter().flatten() {
                    candidate.add_sharer(*rival, &rule);
                }
            }
        }
        let candidates = by_parent.into_values().flatten();
        candidates.filter(|each| !each.sharers.is_empty()).collect()
    }

    /// Whether a rival that has not failed shares it. Only such a one shows a collision.
    pub fn has_live_sharer(&self, history: &History) -> bool {
        let mut sharers = self.sharers.iter();
        sharers.any(|sharer| history[*sharer].outcome != Outcome::Failed)
    }

    /// Whether its name or the error says that it is a parent, and no setting.
    pub fn looks_like_a_parent(&self) -> bool {
        self.is_named_in_error || is_named_like_a_reference(&self.rule.path)
    }

    fn add_sharer(&mut self, rival: SendingId, rule: &ParentRule) {
        // Within one type, a parent stands in one attribute. An equal value in another is chance.
        if rule.type_name == self.rule.type_name && rule.path != self.rule.path {
            return;
        }
        self.rules_of_rivals.insert(rule.clone());
        if self.sharers.last() != Some(&rival) {
            self.sharers.push(rival);
        }
    }

    fn joins_types(&self) -> bool {
        let mut rules = self.rules_of_rivals.iter();
        rules.any(|rule| rule.type_name != self.rule.type_name)
    }
}

impl<'a> Evidence<'a> {
    pub fn gather(
        candidates: impl Iterator<Item = &'a Candidate>,
        history: &'a History,
        census: &Census,
    ) -> Self {
        let mut by_rule = HashMap::new();
        for candidate in candidates {
            let rule = &candidate.rule;
            let evidence = by_rule.entry(rule).or_insert_with(|| RuleEvidence {
                support: 0,
                doubts: 0,
                distinct_values: census.distinct_parents(rule),
            });
            if history.has_peaceful_pair(&candidate.sharers) {
                evidence.doubts += 1;
            } else if candidate.has_live_sharer(history) {
                evidence.support += 1;
            }
        }
        Self { history, by_rule }
    }

    /// The index of one failure's likely parent. `None` if no parent explains it.
    pub fn likeliest(&self, candidates: &[Candidate]) -> Option<usize> {
        let possible = (0..candidates.len()).filter(|at| self.may_be_parent(&candidates[*at]));
        possible.max_by_key(|at| self.rank(&candidates[*at]))
    }

    /// A value that all changes of a type share is a setting, unless something says otherwise.
    fn may_be_parent(&self, candidate: &Candidate) -> bool {
        let evidence = &self.by_rule[&candidate.rule];
        if evidence.distinct_values > 1 || candidate.joins_types() {
            return true;
        }
        let is_whole_value = candidate.rule.segments.is_none();
        let is_reference = is_whole_value && is_named_like_a_reference(&candidate.rule.path);
        is_reference && evidence.doubts <= evidence.support
    }

    fn rank(&self, candidate: &Candidate) -> Rank {
        let evidence = &self.by_rule[&candidate.rule];
        Rank {
            has_live_sharer: candidate.has_live_sharer(self.history),
            support: evidence.support,
            varies: evidence.distinct_values > 1,
            is_named_in_error: candidate.is_named_in_error,
            is_named_like_a_reference: is_named_like_a_reference(&candidate.rule.path),
            distinct_values: evidence.distinct_values,
            length: candidate.parent.len(),
        }
    }
}

/// Whether the error has the value, or the last segment of an ID, as a word of its own.
fn is_named(value: &str, error: &str) -> bool {
    let value = value.to_lowercase();
    let is_in_word = |letter: char| letter.is_alphanumeric() || "-_/".contains(letter);
    let stands_alone = |name: &str| {
        name.len() >= SHORTEST_NAMED
            && error.match_indices(name).any(|(at, _)| {
                !error[..at].ends_with(is_in_word)
                    && !error[at + name.len()..].starts_with(is_in_word)
            })
    };
    stands_alone(&value) || value.rsplit(SEPARATORS).next().is_some_and(stands_alone)
}
