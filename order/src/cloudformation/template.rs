//! A template's resources, what they refer to, and the parents that their properties name.

use std::collections::HashMap;

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;

use crate::diagnostic::Diagnostic;
use crate::json::{Json, all, each, properties, string, values_at};
use crate::rules::Key;

pub(super) struct Resource<'a> {
    pub id: &'a str,
    pub type_name: &'a str,
    pub body: &'a Value<'a>,
    pub condition: Option<&'a str>,
}

pub struct Template<'a> {
    pub(super) json: &'a Json<'a>,
    /// Sorted by logical ID.
    pub(super) resources: Vec<Resource<'a>>,
    /// Those inside an `Fn::ForEach`, which CloudFormation has yet to expand.
    pub(super) looped: Vec<Resource<'a>>,
    index: HashMap<&'a str, usize>,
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

    pub fn depends_on(&self) -> impl Iterator<Item = &'a str> {
        all(self.body, "DependsOn").flat_map(each).filter_map(string)
    }
}

impl<'a> Template<'a> {
    pub fn read(json: &'a Json<'a>) -> Result<Self, Diagnostic> {
        let mut template =
            Self { json, resources: Vec::new(), looped: Vec::new(), index: HashMap::new() };
        all(&json.root, "Resources").try_for_each(|section| template.add(section, false))?;
        template.resources.sort_by_key(|resource| resource.id);
        for (index, resource) in template.resources.iter().enumerate() {
            if template.index.insert(resource.id, index).is_some() {
                return Err(json.blame(
                    resource.body,
                    format!("{:?} is declared twice; remove or rename one", resource.id),
                ));
            }
        }
        Ok(template)
    }

    fn add(&mut self, section: &'a Value<'a>, is_looped: bool) -> Result<(), Diagnostic> {
        let section = section
            .as_object()
            .ok_or_else(|| self.json.blame(section, "Resources must be an object".into()))?;
        for (id, body) in
            section.properties.iter().map(|property| (property.name.as_str(), &property.value))
        {
            if id.starts_with("Fn::") {
                each(body).skip(2).try_for_each(|inner| self.add(inner, true))?;
                continue;
            }
            let type_name =
                all(body, "Type").find_map(string).filter(|_| body.as_object().is_some());
            let type_name = type_name.ok_or_else(|| {
                self.json.blame(body, format!("{id:?} must be an object with a Type"))
            })?;
            let resource = Resource {
                id,
                type_name,
                body,
                condition: all(body, "Condition").find_map(string),
            };
            if is_looped { &mut self.looped } else { &mut self.resources }.push(resource);
        }
        Ok(())
    }

    pub(super) fn find(&self, id: &str) -> Option<usize> {
        self.index.get(id).copied()
    }

    /// For each resource, and then each looped one, what it depends on: by `DependsOn`, `Ref`,
    /// `Fn::GetAtt` and `Fn::Sub`.
    pub(super) fn needs(&self) -> Vec<Vec<usize>> {
        // A looped resource's ID is a pattern, such as `Route${Name}`, and any ID that starts so may be its.
        let starts = Vec::from_iter(
            self.looped.iter().map(|looped| looped.id.split(['$', '&']).next().unwrap_or_default()),
        );
        let is_declared = |name: &str| {
            all(&self.json.root, "Parameters").any(|section| all(section, name).next().is_some())
        };
        let needs_of = |resource: &Resource<'a>| {
            let (mut names, mut needs) = (Vec::from_iter(resource.depends_on()), Vec::new());
            references(resource.body, &mut names);
            for name in
                names.into_iter().filter(|name| *name != resource.id && !name.starts_with("AWS::"))
            {
                let looped = (self.resources.len()..)
                    .zip(&starts)
                    .filter(|(_, start)| name.starts_with(**start) && !is_declared(name));
                match self.find(name) {
                    Some(index) => needs.push(index),
                    None => needs.extend(looped.map(|(index, _)| index)),
                }
            }
            needs
        };
        self.resources.iter().chain(&self.looped).map(needs_of).collect()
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

