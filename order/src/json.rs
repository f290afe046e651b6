//! JSON as a syntax tree, which keeps repeated names and the place of every value.

use jsonc_parser::ast::{Object, ObjectProp, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use keylatch_config::text::explain_character;
use serde::de::IgnoredAny;

use crate::diagnostic::Diagnostic;

const MAX_DEPTH: usize = 255;

/// Parses strict JSON, and names what people commonly put in that JSON does not allow.
fn parse<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Result<T, Diagnostic> {
    serde_json::from_str(text).map_err(|error| {
        let line = text
            .split('\n')
            .nth(error.line().saturating_sub(1))
            .unwrap_or_default();
        let at = line.floor_char_boundary(error.column().saturating_sub(1));
        let own_words = error
            .to_string()
            .split(" at line ")
            .next()
            .unwrap_or_default()
            .to_owned();
        let why = match line[at..].chars().next() {
            _ if text.trim().is_empty() => "it is empty".into(),
            Some('/' | '#') if error.is_syntax() => "JSON has no comments; remove this one".into(),
            Some(found) if error.is_syntax() => explain_character(found).unwrap_or(own_words),
            _ => own_words,
        };
        let place = format!(
            "line {}, column {}",
            error.line().max(1),
            line[..at].chars().count() + 1
        );
        Diagnostic::new(place, format!("not valid JSON: {why}"))
    })
}

/// Strict JSON, parsed, with places to blame.
pub struct Json<'a> {
    pub(crate) text: &'a str,
    pub(crate) root: Value<'a>,
}

impl<'a> Json<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Diagnostic> {
        // The tree's own parser is laxer than Terraform and CloudFormation are.
        parse::<IgnoredAny>(text)?;
        let too_deep = || format!("it is nested more than {MAX_DEPTH} deep");
        let parsed = parse_to_ast(text, &CollectOptions::default(), &ParseOptions::default())
            .map_err(|error| {
                let place = format!(
                    "line {}, column {}",
                    error.line_display(),
                    error.column_display()
                );
                match error.kind() {
                    jsonc_parser::errors::ParseErrorKind::NestingDepthExceeded => {
                        Diagnostic::new(place, too_deep())
                    }
                    why => Diagnostic::new(place, format!("not valid JSON: {why}")),
                }
            })?;
        let root = parsed
            .value
            .ok_or_else(|| Diagnostic::new("line 1", "not valid JSON: it is empty"))?;
        if depth(&root) > MAX_DEPTH {
            return Err(Diagnostic::new("", too_deep()));
        }
        Ok(Self { text, root })
    }

    pub(crate) fn blame(&self, value: &impl Ranged, message: String) -> Diagnostic {
        let line = self.text[..value.start()]
            .bytes()
            .filter(|byte| *byte == b'\n')
            .count()
            + 1;
        Diagnostic::new(format!("line {line}"), message)
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Object(object) => {
            1 + object
                .properties
                .iter()
                .map(|property| depth(&property.value))
                .max()
                .unwrap_or(0)
        }
        Value::Array(list) => 1 + list.elements.iter().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// The objects in an object, or in a list of them.
pub(crate) fn objects<'a>(value: &'a Value<'a>) -> impl Iterator<Item = &'a Object<'a>> {
    each(value).filter_map(Value::as_object)
}

/// The elements of a list, or the value itself.
pub(crate) fn each<'a>(value: &'a Value<'a>) -> std::slice::Iter<'a, Value<'a>> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), |list| &list.elements)
        .iter()
}

/// Every value of the property `name`, except null.
pub(crate) fn all<'a>(value: &'a Value<'a>, name: &str) -> impl Iterator<Item = &'a Value<'a>> {
    let named = properties(value).filter(move |property| property.name.as_str() == name);
    named
        .map(|property| &property.value)
        .filter(|value| value.as_null_keyword().is_none())
}

pub(crate) fn properties<'a>(value: &'a Value<'a>) -> impl Iterator<Item = &'a ObjectProp<'a>> {
    objects(value).flat_map(|object| &object.properties)
}

pub(crate) fn string<'a>(value: &'a Value<'a>) -> Option<&'a str> {
    Some(&value.as_string_lit()?.value)
}

/// The values at an attribute path. A list on the way stands for each of its elements.
pub(crate) fn values_at<'a>(body: &'a Value<'a>, path: &str) -> Vec<&'a Value<'a>> {
    let mut values = vec![body];
    for name in path.split('.') {
        let step = |value: &'a Value<'a>| -> Vec<_> {
            match (value, name.parse::<usize>()) {
                (Value::Array(list), Ok(index)) => list.elements.get(index).into_iter().collect(),
                // A single block may be written with or without its list.
                (Value::Object(_), Ok(0)) if all(value, name).next().is_none() => vec![value],
                _ => all(value, name).collect(),
            }
        };
        values = values.into_iter().flat_map(step).collect();
    }
    values
        .into_iter()
        .flat_map(each)
        .filter(|value| value.as_null_keyword().is_none())
        .collect()
}
