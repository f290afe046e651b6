//! A configuration's dependency graph.

use std::collections::BTreeSet;

use jsonc_parser::ast::Value;

use super::document::{Block, Document, Kind};
use super::expression::{References, without_braces};
use crate::diagnostic::Diagnostic;
use crate::graph::{Graph, spread};
use crate::json::{all, each, properties, string};

/// What each block depends on. It fails if the configuration has a cycle already.
pub(super) fn graph(
    document: &Document,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Graph, Diagnostic> {
    let blocks = &document.blocks;
    let mut references: Vec<_> = blocks
        .iter()
        .map(|block| references(document, block))
        .collect();
    for import in &document.imports {
        add_import(document, import, &mut references);
    }
    let mut needs = Vec::new();
    for (index, found) in references.into_iter().enumerate() {
        if found.guessed {
            let message = "an expression could not be parsed, so its references are a guess; run terraform validate";
            warnings.push(Diagnostic::new(blocks[index].place(), message));
        }
        let mut needed: BTreeSet<usize> = resolve(document, &found).collect();
        needed.remove(&index);
        needs.push(Vec::from_iter(needed));
    }
    // A variable and its validation are two nodes to Terraform.
    let is_single = |index: usize| !matches!(blocks[index].kind, Kind::Module | Kind::Variable);
    Graph::new(needs, is_single).map_err(|cycle| {
        let names = cycle.iter().map(|index| blocks[*index].address.as_str());
        Diagnostic::cycle(blocks[cycle[0]].place(), names)
    })
}

/// The block that is imported depends on all that its `import` refers to.
fn add_import<'a>(document: &Document, import: &'a Value<'a>, references: &mut [References]) {
    let mut target = References::default();
    for to in all(import, "to").filter_map(string) {
        target.in_bare(to);
    }
    let address = target.addresses.first();
    let Some(index) = address.and_then(|address| document.find(address)) else {
        return;
    };
    for name in ["id", "identity", "for_each"] {
        for value in all(import, name) {
            scan(value, &mut references[index]);
        }
    }
}

/// The blocks that `found` names.
pub(super) fn resolve(document: &Document, found: &References) -> impl Iterator<Item = usize> {
    let named = found
        .addresses
        .iter()
        .filter_map(|address| document.find(address));
    named.filter(|index| document.blocks[*index].kind != Kind::Output)
}

/// For each block that is replaced by creating first, the block that asked for that: itself, or one
/// that depends on it, since Terraform spreads the setting.
pub(super) fn creates_first(document: &Document, graph: &Graph) -> Vec<Option<usize>> {
    let asks = |index: &usize| asks_to_create_first(&document.blocks[*index]);
    spread(&graph.needs, (0..document.blocks.len()).filter(asks))
}

/// All that one block refers to.
fn references<'a>(document: &Document<'a>, block: &Block<'a>) -> References {
    let mut found = References::default();
    if block.kind == Kind::Local {
        for body in block.bodies() {
            scan(body, &mut found);
        }
        return found;
    }
    for body in block.bodies() {
        scan_body(block.kind, body, &mut found);
    }
    let mut depends_on: Vec<&Value> = document.own_depends_on(block).collect();
    for body in &block.overrides {
        depends_on.extend(all(body, "depends_on").flat_map(each));
    }
    for entry in depends_on.into_iter().filter_map(string) {
        found.in_bare(entry);
    }
    found.addresses.extend(providers(document, block));
    found
}

/// Scans a block's arguments, except for `depends_on`.
fn scan_body<'a>(kind: Kind, body: &'a Value<'a>, found: &mut References) {
    for property in properties(body) {
        match property.name.as_str() {
            "//" | "depends_on" => {}
            name if kind == Kind::Variable && name != "validation" => {}
            "lifecycle" => scan_lifecycle(&property.value, found),
            _ => scan(&property.value, found),
        }
    }
}

fn scan_lifecycle<'a>(lifecycle: &'a Value<'a>, found: &mut References) {
    for setting in properties(lifecycle) {
        // This is known to be a block, where `"//"` is a comment.
        if setting.name.as_str() != "//" {
            scan(&setting.value, found);
        }
    }
    let triggers = all(lifecycle, "replace_triggered_by").flat_map(each);
    for entry in triggers.filter_map(string) {
        found.in_bare(entry);
    }
}

/// The addresses of a block's providers. A provider's settings may refer to resources, and then all that
/// it manages depends on them.
pub(super) fn providers<'a>(document: &Document<'a>, block: &Block<'a>) -> Vec<String> {
    match block.kind {
        Kind::Resource | Kind::Read => {
            let implied = block.type_name.split('_').next().unwrap_or_default();
            let named = block.get("provider").and_then(string);
            vec![provider_address(named.unwrap_or(implied))]
        }
        Kind::Module => {
            let mut addresses = default_providers(document);
            for passed in all(block.body, "providers").flat_map(properties) {
                addresses.extend(string(&passed.value).map(provider_address));
            }
            addresses
        }
        _ => Vec::new(),
    }
}

fn provider_address(name: &str) -> String {
    format!("provider.{}", without_braces(name))
}

/// The addresses of the providers with no alias, which a module inherits.
fn default_providers(document: &Document) -> Vec<String> {
    let blocks = &document.blocks;
    let start = blocks.partition_point(|block| block.address.as_str() < "provider.");
    let mut addresses = Vec::new();
    for block in &blocks[start..] {
        if block.kind != Kind::Provider {
            break;
        }
        if block.get("alias").is_none() {
            addresses.push(block.address.clone());
        }
    }
    addresses
}

/// Without a schema a nested block looks like an object, where `"//"` is a key like any other. An
/// edge too many is the safe guess.
pub(super) fn scan(value: &Value, found: &mut References) {
    match value {
        Value::StringLit(text) => found.in_template(&text.value),
        Value::Array(list) => {
            for element in &list.elements {
                scan(element, found);
            }
        }
        Value::Object(object) => {
            for property in &object.properties {
                found.in_template(property.name.as_str());
                scan(&property.value, found);
            }
        }
        _ => {}
    }
}

fn asks_to_create_first(block: &Block) -> bool {
    let mut settings =
        all(block.body, "lifecycle").flat_map(|lifecycle| all(lifecycle, "create_before_destroy"));
    let is_true = |value: &Value| match value {
        Value::BooleanLit(flag) => flag.value,
        _ => matches!(string(value), Some("true" | "${true}")),
    };
    block.kind == Kind::Resource && settings.any(is_true)
}
