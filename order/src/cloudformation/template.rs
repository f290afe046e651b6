//! A template's resources, and the parents that their properties name.

use std::collections::HashMap;

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;

use super::references::{Substitution, attribute_of, intrinsic};
use crate::diagnostic::Diagnostic;
use crate::json::{Json, all, each, string, values_at};
use crate::rules::Key;

/// One entry of `Resources`.
pub(super) struct Resource<'a> {
    pub id: &'a str,
    pub type_name: &'a str,
    pub body: &'a Value<'a>,
    pub condition: Option<&'a str>,
}

/// A CloudFormation template, read.
pub struct Template<'a> {
    pub(super) json: &'a Json<'a>,
    /// Sorted by logical ID.
    pub(super) resources: Vec<Resource<'a>>,
    /// Those inside an `Fn::ForEach`, which CloudFormation has yet to expand.
    pub(super) looped: Vec<Resource<'a>>,
    index: HashMap<&'a str, usize>,
}

/// Whether a resource stands inside an `Fn::ForEach`.
#[derive(Clone, Copy)]
enum Nesting {
    TopLevel,
    InLoop,
}

pub fn is_template(json: &Json) -> bool {
    ["Resources", "AWSTemplateFormatVersion"]
        .iter()
        .any(|name| all(&json.root, name).next().is_some())
}

impl<'a> Resource<'a> {
    /// What to call it in a message.
    pub fn place(&self) -> String {
        let path = all(self.body, "Metadata")
            .flat_map(|metadata| all(metadata, "aws:cdk:path"))
            .find_map(string);
        path.unwrap_or(self.id).escape_debug().to_string()
    }

    /// Whether the SAM transform turns it into several resources.
    pub fn is_sam(&self) -> bool {
        self.type_name.starts_with("AWS::Serverless::")
    }

    pub fn depends_on(&self) -> impl Iterator<Item = &'a str> {
        all(self.body, "DependsOn")
            .flat_map(each)
            .filter_map(string)
    }
}

impl<'a> Template<'a> {
    pub fn read(json: &'a Json<'a>) -> Result<Self, Diagnostic> {
        let mut template = Self {
            json,
            resources: Vec::new(),
            looped: Vec::new(),
            index: HashMap::new(),
        };
        for section in all(&json.root, "Resources") {
            template.add(section, Nesting::TopLevel)?;
        }
        template.resources.sort_by_key(|resource| resource.id);
        for (index, resource) in template.resources.iter().enumerate() {
            if template.index.insert(resource.id, index).is_some() {
                let message = format!("{:?} is declared twice; remove or rename one", resource.id);
                return Err(json.blame(resource.body, message));
            }
        }
        Ok(template)
    }

    /// The resources, and then those inside an `Fn::ForEach`.
    pub(super) fn all_resources(&self) -> impl Iterator<Item = &Resource<'a>> {
        self.resources.iter().chain(&self.looped)
    }

    fn add(&mut self, section: &'a Value<'a>, nesting: Nesting) -> Result<(), Diagnostic> {
        let Some(entries) = section.as_object() else {
            let message = "Resources must be an object".into();
            return Err(self.json.blame(section, message));
        };
        for entry in &entries.properties {
            let id = entry.name.as_str();
            let body = &entry.value;
            if id.starts_with("Fn::") {
                // The first two arguments are the loop's variable and its values.
                for inner in each(body).skip(2) {
                    self.add(inner, Nesting::InLoop)?;
                }
                continue;
            }
            let (Value::Object(_), Some(type_name)) = (body, all(body, "Type").find_map(string))
            else {
                let message = format!("{id:?} must be an object with a Type");
                return Err(self.json.blame(body, message));
            };
            let resource = Resource {
                id,
                type_name,
                body,
                condition: all(body, "Condition").find_map(string),
            };
            match nesting {
                Nesting::TopLevel => self.resources.push(resource),
                Nesting::InLoop => self.looped.push(resource),
            }
        }
        Ok(())
    }

    pub(super) fn find(&self, id: &str) -> Option<usize> {
        self.index.get(id).copied()
    }

    /// The parents at a path of `Properties`. Both sides of an `Fn::If` count.
    pub(super) fn keys_at(&self, resource: &Resource<'a>, path: &str) -> Vec<Key> {
        let mut values = values_at(resource.body, &format!("Properties.{path}"));
        let mut keys = Vec::new();
        while let Some(value) = values.pop() {
            match intrinsic(value) {
                Some(("Fn::If", choice)) => values.extend(each(choice).skip(1).flat_map(each)),
                Some(("Ref", name)) if string(name) == Some("AWS::NoValue") => {}
                _ => keys.push(Key::literal(&self.text(value))),
            }
        }
        keys
    }

    /// Literal text as it is, and everything else as `${...}`.
    pub(super) fn text(&self, value: &'a Value<'a>) -> String {
        if let Some(text) = self.understood_text(value) {
            return text;
        }
        let source: String = value.text(self.json.text).split_whitespace().collect();
        if value.as_object().is_some() {
            format!("${{{source}}}")
        } else {
            source
        }
    }

    fn understood_text(&self, value: &'a Value<'a>) -> Option<String> {
        let Some((function, argument)) = intrinsic(value) else {
            return string(value).map(String::from);
        };
        match function {
            "Ref" => Some(placeholder(string(argument)?, "")),
            "Fn::GetAtt" => {
                let (name, attribute) = attribute_of(argument)?;
                Some(placeholder(name, attribute))
            }
            "Fn::ImportValue" => Some(format!("${{import {}}}", self.text(argument))),
            "Fn::Join" => {
                let [separator, Value::Array(parts)] = each(argument).as_slice() else {
                    return None;
                };
                let parts: Vec<String> =
                    parts.elements.iter().map(|part| self.text(part)).collect();
                Some(parts.join(string(separator)?))
            }
            "Fn::Sub" => Some(self.substitute(&Substitution::read(argument)?)),
            _ => None,
        }
    }

    fn substitute(&self, substitution: &Substitution<'a>) -> String {
        let mut text = String::new();
        for piece in &substitution.pieces {
            text.push_str(piece.text);
            let Some(variable) = piece.variable else {
                continue;
            };
            if let Some(value) = substitution.own_value(variable) {
                text.push_str(&self.text(value));
            } else {
                let (name, attribute) = variable.split_once('.').unwrap_or((variable, ""));
                text.push_str(&placeholder(name, attribute));
            }
        }
        text
    }
}

/// Any attribute of a resource names that resource, except the outputs of a nested stack.
fn placeholder(name: &str, attribute: &str) -> String {
    if attribute.starts_with("Outputs.") {
        format!("${{{name}.{attribute}}}")
    } else {
        format!("${{{name}}}")
    }
}
