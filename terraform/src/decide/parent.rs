//! A guess at where a type names its parent.

use keylatch_config::rules::hide_key;
use serde::{Deserialize, Serialize};

use super::facts::{Facts, Identifier};

/// The characters between the segments of an ID, as in a path or an ARN.
pub const SEPARATORS: [char; 2] = ['/', ':'];

/// An ARN starts with this many segments that name no object: up to the account.
const SEGMENTS_BEFORE_ARN_RESOURCE: usize = 5;

/// One attribute of one type, or the start of that attribute.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ParentRule {
    #[serde(rename = "type")]
    pub type_name: String,
    pub path: String,
    /// How many segments of the value name the parent. `None` is all of them.
    pub segments: Option<std::num::NonZeroUsize>,
}

/// A rule as a user would write it in `keylatch.json`. It gives the keys that were learned.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WrittenRule {
    #[serde(rename = "type")]
    type_name: String,
    key: serde_json::Value,
    #[serde(rename = "match", default, skip_serializing_if = "Option::is_none")]
    pattern: Option<String>,
    sensitive: bool,
}

impl ParentRule {
    /// Each rule that could be read off a change, with the parent that it names there.
    pub fn all_in(facts: &Facts) -> Vec<(Self, &str)> {
        let mut found = Vec::new();
        for Identifier { path, text } in &facts.identifiers {
            let rule = |segments: usize| Self {
                type_name: facts.type_name.clone(),
                path: path.clone(),
                segments: segments.try_into().ok(),
            };
            found.push((rule(0), text.as_str()));
            let skipped = if text.starts_with("arn:") {
                SEGMENTS_BEFORE_ARN_RESOURCE
            } else {
                0
            };
            for (index, (end, _)) in text.match_indices(SEPARATORS).enumerate().skip(skipped) {
                let start = &text[..end];
                if !start.is_empty() && !start.ends_with(SEPARATORS) {
                    found.push((rule(index + 1), start));
                }
            }
        }
        found
    }

    /// The parents that it names in a change. There are none in a change of another type.
    pub fn parents_in<'a>(&self, facts: &'a Facts) -> Vec<&'a str> {
        if self.type_name != facts.type_name {
            return Vec::new();
        }
        let at_path = facts
            .identifiers
            .iter()
            .filter(|each| each.path == self.path);
        let parents = at_path.map(|each| self.part_of(&each.text));
        parents.filter(|parent| !parent.is_empty()).collect()
    }

    /// The part of a value that names the parent.
    pub fn part_of<'a>(&self, value: &'a str) -> &'a str {
        let Some(count) = self.segments else {
            return value;
        };
        match value.match_indices(SEPARATORS).nth(count.get() - 1) {
            Some((end, _)) => &value[..end],
            None => value,
        }
    }

    pub fn to_written(&self) -> WrittenRule {
        let first_segments = |count: usize| format!("^((?:[^/:]*[/:]){{0,{}}}[^/:]*)", count - 1);
        WrittenRule {
            type_name: self.type_name.clone(),
            key: serde_json::json!(self.path),
            pattern: self.segments.map(|count| first_segments(count.get())),
            sensitive: true,
        }
    }
}

impl WrittenRule {
    pub(super) fn for_whole(type_name: &str) -> Self {
        Self {
            type_name: type_name.into(),
            key: serde_json::json!([]),
            pattern: None,
            sensitive: true,
        }
    }

    pub(super) fn type_name(&self) -> &str {
        &self.type_name
    }

    /// What the rule does, for a message.
    pub fn describe(&self) -> String {
        let type_name = &self.type_name;
        match (self.key.as_str(), &self.pattern) {
            (None, _) => format!("{type_name} must change one at a time"),
            (Some(path), None) => format!("{type_name} must take turns by {path:?}"),
            (Some(path), Some(_)) => {
                format!("{type_name} must take turns by the start of {path:?}")
            }
        }
    }
}

/// A parent's key is always a hash, since a provider is not told which variables are sensitive.
pub fn key_of_parent(parent: &str) -> String {
    hide_key(parent)
}
