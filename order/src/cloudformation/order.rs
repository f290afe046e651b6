//! Orders one template, by adding to `DependsOn`.
//!
//! It needs no gates: CloudFormation deletes what an update has removed only after all else is done.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::template::{Resource, Template};
use crate::chains::{self, Members, Ordering};
use crate::diagnostic::Diagnostic;
use crate::edits::Edits;
use crate::graph::Graph;
use crate::json::{all, properties};
use crate::rules::{AtSynth, Rules};

const ACCEPT: &str = "or accept it as unordered";

/// Warnings for the user's rules and exceptions that apply to nothing in the template.
pub fn unused_rules(template: &Template, rules: &Rules) -> Vec<Diagnostic> {
    let resources = template.resources.iter().chain(&template.looped);
    let (types, names) = resources.map(|resource| (resource.type_name, resource.id)).unzip();
    rules.unused(&types, &names, "check the type")
}

/// Orders a template, or says everything that stands in the way.
pub fn order(template: &Template, rules: &Rules) -> Result<Ordering, Vec<Diagnostic>> {
    let (resources, mut ordering) = (&template.resources, Ordering::default());
    let by_key = members(template, rules, &mut ordering.warnings)?;
    let graph = Graph::new(template.needs(), |index| index < resources.len()).map_err(|cycle| {
        let names = Vec::from_iter(
            cycle.iter().map(|index| resources[*index].id.escape_debug().to_string()),
        );
        let message = format!(
            "the input already has a cycle, {}; remove one of these references",
            names.join(" -> ")
        );
        Diagnostic::new(resources[cycle[0]].place(), message)
    })?;
    let condition = |index: usize| resources.get(index).and_then(|resource| resource.condition);
    for ((key, members), order) in
        by_key.iter().zip(chains::sort(&graph, &by_key, |index| condition(index).is_none()))
    {
        // A resource may depend only on those that exist whenever it does: those with no condition,
        // and those with its own.
        for own in BTreeSet::from_iter(order.iter().map(|index| condition(*index))) {
            let present = Vec::from_iter(
                order.iter().copied().filter(|index| [None, own].contains(&condition(*index))),
            );
            for (member, target) in chains::links(&present, members.limit)
                .filter(|(member, _)| condition(*member) == own)
            {
                if graph.component[member] == graph.component[target] {
                    let message = format!(
                        "it and {} both feed and read one Fn::ForEach, so they are not ordered",
                        resources[target].place()
                    );
                    ordering.warnings.push(Diagnostic::new(resources[member].place(), message));
                } else {
                    add_edge(&mut ordering, &resources[member], resources[target].id);
                }
            }
        }
        let can_overlap = |pair: &&[usize]| {
            condition(pair[0]).is_some() && condition(pair[0]) != condition(pair[1])
        };
        if let Some(pair) = order.windows(2).find(can_overlap) {
            let message = format!(
                "it shares the key {key:?} with {}, but cannot depend on a resource that another condition may \
                 leave out; give both one condition, {ACCEPT}",
                resources[pair[0]].place()
            );
            ordering.warnings.push(Diagnostic::new(resources[pair[1]].place(), message));
        }
        ordering.chains.push(members.chain(key, &order, |index| resources[index].id.into()));
    }
    Ok(ordering)
}

fn add_edge(ordering: &mut Ordering, member: &Resource, target: &str) {
    if !member.depends_on().any(|own| own == target) {
        let edges = ordering.edges.entry(member.id.into()).or_default();
        if !edges.add.iter().any(|added| added == target) {
            edges.add.push(target.into());
        }
    }
}

fn members(
    template: &Template,
    rules: &Rules,
    warnings: &mut Vec<Diagnostic>,
) -> Result<BTreeMap<String, Members>, Vec<Diagnostic>> {
    let (mut by_key, mut errors) = (BTreeMap::<String, Members>::new(), Vec::new());
    let is_wanted = |resource: &Resource| {
        !rules.is_unordered(resource.id) && !rules.is_unordered(&resource.place())
    };
    for (index, resource) in template
        .resources
        .iter()
        .chain(&template.looped)
        .enumerate()
        .filter(|(_, each)| is_wanted(each))
    {
        let mut warn = |why: String| {
            warnings.push(Diagnostic::new(
                resource.place(),
                format!("{why}, so it is not ordered; list it explicitly, {ACCEPT}"),
            ))
        };
        for rule in rules.at_synth(resource.type_name) {
            if !rule
                .covers(|path| template.keys_at(resource, path))
                .map_err(|why| warn(why.to_string()))
                .unwrap_or(false)
            {
                continue;
            }
            if index >= template.resources.len() {
                warn("it is inside Fn::ForEach".into());
                continue;
            }
            let parents = rule
                .combine(rule.key.iter().map(|path| template.keys_at(resource, path)).collect());
            if parents.is_empty() {
                warn(format!("{:?} is not set", rule.key.join(" and ")));
            }
            for key in parents {
                match rule.finish(key) {
                    Ok(Some(key)) => {
                        by_key.entry(key.text).or_default().add(index, rule.limit, rule.reason())
                    }
                    Ok(None) => warn("its key is no literal, and match needs one".into()),
                    Err(why) => errors.push(Diagnostic::new(resource.place(), why.to_string())),
                }
            }
        }
    }
    for (group, id) in
        rules.groups.iter().flat_map(|group| group.members.iter().map(move |id| (group, id)))
    {
        match template.find(id) {
            Some(index) if !is_wanted(&template.resources[index]) => {}
            Some(index) => by_key.entry(group.key.clone()).or_default().add(
                index,
                group.limit,
                "listed explicitly".into(),
            ),
            None => errors.push(Diagnostic::new(
                id.escape_debug().to_string(),
                "this is not a resource of the stack; leave it out of the list",
            )),
        }
    }
    if errors.is_empty() { Ok(by_key) } else { Err(errors) }
}

/// The text of `template` with `ordering` applied.
pub fn rewrite(template: &Template, ordering: &Ordering) -> String {
    let mut edits = Edits::new(template.json.text);
    for resource in &template.resources {
        let added = ordering.edges.get(resource.id).into_iter().flat_map(|edges| &edges.add);
        edits.extend_list(resource.body, "DependsOn", &Vec::from_iter(added));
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
    let qualify = |key: &str| {
        let mut pieces = key.split("${");
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(start, |text, piece| {
            let (name, rest) = piece.split_once('}').unwrap_or((piece, ""));
            match known.get(name) {
                Some(origin) => format!("{text}{origin}{rest}"),
                None if name.starts_with("import ")
                    || name.starts_with("AWS::")
                    || name.contains("Fn::GetStackOutput") =>
                {
                    format!("{text}${{{name}}}{rest}")
                }
                None => format!("{text}${{{name} in {stack}}}{rest}"),
            }
        })
    };
    let mut exports = BTreeMap::new();
    for output in all(&template.json.root, "Outputs").flat_map(properties) {
        let Some(value) =
            all(&output.value, "Value").next().map(|value| qualify(&template.text(value)))
        else {
            continue;
        };
        for name in all(&output.value, "Export").flat_map(|export| all(export, "Name")) {
            exports.insert(format!("import {}", template.text(name)), value.clone());
        }
    }
    (ordering.chains.iter().map(|chain| qualify(&chain.key)).collect(), exports)
}
