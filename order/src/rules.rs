//! The rules as the ordering pass uses them: on expressions, before any value is known.

use std::collections::BTreeSet;
use std::ops::Deref;

use keylatch_config::File;
use keylatch_config::rules::{MOST_KEYS, Misfit, RuleList, combinations};
pub(crate) use keylatch_config::{fold_azure_id, rules::Rule};
use serde::Deserialize;
use serde_json::Value;

use crate::diagnostic::Diagnostic;

/// The rules in force, and the explicit groups. By default there are none of either.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    in_force: keylatch_config::Rules,
    pub(crate) groups: Vec<Group>,
}

/// Resources that the user listed, by construct path or logical ID.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Group {
    pub key: String,
    pub limit: usize,
    pub members: Vec<String>,
    #[serde(default)]
    pub allow_modules: bool,
}

/// A key at synth: literal text as it is, and everything else as `${...}`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Key {
    pub text: String,
    /// It differs between the instances of a `count` or `for_each` block.
    pub varies: bool,
}

/// A `where` that cannot be decided at synth.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is no literal, and where needs one")]
pub(crate) struct NoLiteral(String);

impl Key {
    pub fn literal(text: &str) -> Self {
        Self {
            text: text.into(),
            varies: false,
        }
    }

    fn is_one_reference(&self) -> bool {
        self.text.starts_with("${") && self.text.find('}') == Some(self.text.len() - 1)
    }

    pub fn is_literal(&self) -> bool {
        !self.text.contains("${") && !self.text.contains("%{")
    }
}

impl From<keylatch_config::Rules> for Rules {
    fn from(in_force: keylatch_config::Rules) -> Self {
        Self {
            in_force: in_force.at_synth(),
            groups: Vec::new(),
        }
    }
}

impl Deref for Rules {
    type Target = keylatch_config::Rules;

    fn deref(&self) -> &Self::Target {
        &self.in_force
    }
}

impl Rules {
    /// The built-in rules, changed by the text of a rules file.
    pub fn parse(text: &str) -> Result<Self, Diagnostic> {
        Self::from_list(File::parse(text).map_err(Diagnostic::everywhere)?.rules)
    }

    /// The built-in rules, changed by a list of the user's.
    pub(crate) fn with(entries: &Value) -> Result<Self, Diagnostic> {
        Self::from_list(RuleList::from_json(entries).map_err(Diagnostic::everywhere)?)
    }

    fn from_list(list: RuleList) -> Result<Self, Diagnostic> {
        let in_force = keylatch_config::Rules::new(vec![list], RuleList::default());
        Ok(in_force.map_err(Diagnostic::everywhere)?.into())
    }

    /// Warnings for the user's rules and exceptions that apply to none of these types and names.
    pub(crate) fn unused(
        &self,
        types: &BTreeSet<&str>,
        names: &BTreeSet<&str>,
        advice: &str,
    ) -> Vec<Diagnostic> {
        let mut warnings = Vec::new();
        for name in self.unmatched(types) {
            warnings.push(format!(
                "the rule for {name:?} matches no resource; {advice}"
            ));
        }
        for name in self.unordered().filter(|name| !names.contains(name)) {
            warnings.push(format!(
                "{name:?} is accepted as unordered, but there is no such resource"
            ));
        }
        warnings.into_iter().map(Diagnostic::everywhere).collect()
    }
}

/// What a rule does at synth.
pub(crate) trait AtSynth {
    /// Whether a resource passes `where`.
    fn covers(&self, values_at: impl FnMut(&str) -> Vec<Key>) -> Result<bool, NoLiteral>;

    /// The parents, given the values at each of the rule's paths. A parent has one value for each path.
    fn combine(&self, parts: Vec<Vec<Key>>) -> Vec<Vec<Key>>;

    /// A parent's key, whose text names its gate. `None` if `match` needs a literal, and has none.
    fn finish(&self, parts: Vec<Key>) -> Result<Option<Key>, Misfit>;
}

impl AtSynth for Rule {
    fn covers(&self, mut values_at: impl FnMut(&str) -> Vec<Key>) -> Result<bool, NoLiteral> {
        let mut outcome = Ok(true);
        for (path, pattern) in &self.conditions {
            let values = values_at(path);
            let matches = |value: &Key| value.is_literal() && pattern.is_match(&value.text);
            if values.iter().any(matches) {
                continue;
            }
            if values.iter().all(Key::is_literal) {
                return Ok(false);
            }
            outcome = Err(NoLiteral(path.clone()));
        }
        outcome
    }

    fn combine(&self, mut parts: Vec<Vec<Key>>) -> Vec<Vec<Key>> {
        if !parts.is_empty() && parts.iter().all(Vec::is_empty) {
            return match &self.default {
                Some(default) => vec![vec![Key::literal(default)]],
                None => Vec::new(),
            };
        }
        for part in parts.iter_mut().filter(|part| part.is_empty()) {
            part.push(Key::default());
        }
        combinations(&parts).into_iter().take(MOST_KEYS).collect()
    }

    fn finish(&self, parts: Vec<Key>) -> Result<Option<Key>, Misfit> {
        let varies = parts.iter().any(|part| part.varies);
        let is_literal = parts.iter().all(Key::is_literal);
        if self.from_user && self.capture.is_some() && !is_literal {
            return Ok(None);
        }
        // A reference names its parent in the same way whether it gives a name or an ID.
        if let Some(last) = parts.last()
            && last.is_one_reference()
            && !self.from_user
        {
            let text = last.text.clone();
            return Ok(Some(Key { text, varies }));
        }
        let values: Vec<&str> = parts.iter().map(|part| part.text.as_str()).collect();
        let joined = if values.is_empty() {
            self.type_name.clone()
        } else if self.from_user {
            values.join(" | ")
        } else {
            values.join("/")
        };
        let mut text = match self.shape(&values, &joined) {
            Ok(text) => text,
            // A reference may hide the part that `match` looks for. Equal texts still name one parent.
            Err(_) if !self.from_user && !self.between_stacks => joined,
            Err(misfit) => return Err(misfit),
        };
        if self.ignore_case {
            text = lower_literal_text(&text);
        }
        Ok(Some(Key {
            text: self.conceal(text),
            varies,
        }))
    }
}

/// Replaces each `${name}` in a key with what `replace` gives for the name.
pub(crate) fn replace_references(key: &str, replace: impl Fn(&str) -> String) -> String {
    let mut pieces = key.split("${");
    let mut replaced = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once('}').unwrap_or((piece, ""));
        replaced.push_str(&replace(name));
        replaced.push_str(rest);
    }
    replaced
}

/// Puts a key in lower case, except for its references, whose case tells resources apart.
fn lower_literal_text(key: &str) -> String {
    let mut lowered = String::new();
    let mut rest = key;
    while let Some(start) = rest.find("${") {
        let end = rest[start..]
            .find('}')
            .map_or(rest.len(), |length| start + length + 1);
        lowered.push_str(&rest[..start].to_lowercase());
        lowered.push_str(&rest[start..end]);
        rest = &rest[end..];
    }
    lowered + &rest.to_lowercase()
}
