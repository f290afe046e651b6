//! Orders one template, by adding to `DependsOn`.
//!
//! It needs no gates: CloudFormation deletes what an update has removed only after all else is done.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::members::{ACCEPT, Found};
use super::needs::{hidden_references, implies, needs};
use super::template::{Resource, Template};
use crate::chains::{self, Ordering};
use crate::diagnostic::Diagnostic;
use crate::edits::Edits;
use crate::graph::Graph;
use crate::json::{all, properties};
use crate::rules::{Rules, replace_references};

/// Warnings for the user's rules and exceptions that apply to nothing in the template.
pub fn unused_rules(template: &Template, rules: &Rules) -> Vec<Diagnostic> {
    let types = template
        .all_resources()
        .map(|each| each.type_name)
        .collect();
    let names = template.all_resources().map(|each| each.id).collect();
    rules.unused(&types, &names, "check the type")
}

/// Orders a template, or says everything that stands in the way.
pub fn order(template: &Template, rules: &Rules) -> Result<Ordering, Vec<Diagnostic>> {
    let resources = &template.resources;
    let Found {
        by_key,
        warnings,
        errors,
    } = Found::in_template(template, rules);
    if !errors.is_empty() {
        return Err(errors);
    }
    let graph = graph(template)?;
    let is_unconditional = |node: usize| {
        resources
            .get(node)
            .is_none_or(|resource| resource.condition.is_none())
    };
    let orders = chains::sort(&graph, &by_key, is_unconditional);

    let mut ordering = Ordering {
        warnings,
        ..Ordering::default()
    };
    for ((key, members), order) in by_key.iter().zip(orders) {
        for (member, target) in links(resources, &order, members.limit) {
            if graph.component[member] == graph.component[target] {
                let warning = entangled(&resources[member], &resources[target]);
                ordering.warnings.push(warning);
            } else {
                add_edge(&mut ordering, &resources[member], resources[target].id);
            }
        }
        if let Some(warning) = two_conditions(resources, &order, key) {
            ordering.warnings.push(warning);
        }
        let chain = members.chain(key, &order, |index| resources[index].id.into());
        ordering.chains.push(chain);
    }
    match hidden_references(template) {
        Some(refusal) if !ordering.edges.is_empty() => Err(refusal.into()),
        _ => Ok(ordering),
    }
}

fn graph(template: &Template) -> Result<Graph, Diagnostic> {
    let resources = &template.resources;
    // What a transform turns into several resources can seem to be in a cycle, and not be.
    let is_single = |node: usize| {
        resources
            .get(node)
            .is_some_and(|resource| !resource.is_sam())
    };
    Graph::new(needs(template), is_single).map_err(|cycle| {
        let names = cycle.iter().map(|index| resources[*index].id);
        Diagnostic::cycle(resources[cycle[0]].place(), names)
    })
}

/// Each member of a chain, and the one that it must wait for. A resource may depend only on those that
/// exist whenever it does: those with no condition, and those with its own.
fn links(resources: &[Resource], order: &[usize], limit: usize) -> Vec<(usize, usize)> {
    let condition = |index: usize| resources[index].condition;
    let conditions: BTreeSet<_> = order.iter().map(|index| condition(*index)).collect();
    let mut links = Vec::new();
    for own in conditions {
        let mut present = order.to_vec();
        present.retain(|index| [None, own].contains(&condition(*index)));
        for (member, target) in chains::links(&present, limit) {
            if condition(member) == own {
                links.push((member, target));
            }
        }
    }
    links
}

fn entangled(member: &Resource, target: &Resource) -> Diagnostic {
    let message = format!(
        "it and {} both feed and read one Fn::ForEach or SAM resource, so they are not ordered",
        target.place()
    );
    Diagnostic::new(member.place(), message)
}

/// A warning, if two neighbours in a chain have different conditions.
fn two_conditions(resources: &[Resource], order: &[usize], key: &str) -> Option<Diagnostic> {
    for pair in order.windows(2) {
        let earlier = &resources[pair[0]];
        let later = &resources[pair[1]];
        if earlier.condition.is_some() && earlier.condition != later.condition {
            let message = format!(
                "it shares the key {key:?} with {}, but cannot depend on a resource that another condition may \
                 leave out; give both one condition, {ACCEPT}",
                earlier.place()
            );
            return Some(Diagnostic::new(later.place(), message));
        }
    }
    None
}

fn add_edge(ordering: &mut Ordering, member: &Resource, target: &str) {
    if member.depends_on().any(|own| own == target) || implies(member, target) {
        return;
    }
    let edges = ordering.edges.entry(member.id.into()).or_default();
    if !edges.add.iter().any(|added| added == target) {
        edges.add.push(target.into());
    }
}

/// The text of `template` with `ordering` applied.
pub fn rewrite(template: &Template, ordering: &Ordering) -> String {
    let mut edits = Edits::new(template.json.text);
    for resource in &template.resources {
        if let Some(edges) = ordering.edges.get(resource.id) {
            edits.extend_list(resource.body, "DependsOn", &Vec::from_iter(&edges.add));
        }
    }
    edits.apply(&template.json.root)
}

/// Each chain's key as it reads in any stack, and what each of this stack's exports stands for.
///
/// `known` says what names from other stacks stand for: their exports, and the parameters that a
/// parent gives to this stack.
pub fn portable_keys(
    template: &Template,
    ordering: &Ordering,
    stack: &str,
    known: &HashMap<String, String>,
) -> (Vec<String>, BTreeMap<String, String>) {
    let mut exports = BTreeMap::new();
    for output in all(&template.json.root, "Outputs").flat_map(properties) {
        let Some(value) = all(&output.value, "Value").next() else {
            continue;
        };
        let value = qualify(&template.text(value), stack, known);
        for name in all(&output.value, "Export").flat_map(|export| all(export, "Name")) {
            exports.insert(format!("import {}", template.text(name)), value.clone());
        }
    }
    let chains = ordering.chains.iter();
    let keys = chains.map(|chain| qualify(&chain.key, stack, known));
    (keys.collect(), exports)
}

/// Rewrites a key's references so that they mean the same in every stack.
fn qualify(key: &str, stack: &str, known: &HashMap<String, String>) -> String {
    replace_references(key, |name| {
        let is_global = name.starts_with("import ")
            || name.starts_with("AWS::")
            || name.contains("Fn::GetStackOutput");
        match known.get(name) {
            Some(origin) => origin.clone(),
            None if is_global => format!("${{{name}}}"),
            None => format!("${{{name} in {stack}}}"),
        }
    })
}
