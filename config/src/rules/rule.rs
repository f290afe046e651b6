//! One rule, and the steps from attribute values to a key that synth and apply share.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::template::KeyTemplate;
use crate::pattern::Pattern;

/// A resource with lists in several key attributes could otherwise have any number of keys.
pub const MOST_KEYS: usize = 4096;

/// Which attributes of a resource type name its parent.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// It may end in `*`.
    #[serde(rename = "type")]
    pub type_name: String,
    /// Attribute paths that together name the parent. With none, the key is `type_name`.
    pub key: Vec<String>,
    pub limit: usize,
    #[serde(rename = "match")]
    pub capture: Option<Pattern>,
    #[serde(rename = "where")]
    pub conditions: BTreeMap<String, Pattern>,
    #[serde(rename = "as")]
    pub template: Option<KeyTemplate>,
    pub ignore_case: bool,
    pub sensitive: bool,
    pub from_user: bool,
    /// The `keylatch.json` that has it, if one does.
    #[serde(skip)]
    pub file: Option<PathBuf>,

    // The rest is for built-in rules.
    pub id: String,
    /// The id of the rules that share its kind of parent.
    pub family: String,
    /// What goes wrong without it.
    pub why: String,
    /// The address of the provider's code that takes the lock, or of a report of the conflict.
    pub source: String,
    /// It applies only if one of these attributes contains one of these strings, in any case.
    pub only: BTreeMap<String, Vec<String>>,
    /// `template`, with the names of attributes in place of numbers.
    pub named_template: Option<String>,
    /// The only actions that take the key, where the provider lets the others run together.
    pub actions: Option<Vec<Action>>,
    /// At synth, a reference to one of these types stands for that resource's own attribute at `key`.
    pub through: Vec<String>,
    /// The key if the attribute is left out.
    pub default: Option<String>,
    /// One apply is safe without it, mostly since the provider takes turns itself. So it adds no edge at
    /// synth, and never locks a whole type.
    pub between_stacks: bool,
    /// It takes no key at apply: `keylatch-terraform` cures the collision without it, or never meets it.
    pub synth_only: bool,
}

/// What a change does to its object.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Delete,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

/// Why a rule gives no key for a resource that it covers.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Misfit {
    #[error(
        "the rule for {rule:?} names {path:?}, but there is no {name:?}. It has: {}",
        listed(present)
    )]
    NoSuchAttribute {
        rule: String,
        path: String,
        name: String,
        present: Vec<String>,
    },
    #[error(
        "{path:?} is an object, so it cannot be the key of the rule for {rule:?}; name an attribute in it"
    )]
    KeyIsAnObject { rule: String, path: String },
    #[error("the rule for {rule:?} gives it more than {MOST_KEYS} keys")]
    TooManyKeys { rule: String },
    #[error("{value:?} does not match {pattern:?}, in the rule for {rule:?}")]
    NoMatch {
        rule: String,
        pattern: String,
        value: String,
    },
    #[error("its key does not match {pattern:?}, in the rule for {rule:?}")]
    NoMatchInSecret { rule: String, pattern: String },
}

impl Misfit {
    /// The same misfit, without the attribute's value. For a value that may be a secret.
    pub fn without_value(self) -> Self {
        match self {
            Self::NoMatch { rule, pattern, .. } => Self::NoMatchInSecret { rule, pattern },
            other => other,
        }
    }
}

fn listed(names: &[String]) -> String {
    if names.is_empty() {
        "no attributes".into()
    } else {
        names.join(", ")
    }
}

/// Whether a type, which may end in `*`, covers another.
pub(super) fn covers_type(pattern: &str, type_name: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => type_name.starts_with(start),
        None => pattern == type_name,
    }
}

/// Every way to pick one element of each part. It stops at one more than [`MOST_KEYS`].
pub fn combinations<T: Clone>(parts: &[Vec<T>]) -> Vec<Vec<T>> {
    let mut all = vec![Vec::new()];
    for part in parts {
        let pairs = all
            .iter()
            .flat_map(|start| part.iter().map(move |next| (start, next)));
        let mut longer = Vec::new();
        for (start, next) in pairs.take(MOST_KEYS + 1) {
            let mut picked: Vec<T> = start.clone();
            picked.push(next.clone());
            longer.push(picked);
        }
        all = longer;
    }
    all
}

/// The form in which a key that may be a secret is stored and shown.
pub fn hide_key(key: &str) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(key)))
}

impl Rule {
    pub fn applies_to(&self, type_name: &str) -> bool {
        covers_type(&self.type_name, type_name)
    }

    /// Whether it applies to any type that `pattern` covers. That may end in `*`.
    pub fn overlaps(&self, pattern: &str) -> bool {
        self.applies_to(pattern) || covers_type(pattern, &self.type_name)
    }

    /// Every attribute path that the rule reads.
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.key.iter().chain(self.conditions.keys())
    }

    /// What the rule says and where it comes from, for a message.
    pub fn reason(&self) -> String {
        let source = if self.from_user {
            "your rule".into()
        } else {
            format!("built in, for {}", self.source)
        };
        let by = if self.key.is_empty() {
            "its type".into()
        } else {
            self.key.join(" and ")
        };
        format!("{} by {by} ({source})", self.type_name)
    }

    /// Its key for people to read, such as `log-group/{log_group_name}`.
    pub fn key_form(&self) -> String {
        if let Some(named) = &self.named_template {
            return named.clone();
        }
        let gaps: Vec<String> = match &self.capture {
            None => self.key.iter().map(|path| format!("{{{path}}}")).collect(),
            Some(pattern) => {
                let part = format!("{{part of {}}}", self.key.join("/"));
                vec![part; pattern.group_count()]
            }
        };
        match &self.template {
            Some(template) => template.fill(&Vec::from_iter(gaps.iter().map(String::as_str))),
            None if gaps.is_empty() => self.type_name.clone(),
            None if self.capture.is_some() => gaps[0].clone(),
            None => gaps.join("/"),
        }
    }

    /// Whether it is a built-in rule for a parent itself, and not for a child that names one.
    pub fn is_for_parent(&self) -> bool {
        let names_itself = |path: &String| ["name", "id", "object_id"].contains(&path.as_str());
        !self.from_user && self.key.last().is_some_and(names_itself)
    }

    /// Makes a key by `match` and `as`. `parts` has a value for each path of `key`, and `joined` is
    /// those as one text.
    pub fn shape(&self, parts: &[&str], joined: &str) -> Result<String, Misfit> {
        let Some(pattern) = &self.capture else {
            let filled = self.template.as_ref().map(|template| template.fill(parts));
            return Ok(filled.unwrap_or_else(|| joined.into()));
        };
        let groups = pattern.groups(joined).unwrap_or_default();
        match (&self.template, groups.first()) {
            (None, Some(Some(first))) => Ok((*first).into()),
            (Some(template), Some(_)) => {
                let values: Vec<&str> = groups.into_iter().map(Option::unwrap_or_default).collect();
                Ok(template.fill(&values))
            }
            _ => Err(self.no_match(pattern, joined)),
        }
    }

    /// The key as it is stored and shown, which for a `sensitive` rule is its hash.
    pub fn conceal(&self, key: String) -> String {
        if self.sensitive { hide_key(&key) } else { key }
    }

    fn no_match(&self, pattern: &Pattern, value: &str) -> Misfit {
        let misfit = Misfit::NoMatch {
            rule: self.type_name.clone(),
            pattern: pattern.as_str().into(),
            value: value.into(),
        };
        if self.sensitive {
            misfit.without_value()
        } else {
            misfit
        }
    }
}
