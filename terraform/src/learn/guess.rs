//! The rules that have been learned so far.

use std::collections::BTreeSet;

use keylatch_config::rules::hide_key;
use serde::{Deserialize, Serialize};

use super::facts::Facts;

/// The characters between the segments of an ID, as in a path or an ARN.
pub(super) const SEPARATORS: [char; 2] = ['/', ':'];

/// One learned rule. It gives the same keys as its JSON does in `keylatch.json`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LearnedRule {
    /// It ends in `*` for all the types of a provider.
    pub(super) type_name: String,
    /// `None` makes the type itself the key.
    pub(super) path: Option<String>,
    /// How many segments of the value make the key. `None` is all of them.
    pub(super) segments: Option<usize>,
    pub(super) is_sensitive: bool,
}

/// A learned rule as a user would write it. Its JSON can be pasted into `keylatch.json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WrittenRule {
    #[serde(rename = "type")]
    type_name: String,
    key: serde_json::Value,
    #[serde(rename = "match", default, skip_serializing_if = "Option::is_none")]
    pattern: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    sensitive: bool,
}

impl LearnedRule {
    pub(super) fn for_whole(type_name: String) -> Self {
        Self {
            type_name,
            path: None,
            segments: None,
            is_sensitive: false,
        }
    }

    pub fn to_written(&self) -> WrittenRule {
        let key = match &self.path {
            Some(path) => serde_json::json!(path),
            None => serde_json::json!([]),
        };
        let first_segments = |count: usize| format!("^((?:[^/:]*[/:]){{0,{}}}[^/:]*)", count - 1);
        WrittenRule {
            type_name: self.type_name.clone(),
            key,
            pattern: self.segments.map(first_segments),
            sensitive: self.is_sensitive,
        }
    }

    /// What the rule does, for a message.
    pub fn describe(&self) -> String {
        let type_name = &self.type_name;
        match (&self.path, self.segments) {
            (None, _) => format!("{type_name} must change one at a time"),
            (Some(path), None) => format!("{type_name} must take turns by {path:?}"),
            (Some(path), Some(_)) => {
                format!("{type_name} must take turns by the start of {path:?}")
            }
        }
    }

    pub(super) fn covers(&self, type_name: &str) -> bool {
        match self.type_name.strip_suffix('*') {
            Some(start) => type_name.starts_with(start),
            None => self.type_name == type_name,
        }
    }

    /// The part of a value that is the key.
    pub(super) fn part_of<'a>(&self, value: &'a str) -> &'a str {
        let Some(count) = self.segments else {
            return value;
        };
        match value.match_indices(SEPARATORS).nth(count - 1) {
            Some((end, _)) => &value[..end],
            None => value,
        }
    }

    fn add_keys(&self, facts: &Facts, keys: &mut BTreeSet<String>) {
        let Some(path) = &self.path else {
            keys.insert(self.type_name.clone());
            return;
        };
        for value in facts.values.iter().filter(|value| value.path == *path) {
            let key = self.part_of(&value.text);
            if key.is_empty() {
                continue;
            }
            if self.is_sensitive {
                keys.insert(hide_key(key));
            } else {
                keys.insert(key.to_owned());
            }
        }
    }
}

/// The rules in force, and those that were tried and given up.
#[derive(Debug, Clone, Default)]
pub(super) struct Guess {
    pub rules: Vec<LearnedRule>,
    /// A rule that comes back after it was given up stays for good. So guessing always ends.
    given_up: BTreeSet<LearnedRule>,
}

impl Guess {
    pub fn keys_of(&self, facts: &Facts) -> BTreeSet<String> {
        let mut keys = BTreeSet::new();
        for rule in &self.rules {
            if rule.covers(&facts.type_name) {
                rule.add_keys(facts, &mut keys);
            }
        }
        keys
    }

    pub fn covers(&self, type_name: &str) -> bool {
        self.rules.iter().any(|rule| rule.covers(type_name))
    }

    /// Adopts the rule for a change that was refused, and the rule for its rival.
    pub fn adopt(&mut self, own: LearnedRule, rivals: LearnedRule) {
        // A rule that did not stop the conflicts was probably a decoy, and makes way for the next.
        // If it is needed after all, the type has two parents, and both rules stay.
        if !self.rules.contains(&own) && !self.given_up.contains(&own) {
            let is_replaced = |rule: &mut LearnedRule| {
                own.covers(&rule.type_name) && !self.given_up.contains(rule)
            };
            let replaced = Vec::from_iter(self.rules.extract_if(.., is_replaced));
            self.given_up.extend(replaced);
        }
        for rule in [own, rivals] {
            if !self.rules.contains(&rule) {
                self.rules.push(rule);
            }
        }
    }
}
