//! Orders one Terraform stack: each key's chain, behind a gate.
//!
//! The gate is a `terraform_data` whose input is a hash of the chain. When a member is removed the gate
//! changes, and Terraform destroys what used to depend on it before it changes it, so the removal
//! cannot overlap with a member that is being added.
//!
//! Gate names, gate inputs and chain order end up in users' state. They are a stored format:
//!
//! - The order is one topological order of the whole stack. What creates before it destroys comes
//!   first. Otherwise members are in address order, where references allow.
//! - With a limit of n, the first n members depend on the gate.
//! - A gate's name is `keylatch_` and the first 16 hex digits of the SHA-256 of the key, as
//!   `keylatch order` prints it.
//! - Its `input` is the SHA-256 of the limit and the members' addresses, joined by newlines.
//!
//! So when a key or an order changes, the next plan changes gates and nothing else.

use std::collections::{BTreeMap, HashSet};

use sha2::{Digest, Sha256};

use super::deferred_reads;
use super::document::{Document, GATE_PREFIX, Kind};
use super::expression::without_braces;
use super::folder::Folder;
use super::members::{self, ACCEPT, Found, LOCK_AT_APPLY};
use super::references::{creates_first, graph};
use crate::chains::{self, Chain, Edges, Ordering};
use crate::diagnostic::Diagnostic;
use crate::graph::Graph;
use crate::json::string;
use crate::rules::Rules;

/// What the pass needs to know besides the stack and the rules.
#[derive(Default)]
pub struct Options {
    pub folder: Folder,
    /// The user has read the plan, and accepts that data sources are put off until the apply.
    pub allow_deferred_reads: bool,
}

/// Warnings for stacks that have the same rules, if some or all of those do nothing in any of them.
pub fn unused_rules(documents: &[&Document], rules: &Rules) -> Vec<Diagnostic> {
    let mut warnings = members::unused(documents.iter().copied(), rules);
    let blocks = || documents.iter().flat_map(|document| &document.blocks);
    let is_quiet = |document: &&Document| {
        let found = members::find(document, rules);
        found.by_key.is_empty()
            && found.between_stacks.is_empty()
            && found.warnings.is_empty()
            && found.errors.is_empty()
    };
    if warnings.is_empty() && rules.unordered().next().is_none() && documents.iter().all(is_quiet) {
        let advice = if blocks().any(|block| block.kind == Kind::Module) {
            members::advice_for_no_match(true)
        } else {
            "add a rule for the resources that share a parent".into()
        };
        warnings.push(Diagnostic::new(
            "",
            format!("no rule applies to any resource, so nothing is ordered; {advice}"),
        ));
    }
    warnings
}

/// Orders a stack, or says everything that stands in the way.
pub fn order(
    document: &Document,
    rules: &Rules,
    options: &Options,
) -> Result<Ordering, Vec<Diagnostic>> {
    let Found {
        by_key,
        mut warnings,
        mut errors,
        ..
    } = members::find(document, rules);
    warnings.extend_from_slice(&options.folder.warnings);

    let whole = graph(document, &mut warnings)?;
    let creates_first = creates_first(document, &whole);
    let orders = chains::sort(&whole, &by_key, |index| creates_first[index].is_some());

    let mut chains = Vec::new();
    for ((key, members), order) in by_key.iter().zip(&orders) {
        errors.extend(obstacles(document, &whole, &creates_first, order));
        let chain = members.chain(key, order, |index| document.blocks[index].address.clone());
        let gate = format!("{GATE_PREFIX}{}", &digest(key)[..16]);
        if let Some(other) = document.find(&gate) {
            let message = format!(
                "another file has a chain for the key {key:?} too; put its resources in one file, or {LOCK_AT_APPLY}"
            );
            errors.push(Diagnostic::new(document.blocks[other].place(), message));
        }
        chains.push(Chain {
            gate,
            input: digest(&format!("{}\n{}", chain.limit, chain.members.join("\n"))),
            ..chain
        });
    }
    if !options.allow_deferred_reads {
        let reads = deferred_reads::find(document, &whole, &options.folder, orders.concat());
        for (read, member) in reads {
            let message = format!(
                "ordering it would put off the read of {read} until the apply, which can plan the replacement of \
                 resources that use it; {LOCK_AT_APPLY}, or read the plan and allow deferred reads, {ACCEPT}"
            );
            errors.push(Diagnostic::new(document.blocks[member].place(), message));
        }
    }
    for list in [&mut errors, &mut warnings] {
        list.sort();
        list.dedup();
    }
    if errors.is_empty() {
        Ok(Ordering {
            edges: edges(document, &chains),
            chains,
            warnings,
        })
    } else {
        Err(errors)
    }
}

fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

/// The links that the user has not written already.
fn edges(document: &Document, chains: &[Chain]) -> BTreeMap<String, Edges> {
    let mut edges = BTreeMap::<String, Edges>::new();
    for (member, target) in chains.iter().flat_map(Chain::links) {
        let Some(block) = document.find_own(member) else {
            continue;
        };
        let own: Vec<_> = document.own_depends_on(block).filter_map(string).collect();
        if own.iter().any(|entry| without_braces(entry) == target) {
            continue;
        }
        let of_member = edges.entry(member.clone()).or_insert_with(|| Edges {
            path: block.path().map(String::from),
            add: Vec::new(),
            has_own: !own.is_empty(),
        });
        if !of_member.add.contains(target) {
            of_member.add.push(target.clone());
        }
    }
    edges
}

/// What keeps the blocks of one chain from taking turns in this order.
fn obstacles(
    document: &Document,
    graph: &Graph,
    creates_first: &[Option<usize>],
    order: &[usize],
) -> Vec<Diagnostic> {
    let place = |index: usize| document.blocks[index].place();
    let mut errors = Vec::new();
    for pair in order.windows(2) {
        if graph.component[pair[0]] != graph.component[pair[1]] {
            continue;
        }
        let message = format!(
            "it and {} both feed and read one module, so an edge between them could make a cycle; \
             untangle them, {LOCK_AT_APPLY}, {ACCEPT}",
            place(pair[0])
        );
        errors.push(Diagnostic::new(place(pair[1]), message));
    }
    let members: HashSet<_> = order.iter().collect();
    for &index in order {
        if let Some(asker) = creates_first[index]
            && asker != index
            && members.contains(&asker)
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
