//! Links each key's members into chains behind a gate.
//!
//! With a limit of n, each member depends on the one n places before it, and the first n on the
//! gate. The gate is a `terraform_data` whose input is a hash of the chain. When a member is removed
//! the gate changes, and Terraform destroys what used to depend on it before it changes it, so the
//! removal cannot overlap with a member that is being added.
//!
//! Gate names, gate inputs and chain order end up in users' state. They are a stored format.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use sha2::{Digest, Sha256};

use super::Diagnostic;
use super::document::{Document, GATE_PREFIX, string};
use super::graph::Graph;
use super::members::{ACCEPT, Found};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Ordering {
    pub chains: Vec<Chain>,
    /// By the address of the block that gets them.
    pub edges: BTreeMap<String, Edges>,
    pub warnings: Vec<Diagnostic>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Chain {
    pub key: String,
    pub limit: usize,
    /// The gate's address.
    pub gate: String,
    pub input: String,
    /// Addresses, in order.
    pub members: Vec<String>,
    /// The rules that put them here.
    pub reasons: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Edges {
    /// The construct's path, in a CDKTF stack.
    pub path: Option<String>,
    /// What to add to its `depends_on`.
    pub add: Vec<String>,
    /// Whether it has entries of its own there.
    pub has_own: bool,
}

impl Chain {
    /// Each member, and what it depends on in this chain.
    pub fn links(&self) -> impl Iterator<Item = (&String, &String)> {
        self.members.iter().zip(std::iter::repeat_n(&self.gate, self.limit).chain(&self.members))
    }
}

fn digest(text: &str) -> String {
    crate::hex(&Sha256::digest(text))
}

pub(super) fn link(
    document: &Document,
    graph: &Graph,
    found: Found,
) -> Result<Ordering, Vec<Diagnostic>> {
    let Found { by_key, mut warnings, mut errors } = found;
    let blocks = &document.blocks;
    let mut is_member = vec![false; blocks.len()];
    by_key.values().flat_map(|members| &members.blocks).for_each(|index| is_member[*index] = true);
    let position = graph.positions(&is_member);

    let mut chains = Vec::new();
    for (key, members) in by_key {
        let Some(limit) = members.limit else { continue };
        let mut order = Vec::from_iter(members.blocks);
        order.sort_by_key(|index| position[*index]);
        errors.extend(obstacles(document, graph, &order));
        let addresses: Vec<_> = order.iter().map(|index| blocks[*index].address.clone()).collect();
        chains.push(Chain {
            gate: format!("{GATE_PREFIX}{}", &digest(&key)[..16]),
            input: digest(&format!("{limit}\n{}", addresses.join("\n"))),
            members: addresses,
            reasons: Vec::from_iter(members.reasons),
            key,
            limit,
        });
    }
    if !errors.is_empty() {
        errors.sort();
        errors.dedup();
        return Err(errors);
    }

    let mut edges = BTreeMap::<String, Edges>::new();
    for (member, target) in chains.iter().flat_map(Chain::links) {
        let Some(block) = document.find(member).map(|index| &blocks[index]) else { continue };
        let own: Vec<_> = document.own_depends_on(block).filter_map(string).collect();
        if !own.iter().any(|entry| entry.trim_start_matches("${").trim_end_matches('}') == target) {
            let new = || Edges {
                path: block.path().map(String::from),
                add: Vec::new(),
                has_own: !own.is_empty(),
            };
            let Edges { add, .. } = edges.entry(member.clone()).or_insert_with(new);
            if !add.contains(target) {
                add.push(target.clone());
            }
        }
    }
    warnings.sort();
    warnings.dedup();
    Ok(Ordering { chains, edges, warnings })
}

fn obstacles(document: &Document, graph: &Graph, order: &[usize]) -> Vec<Diagnostic> {
    let place = |index: usize| document.blocks[index].place();
    let mut errors = Vec::new();
    for pair in order.windows(2).filter(|pair| graph.component[pair[0]] == graph.component[pair[1]])
    {
        let message = format!(
            "it and {} both feed and read one module, so an edge between them could make a cycle; \
             untangle them, {ACCEPT}",
            place(pair[0])
        );
        errors.push(Diagnostic::new(place(pair[1]), message));
    }
    let members: HashSet<_> = order.iter().collect();
    for &index in order {
        if let Some(asker) =
            graph.creates_first[index].filter(|asker| *asker != index && members.contains(asker))
        {
            let message = format!(
                "it has create_before_destroy, so it must go first, but it depends on {0}, which has \
                 the same key; set create_before_destroy on {0} too, {ACCEPT}",
                place(index)
            );
            errors.push(Diagnostic::new(place(asker), message));
        }
    }
    errors
}
