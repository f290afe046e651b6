//! Keys that differ in their text but may name one parent.
//!
//! Joining their chains would rename gates that are in users' state, so this only warns.

use std::collections::{BTreeMap, HashMap};

use super::document::{Block, Document};
use super::keys::Keys;
use super::members::{Found, LOCK_AT_APPLY};
use crate::diagnostic::Diagnostic;
use crate::rules::Rules;

pub(super) fn find(document: &Document, rules: &Rules, found: &Found) -> Vec<Diagnostic> {
    let mut keys = Keys::new(document, rules);
    // By what may be one parent: the first block seen for each key.
    let mut groups = HashMap::<String, BTreeMap<&str, &Block>>::new();
    for (key, members) in &found.by_key {
        for block in members.nodes.iter().map(|index| &document.blocks[*index]) {
            let is_built_in = rules.at_synth(block.type_name).all(|rule| !rule.from_user);
            let parent = match block.type_name {
                "aws_lambda_function_event_invoke_config" if is_built_in => {
                    lambda_function(document, &mut keys, key)
                }
                "github_repository_file" if is_built_in => key.to_lowercase(),
                _ => without_prefix(document, key),
            };
            // A file with no branch is on the default one, which can be any of the others.
            let any_branch = parent
                .rsplit_once(" | ")
                .filter(|_| is_built_in && block.type_name == "github_repository_file");
            let any_branch = any_branch.map(|(repository, _)| format!("{repository} | "));
            for parent in any_branch.into_iter().chain([parent]) {
                groups.entry(parent).or_default().entry(key).or_insert(block);
            }
        }
    }
    let is_real = |parent: &String, keys: &BTreeMap<&str, _>| {
        !parent.ends_with(" | ") || keys.keys().any(|key| key.ends_with(" | "))
    };
    let mut warnings = Vec::new();
    for (_, keys) in groups.iter().filter(|(parent, keys)| is_real(parent, keys)) {
        let mut keys = keys.iter();
        let Some((first_key, first)) = keys.next() else { continue };
        for (key, block) in keys {
            let message = format!(
                "its key {key:?} may name the same parent as {first_key:?} of {}, but they are not ordered \
                 with each other; write both in one way, or {LOCK_AT_APPLY}",
                first.place()
            );
            warnings.push(Diagnostic::new(block.place(), message));
        }
    }
    warnings
}

/// `resource.TYPE.NAME.id` names what `TYPE.NAME.id` does.
fn without_prefix(document: &Document, key: &str) -> String {
    let address = |rest: &str| Vec::from_iter(rest.split(['.', '[', '}']).take(2)).join(".");
    match key
        .strip_prefix("${resource.")
        .filter(|rest| rest.find('}') == Some(rest.len() - 1) && !rest.contains('['))
    {
        Some(rest) if document.find(&address(rest)).is_some() => format!("${{{}}}", address(rest)),
        _ => key.into(),
    }
}

/// The function behind an alias, a function resource, or an ARN.
fn lambda_function<'a>(document: &'a Document<'a>, keys: &mut Keys<'a>, key: &str) -> String {
    let mut text = key.trim_start_matches("Lambda function ").to_owned();
    for _alias_and_function in 0..2 {
        let block =
            text.strip_prefix("${").and_then(|rest| document.find_own(rest.strip_suffix('}')?));
        let block = block
            .filter(|block| ["aws_lambda_alias", "aws_lambda_function"].contains(&block.type_name));
        text = block
            .and_then(|block| keys.at(block, "function_name").pop())
            .map_or(text.clone(), |name| name.text);
    }
    let name = text.rsplit(":function:").next().unwrap_or_default();
    format!(
        "Lambda function {}",
        if name.contains("${") { name } else { name.split(':').next().unwrap_or_default() }
    )
}
