//! Which resources of a template belong to which key, and which cannot be ordered.

use std::collections::BTreeMap;

use super::template::{Resource, Template};
use crate::chains::Members;
use crate::diagnostic::Diagnostic;
use crate::rules::{AtSynth, Group, Rule, Rules};

pub(super) const ACCEPT: &str = "or accept it as unordered";

/// What the rules and the explicit groups make of a template.
#[derive(Default)]
pub(super) struct Found {
    pub by_key: BTreeMap<String, Members>,
    pub warnings: Vec<Diagnostic>,
    pub errors: Vec<Diagnostic>,
}

fn is_accepted(rules: &Rules, resource: &Resource) -> bool {
    rules.is_unordered(resource.id) || rules.is_unordered(&resource.place())
}

impl Found {
    pub fn in_template(template: &Template, rules: &Rules) -> Self {
        let mut found = Self::default();
        for (index, resource) in template.all_resources().enumerate() {
            if is_accepted(rules, resource) {
                continue;
            }
            for rule in rules.for_type(resource.type_name) {
                found.apply(rule, template, index, resource);
            }
        }
        for group in &rules.groups {
            found.add_group(group, template, rules);
        }
        found
    }

    fn apply<'a>(
        &mut self,
        rule: &Rule,
        template: &Template<'a>,
        index: usize,
        resource: &Resource<'a>,
    ) {
        match rule.covers(|path| template.keys_at(resource, path)) {
            Ok(true) => {}
            Ok(false) => return,
            Err(why) => return self.warn(resource, &why.to_string()),
        }
        if index >= template.resources.len() {
            return self.warn(resource, "it is inside Fn::ForEach");
        }
        let parts = rule.key.iter().map(|path| template.keys_at(resource, path));
        let parents = rule.combine(parts.collect());
        if parents.is_empty() {
            let paths = rule.key.join(" and ");
            self.warn(resource, &format!("{paths:?} is not set"));
        }
        for parent in parents {
            match rule.finish(parent) {
                Ok(Some(key)) => {
                    let members = self.by_key.entry(key.text).or_default();
                    members.add(index, rule.limit, rule.reason());
                }
                Ok(None) => self.warn(resource, "its key is no literal, and match needs one"),
                Err(why) => {
                    let error = Diagnostic::new(resource.place(), why.to_string());
                    self.errors.push(error);
                }
            }
        }
    }

    fn add_group(&mut self, group: &Group, template: &Template, rules: &Rules) {
        for id in &group.members {
            let Some(index) = template.find(id) else {
                let message = "this is not a resource of the stack; leave it out of the list";
                self.errors
                    .push(Diagnostic::new(id.escape_debug().to_string(), message));
                continue;
            };
            if !is_accepted(rules, &template.resources[index]) {
                let members = self.by_key.entry(group.key.clone()).or_default();
                members.add(index, group.limit, "listed explicitly".into());
            }
        }
    }

    fn warn(&mut self, resource: &Resource, why: &str) {
        let message = format!("{why}, so it is not ordered; list it explicitly, {ACCEPT}");
        self.warnings
            .push(Diagnostic::new(resource.place(), message));
    }
}
