//! One rule, and the steps from attribute values to a key that the pass and the proxy share.

use std::collections::BTreeMap;

use regex_lite::{Regex, RegexBuilder};
use serde::Deserialize;
use sha2::{Digest, Sha256};

/// A resource with lists in several key attributes could otherwise have any number of keys.
pub(super) const MOST_KEYS: usize = 4096;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// It may end in `*`.
    #[serde(rename = "type")]
    pub type_name: String,
    /// Attribute paths that together name the parent. With none, the key is `type_name`.
    pub(crate) key: Vec<String>,
    #[serde(skip)]
    pub(crate) limit: usize,
    #[serde(rename = "match")]
    pub(super) capture: Option<Pattern>,
    #[serde(rename = "where")]
    pub(super) conditions: BTreeMap<String, Pattern>,
    pub(super) sensitive: bool,

    // The rest is for built-in rules.
    /// The public report of the conflict.
    pub(super) report: Option<String>,
    /// It applies only if one of these attributes contains one of these strings, in any case.
    pub(crate) only: BTreeMap<String, Vec<String>>,
    /// The kind of thing that a literal key names at synth, where other kinds could have the same name.
    pub(crate) names: Option<String>,
    /// The key if the attribute is left out.
    pub(super) default: Option<String>,
    /// The provider takes turns within one apply, so at synth the key matters only across stacks.
    pub(crate) provider_locks: bool,
    /// `synth` or `apply`. A rule that came after the first release must add no edge to its stacks.
    pub(super) only_at: Option<String>,
    pub(super) ignores_case: bool,
    #[serde(skip)]
    pub from_user: bool,
}

/// A regular expression. It ignores case in an Azure ID, as Azure does.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Pattern {
    exact: Regex,
    any_case: Regex,
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        let build = |any_case| {
            let built = RegexBuilder::new(&source).case_insensitive(any_case).build();
            built.map_err(|error| format!("{source:?} is not a regular expression: {error}"))
        };
        Ok(Self { exact: build(false)?, any_case: build(true)? })
    }
}

impl Pattern {
    pub fn has_group(&self) -> bool {
        self.exact.captures_len() > 1
    }

    pub fn for_text(&self, text: &str) -> &Regex {
        if is_azure_id(text) { &self.any_case } else { &self.exact }
    }
}

fn is_azure_id(text: &str) -> bool {
    text.get(..15).is_some_and(|start| start.eq_ignore_ascii_case("/subscriptions/"))
}

pub(crate) fn fold_azure_id(text: &mut str) {
    if is_azure_id(text) {
        text.make_ascii_lowercase();
    }
}

/// A key at synth: literal text as it is, and everything else as `${...}`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Key {
    pub text: String,
    /// It differs between the instances of a `count` or `for_each` block.
    pub varies: bool,
}

impl Key {
    pub fn literal(text: &str) -> Self {
        Self { text: text.into(), varies: false }
    }

    pub fn is_literal(&self) -> bool {
        !self.text.contains("${") && !self.text.contains("%{")
    }
}

/// Whether a type, which may end in `*`, covers another.
pub(super) fn covers_type(pattern: &str, type_name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == type_name, |start| type_name.starts_with(start))
}

/// Every way to pick one element of each part.
pub(super) fn product<T: Clone>(parts: &[Vec<T>]) -> Vec<Vec<T>> {
    parts.iter().fold(vec![Vec::new()], |picked, part| {
        let longer = picked.iter().flat_map(|start| {
            part.iter().map(|next| [&start[..], std::slice::from_ref(next)].concat())
        });
        longer.take(MOST_KEYS + 1).collect()
    })
}

impl Rule {
    pub fn applies_to(&self, type_name: &str) -> bool {
        covers_type(&self.type_name, type_name)
    }

    pub fn reason(&self) -> String {
        let source = match &self.report {
            Some(report) => format!("built in, for {report}"),
            None if self.from_user => "your rule".into(),
            None => "built in".into(),
        };
        let by = if self.key.is_empty() { "its type".into() } else { self.key.join(" and ") };
        format!("{} by {by} ({source})", self.type_name)
    }

    /// Whether a resource at synth passes `where`, or why that cannot be told.
    pub(crate) fn covers(
        &self,
        mut values_at: impl FnMut(&str) -> Vec<Key>,
    ) -> Result<bool, String> {
        let mut undecided = None;
        for (path, pattern) in &self.conditions {
            let (literals, others): (Vec<_>, Vec<_>) =
                values_at(path).into_iter().partition(Key::is_literal);
            match literals.iter().any(|value| pattern.for_text(&value.text).is_match(&value.text)) {
                true => {}
                false if others.is_empty() => return Ok(false),
                false => undecided = Some(format!("{path:?} is no literal, and where needs one")),
            }
        }
        undecided.map_or(Ok(true), Err)
    }

    /// The keys at synth, given the values at each of the rule's paths. Their text is a stored format.
    pub(crate) fn combine(&self, mut parts: Vec<Vec<Key>>) -> Vec<Key> {
        if parts.is_empty() {
            return vec![Key::literal(&self.type_name)];
        }
        if parts.iter().all(Vec::is_empty) {
            return Vec::from_iter(self.default.as_deref().map(Key::literal));
        }
        if let [only] = &mut parts[..] {
            return std::mem::take(only);
        }
        parts.iter_mut().filter(|part| part.is_empty()).for_each(|part| part.push(Key::default()));
        let join = |picked: Vec<Key>| Key {
            text: Vec::from_iter(picked.iter().map(|key| key.text.as_str())).join(" | "),
            varies: picked.iter().any(|key| key.varies),
        };
        product(&parts).into_iter().take(MOST_KEYS).map(join).collect()
    }

    /// Applies `match` and `sensitive` at synth. `None` if the first needs a literal, and has none.
    pub(crate) fn finish(&self, key: Key) -> Result<Option<Key>, String> {
        if self.capture.is_some() && !key.is_literal() {
            return Ok(None);
        }
        Ok(Some(Key { text: self.finish_text(key.text)?, ..key }))
    }

    pub(super) fn finish_text(&self, mut text: String) -> Result<String, String> {
        if let Some(pattern) = &self.capture {
            let group = pattern.for_text(&text).captures(&text).and_then(|found| found.get(1));
            let shown = if self.sensitive { "its key".into() } else { format!("{text:?}") };
            let why = || {
                format!(
                    "{shown} does not match {:?}, in the rule for {:?}",
                    pattern.exact.as_str(),
                    self.type_name
                )
            };
            text = group.ok_or_else(why)?.as_str().to_owned();
        }
        Ok(if self.sensitive {
            format!("sha256:{}", hex::encode(Sha256::digest(&text)))
        } else {
            text
        })
    }
}
