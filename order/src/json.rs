//! JSON as a syntax tree, which keeps repeated names and the place of every value.

use jsonc_parser::ast::{Object, ObjectProp, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::errors::{ParseError, ParseErrorKind};
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use keylatch_config::text::explain_character;
use serde::de::IgnoredAny;

use crate::diagnostic::Diagnostic;

const MAX_DEPTH: usize = 255;

/// Says where text stops being strict JSON, and names what people commonly put there.
fn explain(text: &str, error: &serde_json::Error) -> Diagnostic {
    let line_number = error.line().max(1);
    let line = text.split('\n').nth(line_number - 1).unwrap_or_default();
    let at = line.floor_char_boundary(error.column().saturating_sub(1));
    let column = line[..at].chars().count() + 1;

    let with_place = error.to_string();
    let parsers_words = with_place.split(" at line ").next().unwrap_or_default();
    let our_words = match line[at..].chars().next() {
        _ if text.trim().is_empty() => Some("it is empty".into()),
        _ if !error.is_syntax() => None,
        Some('/' | '#') => Some("JSON has no comments; remove this one".into()),
        found => found.and_then(explain_character),
    };
    let why = our_words.as_deref().unwrap_or(parsers_words);
    let place = format!("line {line_number}, column {column}");
    Diagnostic::new(place, format!("not valid JSON: {why}"))
}

fn explain_tree_error(error: &ParseError) -> Diagnostic {
    let line = error.line_display();
    let column = error.column_display();
    let message = match error.kind() {
        ParseErrorKind::NestingDepthExceeded => too_deep(),
        why => format!("not valid JSON: {why}"),
    };
    Diagnostic::new(format!("line {line}, column {column}"), message)
}

fn too_deep() -> String {
    format!("it is nested more than {MAX_DEPTH} deep")
}

/// Strict JSON, parsed, with places to blame.
pub struct Json<'a> {
    pub(crate) text: &'a str,
    pub(crate) root: Value<'a>,
}

impl<'a> Json<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Diagnostic> {
        // The tree's own parser is laxer than Terraform and CloudFormation are.
        serde_json::from_str::<IgnoredAny>(text).map_err(|error| explain(text, &error))?;
        let parsed = parse_to_ast(text, &CollectOptions::default(), &ParseOptions::default());
        let parsed = parsed.map_err(|error| explain_tree_error(&error))?;
        let Some(root) = parsed.value else {
            return Err(Diagnostic::new("line 1", "not valid JSON: it is empty"));
        };
        if depth(&root) > MAX_DEPTH {
            return Err(Diagnostic::new("", too_deep()));
        }
        Ok(Self { text, root })
    }

    pub(crate) fn blame(&self, value: &impl Ranged, message: String) -> Diagnostic {
        let line = self.text[..value.start()].split('\n').count();
        Diagnostic::new(format!("line {line}"), message)
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Object(object) => {
            let inner = object.properties.iter().map(|each| depth(&each.value));
            1 + inner.max().unwrap_or(0)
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
    match value {
        Value::Array(list) => list.elements.iter(),
        _ => std::slice::from_ref(value).iter(),
    }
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
