//! The keys of one change to one resource, from its real attribute values.

use std::collections::{BTreeMap, BTreeSet};

use super::attribute::Attribute;
use super::rule::{Action, MOST_KEYS, Misfit, Rule, combinations};
use super::set::Rules;
use crate::pattern::fold_azure_id;

/// What a change must hold.
#[derive(Debug, Default, PartialEq)]
pub struct Claims {
    /// Each key, with the smallest limit that a rule gives it.
    pub keys: BTreeMap<String, usize>,
    /// The types of the rules that could not name the parent, each with its limit. The type then
    /// stands in for the key.
    pub whole_types: BTreeMap<String, usize>,
    /// The types of the rules whose key is not known yet. They are in `whole_types` too.
    pub unknown: BTreeSet<String>,
    /// The user's rules that do not fit the resource. They are in `whole_types` too.
    pub misfits: Vec<Misfit>,
    /// Where a user's rule locks nothing, and why.
    pub warnings: Vec<String>,
}

/// What one rule makes of one state.
pub(super) enum Parents {
    Known(Vec<String>),
    NotCovered,
    NotSet,
    Unknown,
}

/// Whether a resource passes a rule's `where`.
#[derive(PartialEq)]
enum Coverage {
    Covered,
    NotCovered,
    Undecided,
}

impl Rules {
    /// A child that moves touches both its parents, so this has the keys of both states.
    pub fn claims(&self, type_name: &str, prior: &Attribute, planned: &Attribute) -> Claims {
        let mut claims = Claims::default();
        let mut states = vec![planned, prior];
        states.retain(|state| **state != Attribute::Null);
        let action = match (prior, planned) {
            (Attribute::Null, _) => Action::Create,
            (_, Attribute::Null) => Action::Delete,
            _ => Action::Update,
        };
        let mut rules = self.for_type(type_name);
        rules.retain(|rule| rule.counts_for(action));
        for rule in rules {
            for (index, state) in states.iter().enumerate() {
                // A built-in rule may be for another version of the provider. An old state that
                // breaks a rule must not stand in the way of the change that mends it.
                let must_fit = rule.from_user && index == 0;
                match rule.parents(state) {
                    Ok(Parents::Known(keys)) => {
                        for key in keys {
                            add_key(&mut claims.keys, key, rule.limit);
                        }
                    }
                    Ok(Parents::Unknown) => {
                        add_key(&mut claims.whole_types, rule.type_name.clone(), rule.limit);
                        claims.unknown.insert(rule.type_name.clone());
                    }
                    Ok(Parents::NotSet) if must_fit => claims.warnings.push(format!(
                        "{:?} is not set on a {type_name}, so that rule locks nothing for it",
                        rule.key.join(" and ")
                    )),
                    Err(misfit) if must_fit => {
                        add_key(&mut claims.whole_types, rule.type_name.clone(), rule.limit);
                        claims.misfits.push(misfit);
                    }
                    _ => {}
                }
            }
        }
        claims
    }
}

impl Claims {
    /// Every key to hold, each with its limit.
    pub fn into_keys(self) -> BTreeMap<String, usize> {
        let mut keys = self.keys;
        for (key, limit) in self.whole_types {
            add_key(&mut keys, key, limit);
        }
        keys
    }
}

fn add_key(keys: &mut BTreeMap<String, usize>, key: String, limit: usize) {
    let smallest = keys.entry(key).or_insert(limit);
    *smallest = limit.min(*smallest);
}

impl Rule {
    fn counts_for(&self, action: Action) -> bool {
        let only = self.actions.as_ref();
        only.is_none_or(|actions| actions.contains(&action))
    }

