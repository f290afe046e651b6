//! Which blocks belong to which key, and which cannot be ordered.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use hcl_edit::expr::Expression;
use hcl_edit::parser::parse_template;
use jsonc_parser::ast::Value;

use super::document::{Block, Document, Kind};
use super::keys::Keys;
use crate::chains::Members;
use crate::diagnostic::Diagnostic;
use crate::json::{all, string};
use crate::rules::{AtSynth, Key, Rule, Rules};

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

pub(super) fn find(document: &Document, rules: &Rules) -> Found {
    let mut found = Found::default();
    let mut keys = Keys::new(document, rules);
    let accepted = |block: &Block| {
        rules.is_unordered(&block.address)
            || block.path().is_some_and(|path| rules.is_unordered(path))
    };
    for (index, block) in document.blocks.iter().enumerate() {
        if block.kind == Kind::Resource && !accepted(block) {
            for rule in rules.for_type(block.type_name) {
                match block.file {
                    None => found.apply(rule, index, block, &mut keys),
                    Some(_) if rule.between_stacks || !rule.only.is_empty() => {}
                    Some(_) => found.warn(block, &format!("it is in another file, so it is not ordered with this one; move it here, {LOCK_AT_APPLY}, {ACCEPT}")),
                }
            }
        }
    }

    let by_path: HashMap<_, _> = (0..)
        .zip(&document.blocks)
        .filter_map(|(i, block)| Some((block.path()?, i)))
        .collect();
    for group in &rules.groups {
        for path in &group.members {
            let refusal = match by_path
                .get(path.as_str())
                .map(|index| (*index, &document.blocks[*index]))
            {
                Some((_, block)) if accepted(block) => continue,
                Some((index, block))
                    if block.kind == Kind::Resource
                        || (block.kind == Kind::Module && group.allow_modules) =>
                {
                    let key = Key {
                        text: group.key.clone(),
                        varies: false,
                    };
                    found.add(key, group.limit, "listed explicitly".into(), index, block);
                    continue;
                }
                Some((
                    _,
                    Block {
                        kind: Kind::Module, ..
                    },
                )) => {
                    "depends_on on a module defers its data sources, which can plan needless \
                     replacements; list the resources instead, lock at apply with at=\"apply\", or allow modules"
                }
                Some((
                    _,
                    Block {
                        kind: Kind::Read, ..
                    },
                )) => {
                    "depends_on on a data source defers its read until the apply; leave it out of the list"
                }
                _ => "this is not a resource of the stack; leave it out of the list",
            };
            found
                .errors
                .push(Diagnostic::new(path.escape_debug().to_string(), refusal));
        }
    }
    found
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
        types.extend((block.kind == Kind::Resource).then_some(block.type_name));
        names.extend([block.address.as_str()].into_iter().chain(block.path()));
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
    fn apply<'a>(&mut self, rule: &Rule, index: usize, block: &Block<'a>, keys: &mut Keys<'a>) {
        let mut mentions = |(path, needles): (&String, &Vec<String>)| {
            let texts = keys
                .at(block, path)
                .into_iter()
                .map(|value| value.text.to_lowercase());
            texts
                .into_iter()
                .any(|text| needles.iter().any(|needle| text.contains(needle)))
        };
        if !rule.only.is_empty() && !rule.only.iter().any(&mut mentions) {
            return;
        }
        match rule.covers(|path| keys.at(block, path)) {
            Ok(true) => {}
            Ok(false) => return,
            Err(why) => {
                return self.warn(
                    block,
                    &format!("{why}, so it is not ordered; {LOCK_AT_APPLY}, {ACCEPT}"),
                );
            }
        }
        let parents = keys.of(block, rule);
        if rule.between_stacks {
            return self.add_between_stacks(rule, parents);
        }
        if parents.is_empty() {
            let first = rule.key[0].split('.').next().unwrap_or_default();
            let dynamic =
                all(block.body, "dynamic").any(|blocks| all(blocks, first).next().is_some());
            let why = if dynamic {
                "is in a dynamic block"
            } else {
                "is not set"
            };
            self.warn(
                block,
                &format!(
                    "{:?} {why}, so it is not ordered; list it explicitly, {ACCEPT}",
                    rule.key.join(" and ")
                ),
            );
        }
        for key in parents {
            match rule.finish(key) {
                Ok(Some(key)) => self.add(key, rule.limit, rule.reason(), index, block),
                Ok(None) => self.warn(block, &format!("its key is no literal, so match cannot be applied and it is not ordered; {LOCK_AT_APPLY}, {ACCEPT}")),
                Err(why) => self.errors.push(Diagnostic::new(block.place(), why.to_string())),
            }
        }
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
    let Some(text) = count
        .as_number_lit()
        .map(|number| number.value)
        .or(string(count))
    else {
        return false;
    };
    let chooses = || {
        Some(small(
            &parse_template(text)
                .ok()?
                .as_single_element()?
                .as_interpolation()?
                .expr,
        ))
    };
    matches!(text, "0" | "1") || chooses() == Some(true)
}
