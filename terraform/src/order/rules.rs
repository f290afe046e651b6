//! Which resources share a key: the built-in rules, the user's, and explicit groups.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use super::Diagnostic;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Rule {
    #[serde(rename = "type")]
    pub type_name: String,
    /// Attribute paths that together name the parent.
    #[serde(deserialize_with = "one_or_more")]
    pub key: Vec<String>,
    pub limit: Option<usize>,
    // The rest is for built-in rules.
    /// The public report of the conflict.
    pub report: Option<String>,
    /// It applies only if one of these attributes contains one of these strings, in any case.
    pub only: BTreeMap<String, Vec<String>>,
    /// The kind of thing that a literal key names, where other kinds could have the same name.
    pub names: Option<String>,
    /// The key if the attribute is left out.
    pub default: Option<String>,
    /// The provider takes turns within one apply, so the key matters only across stacks.
    pub provider_locks: bool,
    #[serde(skip)]
    pub from_user: bool,
}

/// Resources that the user listed, by construct path.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct Group {
    pub key: String,
    pub limit: usize,
    pub members: Vec<String>,
    pub allow_modules: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Rules {
    pub(super) by_type: BTreeMap<String, Vec<Rule>>,
    /// Addresses and construct paths that are left as they are.
    pub(super) unordered: BTreeSet<String>,
    pub(super) groups: Vec<Group>,
}

fn one_or_more<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let paths = match Value::deserialize(input)? {
        Value::Array(paths) => paths,
        path => vec![path],
    };
    let valid = |path: &Value| {
        path.as_str().filter(|path| !path.split('.').any(str::is_empty)).map(String::from)
    };
    let paths =
        paths.iter().map(valid).collect::<Option<Vec<_>>>().filter(|paths| !paths.is_empty());
    paths
        .ok_or_else(|| serde::de::Error::custom("key must be an attribute path, or a list of them"))
}

impl Rules {
    /// The built-in rules, changed by the text of a rules file.
    pub fn parse(text: &str) -> Result<Self, Diagnostic> {
        let entries = serde_json::from_str(text)
            .map_err(|error| Diagnostic::new("", format!("not valid JSON: {error}")))?;
        Self::with(&entries)
    }

    /// The built-in rules, changed by the user's. A rule for a type replaces the built-in one.
    pub fn with(entries: &Value) -> Result<Self, Diagnostic> {
        let example =
            r#"rules must be a list, such as [{"type": "aws_route", "key": "route_table_id"}]"#;
        let entries = entries.as_array().ok_or_else(|| Diagnostic::new("", example))?;
        let mut rules = Self::default();
        let mut off = Vec::new();
        for (number, entry) in (1..).zip(entries) {
            rules
                .add(entry, &mut off)
                .map_err(|why| Diagnostic::new(format!("rule {number}"), why))?;
        }
        let built_in: Vec<Rule> =
            serde_json::from_str(include_str!("rules.json")).expect("tests read it");
        for rule in built_in {
            rules.by_type.entry(rule.type_name.clone()).or_insert_with(|| vec![rule]);
        }
        if let Some(unknown) = off.iter().find(|type_name| !rules.by_type.contains_key(*type_name))
        {
            return Err(Diagnostic::new(
                "",
                format!("there is no rule for {unknown:?} to switch off"),
            ));
        }
        rules.by_type.retain(|type_name, _| !off.contains(type_name));
        Ok(rules)
    }

    fn add(&mut self, entry: &Value, off: &mut Vec<String>) -> Result<(), String> {
        let mut fields = entry.as_object().ok_or("a rule must be an object")?.clone();
        if let Some(name) = fields.get("unordered") {
            let name = name.as_str().filter(|_| fields.len() == 1);
            self.unordered.insert(
                name.ok_or("unordered stands alone, with an address or a construct path")?.into(),
            );
            return Ok(());
        }
        let known = ["type", "key", "limit", "enabled"];
        if let Some(name) = fields.keys().find(|name| !known.contains(&name.as_str())) {
            return Err(format!("unknown field {name:?}; use {}", known.join(", ")));
        }
        let type_name = fields.get("type").and_then(Value::as_str).filter(|name| !name.is_empty());
        let type_name = type_name.ok_or("type must be a resource type")?.to_owned();
        match fields.remove("enabled") {
            Some(Value::Bool(false)) => {
                off.push(type_name.clone());
                if fields.len() == 1 {
                    return Ok(());
                }
            }
            None | Some(Value::Bool(true)) => {}
            Some(_) => return Err("enabled must be true or false".into()),
        }
        if let Some(limit) = fields.get_mut("limit") {
            let whole = limit.as_f64().filter(|limit| *limit >= 1.0 && limit.fract() == 0.0);
            *limit = (whole.ok_or("limit must be a whole number, 1 or more")? as usize).into();
        }
        fields.entry("key").or_insert(Value::Null);
        let rule = Rule::deserialize(Value::Object(fields)).map_err(|error| error.to_string())?;
        self.by_type.entry(type_name).or_default().push(Rule { from_user: true, ..rule });
        Ok(())
    }
}
