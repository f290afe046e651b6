//! Links each key's members into a chain: with a limit of n, each depends on the one n places before it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::diagnostic::Diagnostic;
use crate::graph::Graph;

/// The result of ordering one stack or template.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Ordering {
    pub chains: Vec<Chain>,
    /// By the address of the block that gets them.
    pub edges: BTreeMap<String, Edges>,
    pub warnings: Vec<Diagnostic>,
}

/// The resources of one key, in the order in which they take turns.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Chain {
    pub key: String,
    pub limit: usize,
    /// The address of the resource that its first members depend on. Empty where there is none.
    pub gate: String,
    pub input: String,
    /// Addresses, in order.
    pub members: Vec<String>,
    /// The rules that put them here.
    pub reasons: Vec<String>,
}

/// The dependencies to add to one resource.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Edges {
    /// The construct's path, in a CDKTF stack.
    pub path: Option<String>,
    /// What it is to depend on as well.
    pub add: Vec<String>,
    /// Whether it has dependencies of its own.
    pub has_own: bool,
}

/// The nodes that share a key.
#[derive(Default)]
pub(crate) struct Members {
    pub nodes: BTreeSet<usize>,
    /// The smallest that any rule gives.
    pub limit: usize,
    reasons: BTreeSet<String>,
}

impl Members {
    pub fn add(&mut self, node: usize, limit: usize, reason: String) {
        self.limit = if self.nodes.is_empty() {
            limit
        } else {
            self.limit.min(limit)
        };
        self.nodes.insert(node);
        self.reasons.insert(reason);
    }

    /// `order` is these nodes, as [`sort`] gave them.
    pub fn chain(&self, key: &str, order: &[usize], name: impl Fn(usize) -> String) -> Chain {
        let members = order.iter().copied().map(name).collect();
        let reasons = self.reasons.iter().cloned().collect();
        Chain {
            key: key.into(),
            limit: self.limit,
            gate: String::new(),
            input: String::new(),
            members,
            reasons,
        }
    }
}

impl Chain {
    /// Each member, and what it depends on in this chain.
    pub fn links(&self) -> impl Iterator<Item = (&String, &String)> {
        let targets = std::iter::repeat_n(&self.gate, self.limit).chain(&self.members);
        self.members.iter().zip(targets)
    }
}

/// Each key's members, in an order that agrees with the graph and with every other key's.
pub(crate) fn sort(
    graph: &Graph,
    by_key: &BTreeMap<String, Members>,
    goes_first: impl Fn(usize) -> bool,
) -> Vec<Vec<usize>> {
    let mut is_member = vec![false; graph.needs.len()];
    for node in by_key.values().flat_map(|members| &members.nodes) {
        is_member[*node] = true;
    }
    let position = graph.positions(&is_member, goes_first);
    let sorted = |members: &Members| {
        let mut order = Vec::from_iter(members.nodes.iter().copied());
        order.sort_by_key(|node| position[*node]);
        order
    };
    by_key.values().map(sorted).collect()
}

/// Each member of a sorted chain, with the one that it depends on.
pub(crate) fn links(order: &[usize], limit: usize) -> impl Iterator<Item = (usize, usize)> {
    order.iter().copied().skip(limit).zip(order.iter().copied())
}
