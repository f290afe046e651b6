//! Which blocks belong to which key, and which cannot be ordered.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use hcl_edit::expr::Expression;

use jsonc_parser::ast::Value;

use super::document::{Block, Document, Kind};
use super::expression::sole_expression;
use super::keys::Keys;
use crate::chains::Members;
use crate::diagnostic::Diagnostic;
use crate::json::{all, string};
use crate::rules::{AtSynth, Group, Key, Rule, Rules};

/// What the rules and the explicit groups make of a stack.
#[derive(Default)]
pub(super) struct Found {
    pub by_key: BTreeMap<String, Members>,
    /// The keys that matter only if another stack has them too.
    pub between_stacks: BTreeSet<String>,
    pub warnings: Vec<Diagnostic>,
    pub errors: Vec<Diagnostic>,
}

pub(super) const ACCEPT: &str = "or accept it as unordered";
pub(super) const LOCK_AT_APPLY: &str = "lock at apply, with at=\"apply\" or keylatch.json";

const MODULE_IN_GROUP: &str = "depends_on on a module defers its data sources, which can plan needless \
    replacements; list the resources instead, lock at apply with at=\"apply\", or allow modules";
const READ_IN_GROUP: &str =
    "depends_on on a data source defers its read until the apply; leave it out of the list";
const STRANGER_IN_GROUP: &str = "this is not a resource of the stack; leave it out of the list";

pub(super) fn find(document: &Document, rules: &Rules) -> Found {
    let mut found = Found::default();
    let mut keys = Keys::new(document, rules);
    for (index, block) in document.blocks.iter().enumerate() {
        if block.kind != Kind::Resource || is_accepted(rules, block) {
            continue;
        }
        for rule in rules.for_type(block.type_name) {
            if block.file.is_none() {
                found.apply(rule, index, block, &mut keys);
            } else if !rule.between_stacks && rule.only.is_empty() {
                let why = "it is in another file, so it is not ordered with this one";
                found.warn(
                    block,
                    &format!("{why}; move it here, {LOCK_AT_APPLY}, {ACCEPT}"),
                );
            }
        }
    }
    found.add_groups(document, rules);
    found
}

fn is_accepted(rules: &Rules, block: &Block) -> bool {
    rules.is_unordered(&block.address) || block.path().is_some_and(|path| rules.is_unordered(path))
}

/// Whether a resource passes the `only` of a built-in rule.
fn passes_only<'a>(rule: &Rule, block: &Block<'a>, keys: &mut Keys<'a>) -> bool {
    for (path, needles) in &rule.only {
        for value in keys.at(block, path) {
            let text = value.text.to_lowercase();
            if needles.iter().any(|needle| text.contains(needle)) {
                return true;
            }
        }
    }
    rule.only.is_empty()
}

/// Warnings for the user's rules and exceptions that apply to nothing in any of `documents`.
pub(super) fn unused<'a>(
    documents: impl Iterator<Item = &'a Document<'a>>,
    rules: &Rules,
) -> Vec<Diagnostic> {
    let mut types = BTreeSet::new();
    let mut names = BTreeSet::new();
    let mut has_modules = false;
    for block in documents.flat_map(|document| &document.blocks) {
        if block.kind == Kind::Resource {
            types.insert(block.type_name);
        }
        names.insert(block.address.as_str());
        names.extend(block.path());
        has_modules |= block.kind == Kind::Module;
    }
    rules.unused(&types, &names, &advice_for_no_match(has_modules))
}

pub(super) fn advice_for_no_match(has_modules: bool) -> String {
    if has_modules {
        format!(
            "resources inside a module cannot be ordered from outside it, so for those {LOCK_AT_APPLY}"
        )
    } else {
        "check the type".into()
    }
}

impl Found {
    fn add_groups(&mut self, document: &Document, rules: &Rules) {
        let mut by_path = HashMap::new();
        for (index, block) in document.blocks.iter().enumerate() {
            if let Some(path) = block.path() {
                by_path.insert(path, (index, block));
            }
        }
        for group in &rules.groups {
            for path in &group.members {
                match by_path.get(path.as_str()) {
                    Some((_, block)) if is_accepted(rules, block) => {}
                    Some((index, block)) => self.add_listed(group, path, *index, block),
                    None => self.refuse_listed(path, STRANGER_IN_GROUP),
                }
            }
        }
    }

