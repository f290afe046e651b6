//! What already depends on what, and one order that respects it all.
//!
//! Every edge that the pass adds points backwards in that one order, so none can close a cycle.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap, VecDeque};

use jsonc_parser::ast::Value;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::Diagnostic;
use super::document::{Block, Document, Kind, all, each, properties, string};
use super::expression::References;

pub(super) struct Graph {
    /// For each block, the blocks that it depends on.
    pub needs: Vec<Vec<usize>>,
    /// For each block, its component. A module is one block here but many to Terraform, so blocks
    /// can need each other through one and still be valid.
    pub component: Vec<usize>,
    /// For each block that is replaced by creating first, the block that asked for that: itself, or
    /// one that depends on it, since Terraform spreads the setting.
    pub creates_first: Vec<Option<usize>>,
}

impl Graph {
    pub fn new(document: &Document, warnings: &mut Vec<Diagnostic>) -> Result<Self, Diagnostic> {
        let blocks = &document.blocks;
        let mut references: Vec<_> =
            blocks.iter().map(|block| references(document, block)).collect();
        for import in &document.imports {
            let mut target = References::default();
            all(import, "to").filter_map(string).for_each(|to| target.in_bare(to));
            if let Some(index) = target.addresses.first().and_then(|address| document.find(address))
            {
                ["id", "identity", "for_each"]
                    .iter()
                    .flat_map(|name| all(import, name))
                    .for_each(|value| scan(value, &mut references[index]));
            }
        }
        let mut needs = Vec::new();
        for (index, References { addresses, guessed }) in references.into_iter().enumerate() {
            if guessed {
                let message = "an expression could not be parsed, so its references are a guess; run terraform validate";
                warnings.push(Diagnostic::new(blocks[index].place(), message));
            }
            let found = addresses.iter().filter_map(|address| document.find(address));
            let found =
                found.filter(|other| *other != index && blocks[*other].kind != Kind::Output);
            needs.push(Vec::from_iter(found.collect::<BTreeSet<_>>()));
        }

        let without_modules = components(&needs, |index| blocks[index].kind != Kind::Module);
        if let Some(cycle) = cycle(&needs, &without_modules) {
            let names: Vec<_> = cycle
                .iter()
                .map(|index| blocks[*index].address.escape_debug().to_string())
                .collect();
            let message = format!(
                "the input already has a cycle, {}; remove one of these references",
                names.join(" -> ")
            );
            return Err(Diagnostic::new(blocks[cycle[0]].place(), message));
        }

        let mut creates_first: Vec<_> =
            (0..).zip(blocks).map(|(i, block)| asks_to_create_first(block).then_some(i)).collect();
        let mut spreading: Vec<usize> = creates_first.iter().flatten().copied().collect();
        while let Some(index) = spreading.pop() {
            for &needed in &needs[index] {
                if creates_first[needed].is_none() {
                    creates_first[needed] = creates_first[index];
                    spreading.push(needed);
                }
            }
        }
        Ok(Self { component: components(&needs, |_| true), needs, creates_first })
    }

    /// Each block's position. What creates first goes first, so that no added edge spreads that;
    /// then everything else as early as it can; so members fall in address order where they may.
    pub fn positions(&self, is_member: &[bool]) -> Vec<usize> {
        let count = self.needs.len();
        let mut unmet = vec![0usize; count];
        let mut needed_by = vec![Vec::new(); count];
        let mut has_member = vec![false; count];
        for (index, needs) in self.needs.iter().enumerate() {
            let own = self.component[index];
            has_member[own] |= is_member[index];
            for other in
                needs.iter().map(|needed| self.component[*needed]).filter(|other| *other != own)
            {
                unmet[own] += 1;
                needed_by[other].push(own);
            }
        }
        let rank =
            |index: usize| Reverse((self.creates_first[index].is_none(), has_member[index], index));
        let mut ready: BinaryHeap<_> =
            (0..count).filter(|i| self.component[*i] == *i && unmet[*i] == 0).map(rank).collect();
        let (mut position, mut next) = (vec![0; count], 0);
        while let Some(Reverse((_, _, index))) = ready.pop() {
            (position[index], next) = (next, next + 1);
            for &dependent in &needed_by[index] {
                unmet[dependent] -= 1;
                ready.extend((unmet[dependent] == 0).then(|| rank(dependent)));
            }
        }
        self.component.iter().map(|component| position[*component]).collect()
    }
}

