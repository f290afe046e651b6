//! The keys of one change to one resource, from its real attribute values.

use std::collections::BTreeMap;

use super::rule::{MOST_KEYS, Rule, fold_azure_id, product};
use super::set::Rules;

/// A resource's state, or a part of it.
#[derive(Debug, Clone, PartialEq)]
pub enum Attribute {
    Null,
    /// Not known yet.
    Unknown,
    /// A string, a number or a boolean.
    Text(String),
    List(Vec<Attribute>),
    Object(BTreeMap<String, Attribute>),
}

/// What a change must hold.
#[derive(Debug, Default, PartialEq)]
pub struct Claims {
    /// Each key, with the smallest limit that a rule gives it.
    pub keys: BTreeMap<String, usize>,
    /// The rules whose key is not known yet, each with its limit.
    pub unknown: BTreeMap<String, usize>,
    /// Where a user's rule locks nothing, and why.
    pub warnings: Vec<String>,
}

enum Parents {
    Known(Vec<String>),
    NotCovered,
    NotSet,
    Unknown,
}

impl Rules {
    /// A child that moves touches both its parents, so this has the keys of both states. Only a user's
    /// rule can fail: a built-in one may be for another version of the provider.
    pub fn claims(
        &self,
        type_name: &str,
        prior: &Attribute,
        planned: &Attribute,
    ) -> Result<Claims, String> {
        let mut claims = Claims::default();
        let states =
            Vec::from_iter([planned, prior].into_iter().filter(|state| **state != Attribute::Null));
        for rule in self.at_apply(type_name) {
            let lower = |limits: &mut BTreeMap<String, usize>, name| {
                limits
                    .entry(name)
                    .and_modify(|limit| *limit = rule.limit.min(*limit))
                    .or_insert(rule.limit);
            };
            for (index, state) in states.iter().enumerate() {
                // An old state that breaks a rule must not stand in the way of the change that mends it.
                let is_strict = rule.from_user && index == 0;
                match rule.parents(state) {
                    Ok(Parents::Known(keys)) => {
                        keys.into_iter().for_each(|key| lower(&mut claims.keys, key))
                    }
                    Ok(Parents::Unknown) => lower(&mut claims.unknown, rule.type_name.clone()),
                    Ok(Parents::NotSet) if is_strict => claims.warnings.push(format!(
                        "{:?} is not set on a {type_name}, so that rule locks nothing for it",
                        rule.key.join(" and ")
                    )),
                    Err(why) if is_strict => return Err(why),
                    _ => {}
                }
            }
        }
        Ok(claims)
    }
}

impl Rule {
    fn parents(&self, state: &Attribute) -> Result<Parents, String> {
        let mut is_undecided = false;
        for (path, pattern) in &self.conditions {
            // Below the top it may be a map, such as tags, where any name can be absent.
            self.values(state, path.split('.').next().unwrap_or_default())?;
            let values = self.values(state, path).unwrap_or_default();
            let matches = |value: &&Attribute| matches!(value, Attribute::Text(text) if pattern.for_text(text).is_match(text));
            if !values.iter().any(matches) {
                is_undecided = values.contains(&&Attribute::Unknown);
                if !is_undecided {
                    return Ok(Parents::NotCovered);
                }
            }
        }
        let mentions = |(path, needles): (&String, &Vec<String>)| {
            let has_needle =
                |text: &str| needles.iter().any(|needle| text.to_lowercase().contains(needle));
            let values = self.values(state, path).unwrap_or_default();
            values.iter().any(|value| matches!(value, Attribute::Text(text) if has_needle(text)))
        };
        if !self.only.is_empty() && !self.only.iter().any(mentions) {
            return Ok(Parents::NotCovered);
        }
        if self.key.is_empty() {
            return Ok(Parents::Known(vec![self.type_name.clone()]));
        }

        let mut parts = Vec::new();
        for path in &self.key {
            let mut texts = Vec::new();
            for value in self.values(state, path)? {
                match value {
                    Attribute::Text(text) => texts.push(text.clone()),
                    Attribute::Unknown => is_undecided = true,
                    _ => {
                        return Err(format!(
                            "{path:?} is an object, so it cannot be the key of the rule for {:?}; name an attribute in it",
                            self.type_name
                        ));
                    }
                }
            }
            texts.iter_mut().for_each(|text| {
                if self.ignores_case { *text = text.to_lowercase() } else { fold_azure_id(text) }
            });
            parts.push(texts);
        }
        let is_unset = parts.iter().all(Vec::is_empty);
        let texts = match (&self.default, &mut parts[..]) {
            (Some(default), _) if is_unset => vec![default.clone()],
            _ if is_undecided => return Ok(Parents::Unknown),
            _ if is_unset => return Ok(Parents::NotSet),
            (_, [only]) => std::mem::take(only),
            (_, parts) => {
                parts
                    .iter_mut()
                    .filter(|part| part.is_empty())
                    .for_each(|part| part.push(String::new()));
                product(parts).iter().map(|picked| join(picked)).collect()
            }
        };
        if texts.len() > MOST_KEYS {
            return Err(format!(
                "the rule for {:?} gives it more than {MOST_KEYS} keys",
                self.type_name
            ));
        }
        texts
            .into_iter()
            .map(|text| self.finish_text(text))
            .collect::<Result<_, _>>()
            .map(Parents::Known)
    }

    /// The values at a path, without nulls. A list on the way stands for each of its elements.
    fn values<'a>(&self, state: &'a Attribute, path: &str) -> Result<Vec<&'a Attribute>, String> {
        let mut values = vec![state];
        for name in path.split('.') {
            let mut inner = Vec::new();
            for value in values {
                self.step(value, name, path, &mut inner)?;
            }
            values = inner;
        }
        let elements = |value: &'a Attribute| match value {
            Attribute::List(elements) => elements.iter(),
            _ => std::slice::from_ref(value).iter(),
        };
        Ok(values
            .into_iter()
            .flat_map(elements)
            .filter(|value| **value != Attribute::Null)
            .collect())
    }

    fn step<'a>(
        &self,
        value: &'a Attribute,
        name: &str,
        path: &str,
        found: &mut Vec<&'a Attribute>,
    ) -> Result<(), String> {
        match (value, name.parse::<usize>()) {
            (Attribute::Null | Attribute::Unknown, _) => found.push(value),
            (Attribute::List(elements), Ok(index)) => found.extend(elements.get(index)),
            (Attribute::List(elements), _) => {
                elements.iter().try_for_each(|element| self.step(element, name, path, found))?
            }
            (Attribute::Object(members), _) if members.contains_key(name) => {
                found.push(&members[name])
            }
            // A single block may be written with or without its list.
            (Attribute::Object(_), Ok(0)) => found.push(value),
            _ => {
                let has = match value {
                    Attribute::Object(members) => {
                        Vec::from_iter(members.keys().map(String::as_str)).join(", ")
                    }
                    _ => "no attributes".into(),
                };
                return Err(format!(
                    "the rule for {:?} names {path:?}, but there is no {name:?}. It has: {has}",
                    self.type_name
                ));
            }
        }
        Ok(())
    }
}

/// As `keylatch.key` joins parts, so that a script can name the same key.
fn join(parts: &[String]) -> String {
    Vec::from_iter(parts.iter().map(|part| part.replace('%', "%25").replace('/', "%2F"))).join("/")
}