    fn add_listed(&mut self, group: &Group, path: &str, index: usize, block: &Block) {
        match block.kind {
            Kind::Module if !group.allow_modules => self.refuse_listed(path, MODULE_IN_GROUP),
            Kind::Resource | Kind::Module => {
                let key = Key::literal(&group.key);
                self.add(key, group.limit, "listed explicitly".into(), index, block);
            }
            Kind::Read => self.refuse_listed(path, READ_IN_GROUP),
            _ => self.refuse_listed(path, STRANGER_IN_GROUP),
        }
    }

    fn refuse_listed(&mut self, path: &str, why: &str) {
        let place = path.escape_debug().to_string();
        self.errors.push(Diagnostic::new(place, why));
    }

    fn apply<'a>(&mut self, rule: &Rule, index: usize, block: &Block<'a>, keys: &mut Keys<'a>) {
        if !passes_only(rule, block, keys) {
            return;
        }
        match rule.covers(|path| keys.at(block, path)) {
            Ok(true) => {}
            Ok(false) => return,
            Err(why) => {
                let message = format!("{why}, so it is not ordered; {LOCK_AT_APPLY}, {ACCEPT}");
                return self.warn(block, &message);
            }
        }
        let parents = keys.of(block, rule);
        if rule.between_stacks {
            return self.add_between_stacks(rule, parents);
        }
        if parents.is_empty() {
            self.warn_of_missing_key(rule, block);
        }
        for parts in parents {
            match rule.finish(parts) {
                Ok(Some(key)) => self.add(key, rule.limit, rule.reason(), index, block),
                Ok(None) => {
                    let why =
                        "its key is no literal, so match cannot be applied and it is not ordered";
                    self.warn(block, &format!("{why}; {LOCK_AT_APPLY}, {ACCEPT}"));
                }
                Err(why) => self
                    .errors
                    .push(Diagnostic::new(block.place(), why.to_string())),
            }
        }
    }

    fn warn_of_missing_key(&mut self, rule: &Rule, block: &Block) {
        let first_name = rule.key[0].split('.').next().unwrap_or_default();
        let is_dynamic =
            all(block.body, "dynamic").any(|blocks| all(blocks, first_name).next().is_some());
        let why = if is_dynamic {
            "is in a dynamic block"
        } else {
            "is not set"
        };
        let paths = rule.key.join(" and ");
        let message =
            format!("{paths:?} {why}, so it is not ordered; list it explicitly, {ACCEPT}");
        self.warn(block, &message);
    }

    fn add_between_stacks(&mut self, rule: &Rule, parents: Vec<Vec<Key>>) {
        for parts in parents {
            let lacks_name = parts.last().is_some_and(|name| name.text.is_empty());
            // Those with a limit can run beside each other.
            if lacks_name || rule.limit > 1 {
                continue;
            }
            if let Ok(Some(key)) = rule.finish(parts)
                && !key.varies
            {
                self.between_stacks.insert(key.text);
            }
        }
    }

    fn warn(&mut self, block: &Block, message: &str) {
        self.warnings.push(Diagnostic::new(block.place(), message));
    }

    fn add(&mut self, key: Key, limit: usize, reason: String, index: usize, block: &Block) {
        let repeats = block.get("for_each").is_some()
            || block.get("count").is_some_and(|count| !at_most_one(count));
        if repeats && key.varies {
            let message = format!(
                "its key {:?} differs between instances, so it is not ordered; if instances can \
                 share a parent, {LOCK_AT_APPLY}, or loop in your own language, {ACCEPT}",
                key.text
            );
            return self.warnings.push(Diagnostic::new(block.place(), message));
        }
        if repeats {
            let message = format!(
                "its instances all share the key {:?}, and Terraform cannot order the instances of \
                 one block; {LOCK_AT_APPLY}, or replace count or for_each with a loop in your own language, {ACCEPT}",
                key.text
            );
            return self.errors.push(Diagnostic::new(block.place(), message));
        }
        self.by_key
            .entry(key.text)
            .or_default()
            .add(index, limit, reason);
    }
}

/// Whether a `count` is 0, 1, or a choice between those.
fn at_most_one(count: &Value) -> bool {
    fn small(expression: &Expression) -> bool {
        match expression {
            Expression::Number(number) => matches!(number.as_u64(), Some(0 | 1)),
            Expression::Parenthesis(inner) => small(inner.inner()),
            Expression::Conditional(choice) => {
                small(&choice.true_expr) && small(&choice.false_expr)
            }
            _ => false,
        }
    }
    let number = count.as_number_lit().map(|number| number.value);
    match number.or(string(count)) {
        Some("0" | "1") => true,
        Some(text) => sole_expression(text).is_some_and(|expression| small(&expression)),
        None => false,
    }
}