    /// Literal text as it is, and everything else as `${...}`. Any attribute of a resource names that
    /// resource, except the outputs of a nested stack.
    pub(super) fn text(&self, value: &'a Value<'a>) -> String {
        let named = |name: &str, attribute: &str| match attribute.starts_with("Outputs.") {
            true => format!("${{{name}.{attribute}}}"),
            false => format!("${{{name}}}"),
        };
        let text = match intrinsic(value) {
            None => string(value).map(String::from),
            Some(("Ref", name)) => string(name).map(|name| named(name, "")),
            Some(("Fn::GetAtt", target)) => {
                attribute_of(target).map(|(name, attribute)| named(name, attribute))
            }
            Some(("Fn::ImportValue", name)) => Some(format!("${{import {}}}", self.text(name))),
            Some(("Fn::Join", arguments)) => match each(arguments).as_slice() {
                [separator, Value::Array(parts)] => string(separator).map(|separator| {
                    Vec::from_iter(parts.elements.iter().map(|part| self.text(part)))
                        .join(separator)
                }),
                _ => None,
            },
            Some(("Fn::Sub", arguments)) => substitution(arguments).map(|(pieces, variables)| {
                let piece = |(literal, name): (&str, Option<&str>)| {
                    let filled = name.map(|name| {
                        match variables.and_then(|variables| all(variables, name).next()) {
                            Some(value) => self.text(value),
                            None => name.split_once('.').map_or_else(
                                || named(name, ""),
                                |(name, attribute)| named(name, attribute),
                            ),
                        }
                    });
                    format!("{literal}{}", filled.unwrap_or_default())
                };
                pieces.into_iter().map(piece).collect()
            }),
            Some(_) => None,
        };
        let source = || value.text(self.json.text).split_whitespace().collect::<String>();
        text.unwrap_or_else(|| {
            if value.as_object().is_some() { format!("${{{}}}", source()) } else { source() }
        })
    }
}

fn intrinsic<'a>(value: &'a Value<'a>) -> Option<(&'a str, &'a Value<'a>)> {
    let [only] = &value.as_object()?.properties[..] else { return None };
    Some((only.name.as_str(), &only.value))
        .filter(|(name, _)| *name == "Ref" || name.starts_with("Fn::"))
}

/// The argument of `Fn::GetAtt`: `["Name", "Attribute"]`, or `"Name.Attribute"`.
fn attribute_of<'a>(target: &'a Value<'a>) -> Option<(&'a str, &'a str)> {
    let mut parts = each(target);
    let first = string(parts.next()?)?;
    Some(
        first.split_once('.').unwrap_or((first, parts.next().and_then(string).unwrap_or_default())),
    )
}

/// Literal text, and the name of the variable that follows it.
type Piece<'a> = (&'a str, Option<&'a str>);

/// The argument of `Fn::Sub`, in pieces, with its own variables. `${!Name}` is literal.
fn substitution<'a>(arguments: &'a Value<'a>) -> Option<(Vec<Piece<'a>>, Option<&'a Value<'a>>)> {
    let mut arguments = each(arguments);
    let (mut rest, mut pieces) = (string(arguments.next()?)?, Vec::new());
    while let Some((literal, (name, after))) =
        rest.split_once("${").and_then(|(literal, tail)| Some((literal, tail.split_once('}')?)))
    {
        pieces.push(if name.starts_with('!') {
            (&rest[..rest.len() - after.len()], None)
        } else {
            (literal, Some(name.trim()))
        });
        rest = after;
    }
    pieces.push((rest, None));
    Some((pieces, arguments.next()))
}

/// Every name that a value refers to.
fn references<'a>(value: &'a Value<'a>, names: &mut Vec<&'a str>) {
    match intrinsic(value) {
        Some(("Ref", name)) => names.extend(string(name)),
        Some(("Fn::GetAtt", target)) => names.extend(attribute_of(target).map(|(name, _)| name)),
        Some(("Fn::Sub", arguments)) => {
            let (pieces, variables) = substitution(arguments).unwrap_or_default();
            let is_own = |name: &&str| {
                variables.is_some_and(|variables| all(variables, name).next().is_some())
            };
            let used = pieces.into_iter().filter_map(|(_, name)| name).filter(|name| !is_own(name));
            names.extend(used.filter_map(|name| name.split('.').next()));
        }
        _ => {}
    }
    match value {
        Value::Array(list) => list.elements.iter().for_each(|element| references(element, names)),
        _ => properties(value).for_each(|property| references(&property.value, names)),
    }
}
