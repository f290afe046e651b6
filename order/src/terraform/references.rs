//! A configuration's dependency graph.

use std::collections::BTreeSet;

use jsonc_parser::ast::Value;

use super::document::{Block, Document, Kind};
use super::expression::References;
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
    let Some(index) = target
        .addresses
        .first()
        .and_then(|address| document.find(address))
    else {
        return;
    };
    for value in ["id", "identity", "for_each"]
        .iter()
        .flat_map(|name| all(import, name))
    {
        scan(value, &mut references[index]);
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
    spread(
        &graph.needs,
        (0..document.blocks.len()).filter(|index| asks_to_create_first(&document.blocks[*index])),
    )
}

fn references<'a>(document: &Document<'a>, block: &Block<'a>) -> References {
    let mut found = References::default();
    let overrides = block.overrides.iter().copied();
    for body in [block.body].into_iter().chain(overrides.clone()) {
        if block.kind == Kind::Local {
            scan(body, &mut found);
            continue;
        }
        for property in properties(body) {
            match property.name.as_str() {
                "//" | "depends_on" => {}
                name if block.kind == Kind::Variable && name != "validation" => {}
                // This is known to be a block, where `"//"` is a comment.
                "lifecycle" => {
                    for setting in
                        properties(&property.value).filter(|setting| setting.name.as_str() != "//")
                    {
                        scan(&setting.value, &mut found);
                    }
                }
                _ => scan(&property.value, &mut found),
            }
        }
        let triggers =
            all(body, "lifecycle").flat_map(|lifecycle| all(lifecycle, "replace_triggered_by"));
        for entry in triggers.flat_map(each).filter_map(string) {
            found.in_bare(entry);
        }
    }
    if block.kind != Kind::Local {
        let overridden = overrides
            .flat_map(|body| all(body, "depends_on"))
            .flat_map(each);
        for entry in document
            .own_depends_on(block)
            .chain(overridden)
            .filter_map(string)
        {
            found.in_bare(entry);
        }
        found.addresses.extend(providers(document, block));
    }
    found
}

/// A provider's settings may refer to resources, and then all that it manages depends on them.
pub(super) fn providers<'a>(document: &Document<'a>, block: &Block<'a>) -> Vec<String> {
    let provider = |name: &str| {
        format!(
            "provider.{}",
            name.trim_start_matches("${").trim_end_matches('}')
        )
    };
    match block.kind {
        Kind::Resource | Kind::Read => {
            let implied = block.type_name.split('_').next();
            Vec::from_iter(
                block
                    .get("provider")
                    .and_then(string)
                    .or(implied)
                    .map(provider),
            )
        }
        Kind::Module => {
            let start = document
                .blocks
                .partition_point(|other| other.address.as_str() < "provider.");
            let declared = document.blocks[start..]
                .iter()
                .take_while(|other| other.kind == Kind::Provider);
            let inherited = declared
                .filter(|other| other.get("alias").is_none())
                .map(|other| other.address.clone());
            let passed = all(block.body, "providers")
                .flat_map(properties)
                .filter_map(|entry| string(&entry.value));
            passed.map(provider).chain(inherited).collect()
        }
        _ => Vec::new(),
    }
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
    let is_true = |value: &Value| {
        value
            .as_boolean_lit()
            .map_or(matches!(string(value), Some("true" | "${true}")), |flag| {
                flag.value
            })
    };
    block.kind == Kind::Resource && settings.any(is_true)
}
