//! A list of rules as a user writes it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::rule::{Rule, covers_type};
use super::template::KeyTemplate;
use crate::error::{FileError, RuleError};
use crate::pattern::Pattern;

const FIELDS: [&str; 9] = [
    "type",
    "key",
    "limit",
    "enabled",
    "match",
    "as",
    "ignore_case",
    "where",
    "sensitive",
];

/// The rules of one file, checked.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RuleList {
    pub rules: Vec<Rule>,
    /// The types that get no rule from further away. Each may end in `*`.
    pub off: Vec<String>,
    /// Whole rules that say `"enabled": false`. Their types are in `off` too.
    pub disabled: Vec<Rule>,
    /// Addresses and construct paths that the ordering pass leaves as they are.
    pub unordered: BTreeSet<String>,
}

impl RuleList {
    pub fn from_json(list: &Value) -> Result<Self, FileError> {
        let entries = list.as_array().ok_or(FileError::NotAList)?;
        let mut found = Self::default();
        for (number, entry) in (1..).zip(entries) {
            found
                .add(entry)
                .map_err(|cause| FileError::Rule { number, cause })?;
        }
        Ok(found)
    }

    pub fn append(&mut self, other: Self) {
        self.rules.extend(other.rules);
        self.off.extend(other.off);
        self.disabled.extend(other.disabled);
        self.unordered.extend(other.unordered);
    }

    pub(super) fn switches_off(&self, type_name: &str) -> bool {
        self.off.iter().any(|off| covers_type(off, type_name))
    }

    /// Its rules for a type. To switch a type off makes an exception to a wider rule beside it, and
    /// leaves the rules that stand in for what was switched off.
    pub(super) fn for_type(&self, type_name: &str) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| {
            let is_exception =
                |off: &String| covers_type(off, type_name) && !covers_type(off, &rule.type_name);
            rule.applies_to(type_name) && !self.off.iter().any(is_exception)
        })
    }

    fn add(&mut self, entry: &Value) -> Result<(), RuleError> {
        let fields = entry.as_object().ok_or(RuleError::NotAnObject)?;
        if let Some(name) = fields.get("unordered") {
            let name = name.as_str().ok_or(RuleError::BadUnordered)?;
            if fields.len() > 1 {
                return Err(RuleError::BadUnordered);
            }
            self.unordered.insert(name.into());
            return Ok(());
        }
        if let Some(name) = unknown_field(fields, &FIELDS) {
            return Err(RuleError::UnknownField {
                name,
                known: FIELDS.join(", "),
            });
        }
        let type_name = read_type(fields)?;
        if read_flag(fields, "enabled")? != Some(false) {
            self.rules.push(read_rule(type_name, fields)?);
            return Ok(());
        }
        self.off.push(type_name.into());
        let has_only_type_and_enabled = fields.len() == 2;
        if !has_only_type_and_enabled {
            self.disabled.push(read_rule(type_name, fields)?);
        }
        Ok(())
    }
}

/// The first field that is none of `known`.
pub(crate) fn unknown_field(fields: &Map<String, Value>, known: &[&str]) -> Option<String> {
    fields
        .keys()
        .find(|name| !known.contains(&name.as_str()))
        .cloned()
}

fn read_rule(type_name: &str, fields: &Map<String, Value>) -> Result<Rule, RuleError> {
    let mut rule = Rule {
        type_name: type_name.into(),
        sensitive: read_flag(fields, "sensitive")?.unwrap_or(false),
        ignore_case: read_flag(fields, "ignore_case")?.unwrap_or(false),
        limit: fields.get("limit").map_or(Ok(1), read_limit)?,
        key: read_paths(fields.get("key"))?,
        from_user: true,
        ..Rule::default()
    };
    if let Some(pattern) = fields.get("match") {
        if !pattern.is_string() || rule.key.is_empty() {
            return Err(RuleError::BadMatch);
        }
        rule.capture = Deserialize::deserialize(pattern)?;
    }
    let group_count = rule.capture.as_ref().map(Pattern::group_count);
    if group_count == Some(0) {
        return Err(RuleError::MatchWithoutGroup);
    }
    if let Some(template) = fields.get("as") {
        let value_count = group_count.unwrap_or(rule.key.len());
        rule.template = Some(read_template(template, value_count)?);
    }
    if let Some(conditions) = fields.get("where") {
        let patterns = conditions.as_object().ok_or(RuleError::BadWhere)?;
        if !patterns.values().all(Value::is_string) {
            return Err(RuleError::BadWhere);
        }
        rule.conditions = Deserialize::deserialize(conditions)?;
    }
    Ok(rule)
}

fn read_template(value: &Value, value_count: usize) -> Result<KeyTemplate, RuleError> {
    let text = value.as_str().filter(|text| !text.is_empty());
    let template = KeyTemplate(text.ok_or(RuleError::BadTemplate)?.into());
    match template.gap_beyond(value_count) {
        Some(gap) => Err(RuleError::NoSuchValue { gap, value_count }),
        None => Ok(template),
    }
}

fn read_type(fields: &Map<String, Value>) -> Result<&str, RuleError> {
    let type_name = match fields.get("type") {
        Some(Value::String(name)) if !name.is_empty() => name,
        _ => return Err(RuleError::NoType),
    };
    let start = type_name.strip_suffix('*').unwrap_or(type_name);
    if start.contains('*') {
        return Err(RuleError::InnerWildcard);
    }
    Ok(type_name)
}

fn read_flag(fields: &Map<String, Value>, name: &'static str) -> Result<Option<bool>, RuleError> {
    match fields.get(name) {
        None => Ok(None),
        Some(Value::Bool(flag)) => Ok(Some(*flag)),
        Some(_) => Err(RuleError::NotAFlag(name)),
    }
}

fn read_limit(value: &Value) -> Result<usize, RuleError> {
    if let Some(text) = value.as_str() {
        return Err(RuleError::QuotedLimit(text.into()));
    }
    match value.as_f64() {
        Some(limit) if limit >= 1.0 && limit.fract() == 0.0 => Ok(limit as usize),
        _ => Err(RuleError::BadLimit),
    }
}

fn read_paths(key: Option<&Value>) -> Result<Vec<String>, RuleError> {
    let written = match key.ok_or(RuleError::BadKey)? {
        Value::Array(paths) => paths,
        path => std::slice::from_ref(path),
    };
    let mut paths = Vec::new();
    for path in written {
        match path.as_str() {
            Some(path) if !path.split('.').any(str::is_empty) => paths.push(path.to_owned()),
            _ => return Err(RuleError::BadKey),
        }
    }
    Ok(paths)
}