fn references<'a>(document: &Document<'a>, block: &Block<'a>) -> References {
    let mut found = References::default();
    if block.kind == Kind::Local {
        scan(block.body, &mut found);
        return found;
    }
    for property in
        properties(block.body).filter(|p| !matches!(p.name.as_str(), "//" | "depends_on"))
    {
        scan(&property.value, &mut found);
    }
    let triggers =
        all(block.body, "lifecycle").flat_map(|lifecycle| all(lifecycle, "replace_triggered_by"));
    for entry in document.own_depends_on(block).chain(triggers.flat_map(each)).filter_map(string) {
        found.in_bare(entry);
    }

    // A provider's settings may refer to resources, and then all that it manages depends on them.
    let provider =
        |name: &str| format!("provider.{}", name.trim_start_matches("${").trim_end_matches('}'));
    match (block.kind, block.get("providers")) {
        (Kind::Resource | Kind::Read, _) => {
            let implied = block.type_name.split('_').next();
            found
                .addresses
                .extend(block.get("provider").and_then(string).or(implied).map(provider));
        }
        (Kind::Module, Some(passed)) => {
            found
                .addresses
                .extend(properties(passed).filter_map(|entry| string(&entry.value)).map(provider));
        }
        _ => {}
    }
    if block.kind == Kind::Module {
        let start = document.blocks.partition_point(|other| other.address.as_str() < "provider.");
        let providers =
            document.blocks[start..].iter().take_while(|other| other.kind == Kind::Provider);
        found.addresses.extend(
            providers
                .filter(|other| other.get("alias").is_none())
                .map(|other| other.address.clone()),
        );
    }
    found
}

fn scan(value: &Value, found: &mut References) {
    match value {
        Value::StringLit(text) => found.in_template(&text.value),
        Value::Array(list) => list.elements.iter().for_each(|element| scan(element, found)),
        Value::Object(object) => {
            for property in
                object.properties.iter().filter(|property| property.name.as_str() != "//")
            {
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
            .map_or(matches!(string(value), Some("true" | "${true}")), |flag| flag.value)
    };
    block.kind == Kind::Resource && settings.any(is_true)
}

/// For each block, the lowest index among the blocks that it needs and that need it.
fn components(needs: &[Vec<usize>], has_edges: impl Fn(usize) -> bool) -> Vec<usize> {
    let mut graph = DiGraph::<(), ()>::with_capacity(needs.len(), 0);
    needs.iter().for_each(|_| _ = graph.add_node(()));
    for (from, needs) in needs.iter().enumerate().filter(|(from, _)| has_edges(*from)) {
        needs
            .iter()
            .for_each(|to| _ = graph.add_edge(NodeIndex::new(from), NodeIndex::new(*to), ()));
    }
    let mut component = vec![0; needs.len()];
    for nodes in kosaraju_scc(&graph) {
        let lowest = nodes.iter().map(|node| node.index()).min().unwrap_or_default();
        nodes.iter().for_each(|node| component[node.index()] = lowest);
    }
    component
}

/// A shortest cycle in the first component that has one, with its start at both ends.
fn cycle(needs: &[Vec<usize>], component: &[usize]) -> Option<Vec<usize>> {
    let start =
        (0..needs.len()).find(|index| component[*index] != *index).map(|index| component[index])?;
    let (mut came_from, mut queue) = (HashMap::new(), VecDeque::from([start]));
    while let Some(index) = queue.pop_front() {
        for &next in needs[index].iter().filter(|next| component[**next] == start) {
            if next == start {
                let mut path: Vec<_> =
                    std::iter::successors(Some(index), |at| came_from.get(at).copied()).collect();
                path.reverse();
                path.push(start);
                return Some(path);
            }
            came_from.entry(next).or_insert_with(|| {
                queue.push_back(next);
                index
            });
        }
    }
    None
}
