//! From an attribute to the parent that it names.
//!
//! A key's text decides its gate's name, so what this file produces is a stored format.

use hcl_edit::expr::Expression;
use hcl_edit::parser::parse_template;
use hcl_edit::template::Element;
use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;

use super::document::{Block, Document, Kind, all, each, string};
use super::expression::{Path, References, Step, canonical};
use super::rules::{Rule, Rules};

/// Locals can refer to each other in a circle, or double at each step.
const MOST_STEPS: usize = 256;
const MOST_DEPTH: usize = 32;
const MOST_KEYS: usize = 4096;

/// Literal text as it is, and everything else as `${...}`.
#[derive(Debug, Clone, Default)]
pub(super) struct Key {
    pub text: String,
    /// It differs between the instances of a `count` or `for_each` block.
    pub varies: bool,
}

pub(super) struct Keys<'a> {
    document: &'a Document<'a>,
    rules: &'a Rules,
    steps: usize,
    depth: usize,
}

/// The values at an attribute path. A list on the way stands for each of its elements.
pub(super) fn values_at<'a>(body: &'a Value<'a>, path: &str) -> Vec<&'a Value<'a>> {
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
    values.into_iter().flat_map(each).filter(|value| value.as_null_keyword().is_none()).collect()
}

impl<'a> Keys<'a> {
    pub fn new(document: &'a Document<'a>, rules: &'a Rules) -> Self {
        Self { document, rules, steps: 0, depth: 0 }
    }

    /// The parents of `block` under `rule`: one, or more if the attribute is a list.
    pub fn of(&mut self, block: &Block<'a>, rule: &Rule) -> Vec<Key> {
        let mut parts: Vec<Vec<Key>> = rule.key.iter().map(|path| self.at(block, path)).collect();
        if parts.iter().all(Vec::is_empty) {
            let Some(text) = rule.default.clone() else { return Vec::new() };
            parts = vec![vec![Key { text, varies: false }]];
        }
        parts.iter_mut().filter(|part| part.is_empty()).for_each(|part| part.push(Key::default()));
        let both = |a: &Key, b: &Key| Key {
            text: format!("{} | {}", a.text, b.text),
            varies: a.varies || b.varies,
        };
        let product = parts.into_iter().reduce(|left, right| {
            left.iter()
                .flat_map(|a| right.iter().map(move |b| both(a, b)))
                .take(MOST_KEYS)
                .collect()
        });
        let mut keys = product.unwrap_or_default();
        for key in keys.iter_mut().filter(|key| !key.text.contains("${")) {
            if let Some(kind) = &rule.names {
                key.text = format!("{kind} {}", key.text);
            }
        }
        keys
    }

    pub fn at(&mut self, block: &Block<'a>, path: &str) -> Vec<Key> {
        values_at(block.body, path).into_iter().map(|value| self.read(value)).collect()
    }

    pub fn read(&mut self, value: &'a Value<'a>) -> Key {
        self.steps = 0;
        let mut key = Key::default();
        self.value(value, &mut key);
        // Azure IDs ignore letter case.
        if key.text.get(..15).is_some_and(|start| start.eq_ignore_ascii_case("/subscriptions/")) {
            key.text.make_ascii_lowercase();
        }
        key
    }

    fn value(&mut self, value: &'a Value<'a>, key: &mut Key) {
        let Some(text) = string(value) else {
            return key.text.extend(value.text(self.document.json.text).split_whitespace());
        };
        match parse_template(text) {
            Ok(template) => template.iter().for_each(|element| self.element(element, text, key)),
            Err(_) => key.text.push_str(text),
        }
    }

    fn element(&mut self, element: &Element, source: &str, key: &mut Key) {
        match element {
            Element::Literal(text) => key.text.push_str(text),
            Element::Interpolation(interpolation) => self.expression(&interpolation.expr, key),
            Element::Directive(_) => opaque(source, key),
        }
    }

    fn expression(&mut self, expression: &Expression, key: &mut Key) {
        match expression {
            Expression::String(text) => key.text.push_str(text),
            Expression::Number(number) => key.text.push_str(&number.value().to_string()),
            Expression::Parenthesis(inner) => self.expression(inner.inner(), key),
            Expression::StringTemplate(template) => {
                let source = format!("${{{}}}", canonical(expression));
                template.iter().for_each(|element| self.element(element, &source, key));
            }
            _ => match Path::of(expression).filter(|path| path.split().is_some()) {
                Some(path) => self.path(&path, key),
                None => opaque(&format!("${{{}}}", canonical(expression)), key),
            },
        }
    }

    fn path(&mut self, path: &Path, key: &mut Key) {
        let Some((address, rest)) = path.split() else { return };
        let block = self.document.find(&address).map(|index| &self.document.blocks[index]);
        self.steps += 1;
        if let Some(block) = block.filter(|_| self.steps < MOST_STEPS && self.depth < MOST_DEPTH) {
            self.depth += 1;
            let followed = self.follow(block, rest, key);
            self.depth -= 1;
            if followed {
                return;
            }
        }
        // Two attributes of one resource name one parent. Two outputs or variables may not.
        let is_parent = block.is_some_and(|block| {
            matches!(block.kind, Kind::Resource | Kind::Read)
                && block.type_name != "terraform_remote_state"
        });
        let kept = rest.iter().take_while(|step| !is_parent || matches!(step, Step::Index(_)));
        opaque(&format!("${{{address}{}}}", kept.map(Step::to_string).collect::<String>()), key);
    }

    /// Reads through a local, or through a sibling's own key attribute. Returns whether it could.
    fn follow(&mut self, block: &Block<'a>, rest: &[Step], key: &mut Key) -> bool {
        if block.kind == Kind::Resource {
            let names = rest.iter().filter(|step| matches!(step, Step::Name(_))).map(Step::label);
            let path = names.collect::<Vec<_>>().join(".");
            let mut rules = self.rules.by_type.get(block.type_name).into_iter().flatten();
            let repeats = block.get("count").or(block.get("for_each")).is_some();
            let values = values_at(block.body, &path);
            let ([value], true) =
                (&values[..], !repeats && rules.any(|rule| rule.key.contains(&path)))
            else {
                return false;
            };
            self.value(value, key);
            return true;
        }
        if block.kind != Kind::Local {
            return false;
        }
        let (mut value, mut rest) = (block.body, rest);
        while let Some((step, after)) = rest.split_first() {
            let inner = match value {
                Value::Array(list) => {
                    step.label().parse().ok().and_then(|index: usize| list.elements.get(index))
                }
                _ => all(value, step.label()).next(),
            };
            let Some(inner) = inner else { break };
            (value, rest) = (inner, after);
        }
        if rest.is_empty() {
            self.value(value, key);
            return true;
        }
        // The local stands for a whole object, such as a resource, and the rest applies to that.
        let template = string(value).and_then(|text| parse_template(text).ok());
        let alias = template
            .as_ref()
            .and_then(|template| Path::of(&template.as_single_element()?.as_interpolation()?.expr));
        let Some(mut alias) = alias else { return false };
        alias.0.extend_from_slice(rest);
        self.path(&alias, key);
        true
    }
}

/// Adds text whose value is not known before the apply.
fn opaque(template: &str, key: &mut Key) {
    let mut references = References::default();
    references.in_template(template);
    key.varies |=
        references.addresses.iter().any(|name| name.starts_with("each.") || name == "count.index");
    key.text.push_str(template);
}