    pub(super) fn parents(&self, state: &Attribute) -> Result<Parents, Misfit> {
        let coverage = self.coverage(state)?;
        if coverage == Coverage::NotCovered || !self.passes_only(state) {
            return Ok(Parents::NotCovered);
        }
        if self.key.is_empty() {
            let key = self.in_its_case(self.shape(&[], &self.type_name)?);
            return Ok(Parents::Known(vec![key]));
        }

        let mut is_undecided = coverage == Coverage::Undecided;
        let mut parts = Vec::new();
        for path in &self.key {
            let values = self.values(state, path)?;
            is_undecided |= values.contains(&&Attribute::Unknown);
            parts.push(self.texts_of(&values, path)?);
        }
        let is_unset = parts.iter().all(Vec::is_empty);
        // The last part is the parent's name. If that is not known yet, the parent is new to everyone.
        let lacks_name = parts.last().is_some_and(Vec::is_empty);
        if is_unset && let Some(default) = &self.default {
            parts = vec![vec![default.clone()]];
        } else if self.between_stacks && lacks_name {
            return Ok(Parents::NotSet);
        } else if is_undecided && !self.between_stacks {
            return Ok(Parents::Unknown);
        } else if is_unset {
            return Ok(Parents::NotSet);
        }
        let keys = self.keys_from(parts)?;
        Ok(if keys.is_empty() {
            Parents::NotSet
        } else {
            Parents::Known(keys)
        })
    }

    /// A key for each way to pick one value of each part.
    fn keys_from(&self, mut parts: Vec<Vec<String>>) -> Result<Vec<String>, Misfit> {
        for part in parts.iter_mut().filter(|part| part.is_empty()) {
            part.push(String::new());
        }
        let choices = combinations(&parts);
        if choices.len() > MOST_KEYS {
            return Err(Misfit::TooManyKeys {
                rule: self.type_name.clone(),
            });
        }
        let mut keys = Vec::new();
        for choice in &choices {
            let values: Vec<&str> = choice.iter().map(String::as_str).collect();
            let key = self.shape(&values, &join(&values))?;
            keys.push(self.conceal(self.in_its_case(key)));
        }
        keys.retain(|key| !key.is_empty());
        Ok(keys)
    }

    fn in_its_case(&self, key: String) -> String {
        if self.ignore_case {
            key.to_lowercase()
        } else {
            key
        }
    }

    fn coverage(&self, state: &Attribute) -> Result<Coverage, Misfit> {
        let mut coverage = Coverage::Covered;
        for (path, pattern) in &self.conditions {
            // Only the first name must exist. Below it may be a map, such as tags, which can lack any.
            let first_name = path.split('.').next().unwrap_or_default();
            self.values(state, first_name)?;
            let values = state.values_at(path).unwrap_or_default();
            let mut texts = values.iter().filter_map(|value| value.as_text());
            if texts.any(|text| pattern.is_match(text)) {
                continue;
            }
            if !values.contains(&&Attribute::Unknown) {
                return Ok(Coverage::NotCovered);
            }
            coverage = Coverage::Undecided;
        }
        Ok(coverage)
    }

    fn passes_only(&self, state: &Attribute) -> bool {
        for (path, needles) in &self.only {
            let values = state.values_at(path).unwrap_or_default();
            for text in values.iter().filter_map(|value| value.as_text()) {
                let text = text.to_lowercase();
                if needles.iter().any(|needle| text.contains(needle)) {
                    return true;
                }
            }
        }
        self.only.is_empty()
    }

    /// The known values, in the case that keys have. An empty string names no parent: older
    /// providers give one for every attribute that is left out.
    fn texts_of(&self, values: &[&Attribute], path: &str) -> Result<Vec<String>, Misfit> {
        let mut texts = Vec::new();
        for value in values {
            match value {
                Attribute::Unknown => {}
                Attribute::Text(text) if text.is_empty() => {}
                Attribute::Text(text) => {
                    let mut text = text.clone();
                    fold_azure_id(&mut text);
                    texts.push(text);
                }
                _ => {
                    let rule = self.type_name.clone();
                    return Err(Misfit::KeyIsAnObject {
                        rule,
                        path: path.into(),
                    });
                }
            }
        }
        Ok(texts)
    }

    fn values<'a>(&self, state: &'a Attribute, path: &str) -> Result<Vec<&'a Attribute>, Misfit> {
        state
            .values_at(path)
            .map_err(|missing| Misfit::NoSuchAttribute {
                rule: self.type_name.clone(),
                path: path.into(),
                name: missing.name,
                present: missing.present,
            })
    }
}

/// Joins several attributes as `keylatch.key` joins its parts, so that a script can name the key.
fn join(values: &[&str]) -> String {
    if let [only] = values {
        return (*only).into();
    }
    let escape = |value: &&str| value.replace('%', "%25").replace('/', "%2F");
    values.iter().map(escape).collect::<Vec<_>>().join("/")
}
