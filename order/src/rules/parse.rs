//! Rules files: a list of rules, or an object with `rules` and settings.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::rule::Rule;
use super::set::Rules;
use crate::diagnostic::Diagnostic;
use crate::json::{parse, read_text};

const EXAMPLE: &str = r#"[{"type": "aws_route", "key": "route_table_id"}]"#;

#[derive(Debug, Clone, Default)]
pub struct Config {
    /// As they were written, and checked.
    pub entries: Vec<Value>,
    /// The store to lock in.
    pub url: Option<String>,
    pub raise_parallelism: bool,
}

impl Config {
    /// The error names the file.
    pub fn read(path: &Path) -> Result<Self, String> {
        Self::parse(&read_text(path)?)
            .map_err(|error| format!("{}: {error}", path.display().to_string().escape_debug()))
    }

    pub fn parse(text: &str) -> Result<Self, Diagnostic> {
        let text = text.trim_start_matches('\u{feff}');
        if text.trim().is_empty() {
            return Err(Diagnostic::new("", "it is empty; write [] for the built-in rules alone"));
        }
        let config = Self::from_value(parse(text)?).map_err(|why| Diagnostic::new("", why))?;
        Rules::from_entries(&config.entries)?;
        Ok(config)
    }

    fn from_value(value: Value) -> Result<Self, String> {
        let not_a_list = format!("rules must be a list, such as {EXAMPLE}");
        let mut settings = match value {
            Value::Array(entries) => return Ok(Self { entries, ..Self::default() }),
            Value::Object(settings) if !settings.contains_key("type") => settings,
            _ => return Err(not_a_list),
        };
        check_fields(&settings, &["rules", "url", "raise_parallelism"])?;
        let Value::Array(entries) = settings.remove("rules").unwrap_or(json!([])) else {
            return Err(not_a_list);
        };
        let url = settings
            .get("url")
            .map(|url| url.as_str().map(String::from).ok_or("url must be a string"))
            .transpose()?;
        Ok(Self {
            entries,
            url,
            raise_parallelism: flag(&settings, "raise_parallelism")?.unwrap_or(false),
        })
    }
}

impl Rules {
    /// The built-in rules, changed by the text of a rules file.
    pub fn parse(text: &str) -> Result<Self, Diagnostic> {
        Self::from_entries(&Config::parse(text)?.entries)
    }

    /// The built-in rules, changed by a list of the user's.
    pub(crate) fn with(entries: &Value) -> Result<Self, Diagnostic> {
        let not_a_list = || Diagnostic::new("", format!("rules must be a list, such as {EXAMPLE}"));
        Self::from_entries(entries.as_array().ok_or_else(not_a_list)?)
    }

    pub fn from_entries(entries: &[Value]) -> Result<Self, Diagnostic> {
        let mut found = Entries::default();
        for (number, entry) in (1..).zip(entries) {
            found.add(entry).map_err(|why| Diagnostic::new(format!("rule {number}"), why))?;
        }
        Self::new(found.rules, found.off, found.unordered)
    }
}

#[derive(Default)]
struct Entries {
    rules: Vec<Rule>,
    off: Vec<String>,
    unordered: BTreeSet<String>,
}

impl Entries {
    fn add(&mut self, entry: &Value) -> Result<(), String> {
        let mut fields = entry.as_object().ok_or("a rule must be an object")?.clone();
        if let Some(name) = fields.get("unordered") {
            let name = name.as_str().filter(|_| fields.len() == 1);
            self.unordered.insert(
                name.ok_or("unordered stands alone, with an address or a construct path")?.into(),
            );
            return Ok(());
        }
        check_fields(&fields, &["type", "key", "limit", "enabled", "match", "where", "sensitive"])?;
        let type_name = fields.get("type").and_then(Value::as_str).filter(|name| !name.is_empty());
        let type_name = type_name.ok_or("type must be a resource type")?;
        if type_name.strip_suffix('*').unwrap_or(type_name).contains('*') {
            return Err("type can have * only at its end".into());
        }
        if flag(&fields, "enabled")? == Some(false) {
            self.off.push(type_name.into());
            if fields.len() == 2 {
                return Ok(());
            }
        }
        fields.remove("enabled");
        flag(&fields, "sensitive")?;
        let limit = fields.remove("limit").map_or(Ok(1), |value| limit(&value))?;
        let paths = paths(fields.remove("key"))?;
        if fields.get("match").is_some_and(|pattern| !pattern.is_string() || paths.is_empty()) {
            return Err("match must be a regular expression, and needs a key to apply to".into());
        }
        let is_map_of_text =
            |value: &Value| value.as_object().is_some_and(|map| map.values().all(Value::is_string));
        if !fields.get("where").is_none_or(is_map_of_text) {
            return Err("where must be an object of attribute paths and regular expressions".into());
        }
        let rule = Rule::deserialize(Value::Object(fields)).map_err(|error| error.to_string())?;
        if rule.capture.as_ref().is_some_and(|pattern| !pattern.has_group()) {
            return Err(
                "match needs a group, in parentheses, around the part that is the key".into()
            );
        }
        self.rules.push(Rule { key: paths, limit, from_user: true, ..rule });
        Ok(())
    }
}

fn check_fields(fields: &Map<String, Value>, known: &[&str]) -> Result<(), String> {
    match fields.keys().find(|name| !known.contains(&name.as_str())) {
        Some(name) => Err(format!("unknown field {name:?}; use {}", known.join(", "))),
        None => Ok(()),
    }
}

fn flag(fields: &Map<String, Value>, name: &str) -> Result<Option<bool>, String> {
    fields
        .get(name)
        .map(|value| value.as_bool().ok_or(format!("{name} must be true or false, without quotes")))
        .transpose()
}

fn limit(value: &Value) -> Result<usize, String> {
    if value.is_string() {
        return Err(format!("limit must be a number, not the string {value}; remove the quotes"));
    }
    let whole = value.as_f64().filter(|limit| *limit >= 1.0 && limit.fract() == 0.0);
    Ok(whole.ok_or("limit must be a whole number, 1 or more")? as usize)
}

fn paths(key: Option<Value>) -> Result<Vec<String>, &'static str> {
    let paths = match key.unwrap_or_default() {
        Value::Array(paths) => paths,
        path => vec![path],
    };
    let valid = |path: &Value| {
        path.as_str().filter(|path| !path.split('.').any(str::is_empty)).map(String::from)
    };
    paths
        .iter()
        .map(valid)
        .collect::<Option<_>>()
        .ok_or("key must be an attribute path, or a list of them")
}
