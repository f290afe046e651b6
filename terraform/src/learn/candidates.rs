//! The rules that would have kept a change apart from its rivals, and which of them is the likeliest.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::facts::{Facts, Value};
use super::guess::{LearnedRule, SEPARATORS};

/// Enough distinct values to tell a parent from a setting.
const MOST_DISTINCT: usize = 128;

/// A shorter value stands in an error by chance.
const SHORTEST_NAMED: usize = 3;

/// A rule for the change that was refused, and the rule that gives its rival the same key.
pub(super) struct Candidate {
    pub own: LearnedRule,
    pub rivals: LearnedRule,
    pub rank: Rank,
}

/// How likely a candidate is. The fields count in this order, and more is better.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    /// A value that all changes share, such as the region, would make them all take turns.
    varies: bool,
    is_named_in_error: bool,
    has_name_of_parent: bool,
    distinct_values: usize,
    is_same_attribute: bool,
    is_whole_value: bool,
    length: usize,
}

impl Rank {
    /// Whether there is any sign that it names a parent.
    pub fn is_promising(&self) -> bool {
        self.varies || self.is_named_in_error || self.has_name_of_parent
    }
}

/// The distinct values that each attribute of each type has had in this command.
#[derive(Default)]
pub(super) struct Census(HashMap<String, HashMap<String, HashSet<String>>>);

impl Census {
    pub fn count(&mut self, facts: &Facts) {
        let paths = self.0.entry(facts.type_name.clone()).or_default();
        for value in &facts.values {
            let seen = paths.entry(value.path.clone()).or_default();
            if seen.len() < MOST_DISTINCT {
                seen.insert(value.text.clone());
            }
        }
    }

    /// Whether a rule would let any two changes run side by side.
    pub fn varies(&self, rule: &LearnedRule) -> bool {
        self.distinct_keys(rule) > 1
    }

    fn distinct_keys(&self, rule: &LearnedRule) -> usize {
        let Some(path) = &rule.path else { return 1 };
        let Some(paths) = self.0.get(&rule.type_name) else {
            return 0;
        };
        let Some(values) = paths.get(path) else {
            return 0;
        };
        let keys: HashSet<&str> = values.iter().map(|value| rule.part_of(value)).collect();
        keys.len()
    }
}

/// The rules under which `refused` and one of its rivals would share a key, with the best one last. If
/// they have no value in common, that is the whole type, or else all the types of the provider.
pub(super) fn ranked(
    refused: &Facts,
    rivals: &[&Facts],
    error: &str,
    census: &Census,
) -> Vec<Candidate> {
    let mut pairs = BTreeSet::new();
    for rival in rivals {
        for own in &refused.values {
            for theirs in &rival.values {
                pairs.extend(in_common(refused, own, rival, theirs));
            }
        }
    }
    if pairs.is_empty() {
        return Vec::from_iter(widest(refused, rivals));
    }
    let error = error.to_lowercase();
    let mut candidates = Vec::new();
    for (own, rivals, key) in pairs {
        let path = own.path.as_deref().unwrap_or_default();
        let distinct_values = census.distinct_keys(&own);
        let rank = Rank {
            varies: distinct_values > 1,
            is_named_in_error: is_named(key, &error),
            has_name_of_parent: is_name_of_parent(path),
            distinct_values,
            is_same_attribute: own.path == rivals.path,
            is_whole_value: own.segments.is_none(),
            length: key.len(),
        };
        candidates.push(Candidate { own, rivals, rank });
    }
    candidates.sort_by(|one, other| one.rank.cmp(&other.rank));
    candidates
}

/// The candidate that makes a whole type take turns, or else all the types of a provider.
fn widest(refused: &Facts, rivals: &[&Facts]) -> Option<Candidate> {
    let prefix = refused.provider_prefix();
    let has_same_type = |rival: &&Facts| rival.type_name == refused.type_name;
    let type_name = if rivals.iter().any(has_same_type) {
        refused.type_name.clone()
    } else if rivals.iter().any(|rival| rival.provider_prefix() == prefix) {
        format!("{prefix}*")
    } else {
        return None;
    };
    let rule = LearnedRule::for_whole(type_name);
    Some(Candidate {
        own: rule.clone(),
        rivals: rule,
        rank: Rank::default(),
    })
}

/// The two rules that turn two values into one key, and that key. `None` if they share nothing.
fn in_common<'a>(
    refused: &Facts,
    own: &'a Value,
    rival: &Facts,
    theirs: &Value,
) -> Option<(LearnedRule, LearnedRule, &'a str)> {
    let key = if own.text == theirs.text {
        &own.text
    } else {
        common_start(&own.text, &theirs.text)?
    };
    let rule_for = |facts: &Facts, value: &Value| LearnedRule {
        type_name: facts.type_name.clone(),
        path: Some(value.path.clone()),
        segments: (key.len() < value.text.len()).then(|| key.split(SEPARATORS).count()),
        is_sensitive: own.is_sensitive || theirs.is_sensitive,
    };
    Some((rule_for(refused, own), rule_for(rival, theirs), key))
}

/// The whole segments with which two different IDs both start, such as a grandparent's ID.
fn common_start<'a>(one: &'a str, other: &str) -> Option<&'a str> {
    let shared_bytes = one
        .bytes()
        .zip(other.bytes())
        .take_while(|(a, b)| a == b)
        .count();
    let ends_segment =
        |text: &str, at: usize| matches!(text.as_bytes().get(at), None | Some(b'/' | b':'));
    let end = (1..=shared_bytes)
        .rev()
        .find(|at| ends_segment(one, *at) && ends_segment(other, *at))?;
    let start = &one[..end];
    let is_id = !one.contains(|c: char| c.is_whitespace() || c == '"');
    (is_id && !start.ends_with(SEPARATORS)).then_some(start)
}

/// Whether the error has the value, or the last segment of an ID, as a word of its own.
fn is_named(value: &str, error: &str) -> bool {
    let value = value.to_lowercase();
    let is_in_word = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
    let stands_alone = |name: &str| {
        name.len() >= SHORTEST_NAMED
            && error.match_indices(name).any(|(at, _)| {
                !error[..at].ends_with(is_in_word)
                    && !error[at + name.len()..].starts_with(is_in_word)
            })
    };
    stands_alone(&value) || value.rsplit(SEPARATORS).next().is_some_and(stands_alone)
}

fn is_name_of_parent(path: &str) -> bool {
    let name = path.rsplit('.').next().unwrap_or(path);
    let endings = ["_id", "_ids", "_arn", "_arns", "_name", "_names"];
    name.contains("parent") || endings.iter().any(|ending| name.ends_with(ending))
}
