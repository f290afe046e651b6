//! From an attribute to the parent that it names.
//!
//! A key's text decides its gate's name, so what this file produces is a stored format.

use std::collections::HashMap;

use hcl_edit::expr::Expression;
use hcl_edit::parser::parse_template;
use hcl_edit::template::Element;
use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;

use super::document::{Block, Document, Kind};
use super::expression::{Path, References, Step, canonical, is_large_object, sole_expression};
use crate::json::{properties, string, values_at};
use crate::rules::{AtSynth, Key, Rule, Rules, fold_azure_id};

/// Locals can refer to each other in a circle, or double at each step.
const MOST_STEPS: usize = 256;
const MOST_DEPTH: usize = 32;

/// Reads the keys of one document's resources.
pub(super) struct Keys<'a> {
    document: &'a Document<'a>,
    rules: &'a Rules,
    steps: usize,
    depth: usize,
    /// Many resources may read one large local. These are by the position of the value in the file.
    members: HashMap<usize, HashMap<&'a str, &'a Value<'a>>>,
    aliases: HashMap<usize, Option<Path>>,
}

impl<'a> Keys<'a> {
    pub fn new(document: &'a Document<'a>, rules: &'a Rules) -> Self {
        Self {
            document,
            rules,
            steps: 0,
            depth: 0,
            members: HashMap::new(),
            aliases: HashMap::new(),
        }
    }

    /// The parents of `block` under `rule`: one, or more if the attribute is a list.
    pub fn of(&mut self, block: &Block<'a>, rule: &Rule) -> Vec<Vec<Key>> {
        let mut parts = Vec::new();
        for path in &rule.key {
            let mut values = self.at(block, path);
            for value in &mut values {
                self.look_through(value, &rule.through, path);
            }
            parts.push(values);
        }
        rule.combine(parts)
    }

    /// Replaces a reference to a resource of one of `types` with that resource's own value at `path`.
    fn look_through(&mut self, key: &mut Key, types: &[String], path: &str) {
        for type_name in types {
            let address = key
                .text
                .strip_prefix("${")
                .and_then(|rest| rest.strip_suffix('}'));
            let Some(block) = address.and_then(|address| self.document.find_own(address)) else {
                return;
            };
            if block.type_name == type_name
                && let Some(inner) = self.at(block, path).pop()
            {
                *key = inner;
            }
        }
    }

    pub fn at(&mut self, block: &Block<'a>, path: &str) -> Vec<Key> {
        values_at(block.body, path)
            .into_iter()
            .map(|value| self.read(value))
            .collect()
    }

    pub fn read(&mut self, value: &'a Value<'a>) -> Key {
        self.steps = 0;
        let mut key = Key::default();
        self.value(value, &mut key);
        fold_azure_id(&mut key.text);
        key
    }

    fn value(&mut self, value: &'a Value<'a>, key: &mut Key) {
        let Some(text) = string(value) else {
            let source = value.text(self.document.json.text);
            key.text.extend(source.split_whitespace());
            return;
        };
        match parse_template(text) {
            Ok(template) => {
                for element in &template {
                    self.element(element, text, key);
                }
            }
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
                for element in template {
                    self.element(element, &source, key);
                }
            }
            _ => match Path::of(expression).filter(|path| path.split().is_some()) {
                Some(path) => self.path(&path, key),
                None => opaque(&format!("${{{}}}", canonical(expression)), key),
            },
        }
    }

    fn path(&mut self, path: &Path, key: &mut Key) {
        let Some((address, rest)) = path.split() else {
            return;
        };
        let block = self.document.find_own(&address);
        self.steps += 1;
        let may_go_on = self.steps < MOST_STEPS && self.depth < MOST_DEPTH;
        if may_go_on && let Some(block) = block {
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
        let is_kept = |step: &&Step| !is_parent || matches!(step, Step::Index(_));
        let kept: String = rest
            .iter()
            .take_while(is_kept)
            .map(Step::to_string)
            .collect();
        opaque(&format!("${{{address}{kept}}}"), key);
    }

    /// Reads through a local, or through a sibling's own key attribute. Returns whether it could.
    fn follow(&mut self, block: &Block<'a>, rest: &[Step], key: &mut Key) -> bool {
        match block.kind {
            Kind::Resource => self.follow_sibling(block, rest, key),
            Kind::Local => self.follow_local(block, rest, key),
            _ => false,
        }
    }

    fn follow_sibling(&mut self, block: &Block<'a>, rest: &[Step], key: &mut Key) -> bool {
        let names = rest.iter().filter(|step| matches!(step, Step::Name(_)));
        let path = names.map(Step::label).collect::<Vec<_>>().join(".");
        let names_parent = |rule: &&Rule| !rule.is_for_parent() && rule.key.contains(&path);
        let is_key = self
            .rules
            .for_type(block.type_name)
            .iter()
            .any(names_parent);
        let repeats = block.get("count").is_some() || block.get("for_each").is_some();
        if !is_key || repeats {
            return false;
        }
        let [value] = values_at(block.body, &path)[..] else {
            return false;
        };
        self.value(value, key);
        true
    }

    fn follow_local(&mut self, block: &Block<'a>, mut rest: &[Step], key: &mut Key) -> bool {
        let mut value = block.body;
        while let Some((step, after)) = rest.split_first()
            && let Some(inner) = self.child(value, step.label())
        {
            value = inner;
            rest = after;
        }
        if rest.is_empty() {
            self.value(value, key);
            return true;
        }
        // The local stands for a whole object, such as a resource, and the rest applies to that.
        let alias = self.aliases.entry(value.start());
        let Some(alias) = alias.or_insert_with(|| sole_reference(value)) else {
            return false;
        };
        let whole = Path([&alias.0, rest].concat());
        self.path(&whole, key);
        true
    }

    /// An element of a list, or a member of an object.
    fn child(&mut self, parent: &'a Value<'a>, label: &str) -> Option<&'a Value<'a>> {
        if let Value::Array(list) = parent {
            return list.elements.get(label.parse::<usize>().ok()?);
        }
        let members = self.members.entry(parent.start());
        let members = members.or_insert_with(|| members_by_name(parent));
        members.get(label).copied()
    }
}

/// The first value of each name that is not null.
fn members_by_name<'a>(object: &'a Value<'a>) -> HashMap<&'a str, &'a Value<'a>> {
    let mut members = HashMap::new();
    for property in properties(object) {
        if property.value.as_null_keyword().is_none() {
            members
                .entry(property.name.as_str())
                .or_insert(&property.value);
        }
    }
    members
}

/// The reference, if the value is one and nothing else.
fn sole_reference(value: &Value) -> Option<Path> {
    let text = string(value).filter(|text| !is_large_object(text))?;
    Path::of(&sole_expression(text)?)
}

/// Adds text whose value is not known before the apply.
fn opaque(template: &str, key: &mut Key) {
    let mut references = References::default();
    references.in_template(template);
    let is_per_instance = |name: &String| name.starts_with("each.") || name == "count.index";
    key.varies |= references.addresses.iter().any(is_per_instance);
    key.text.push_str(template);
}
