//! What already depends on what, and one order that respects it all.
//!
//! Every edge that the pass adds points backwards in that one order, so none can close a cycle.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

/// Nodes are numbered in the order of their names.
pub(crate) struct Graph {
    /// For each node, the nodes that it depends on.
    pub needs: Vec<Vec<usize>>,
    /// For each node, its component. A Terraform module is one node here but many to Terraform, so
    /// nodes can need each other through one and still be valid.
    pub component: Vec<usize>,
}

impl Graph {
    /// Fails with a cycle, which has its start at both ends, unless that leads through a node that
    /// stands for several.
    pub fn new(
        needs: Vec<Vec<usize>>,
        is_single: impl Fn(usize) -> bool,
    ) -> Result<Self, Vec<usize>> {
        if let Some(cycle) = cycle(&needs, &components(&needs, is_single)) {
            return Err(cycle);
        }
        let component = components(&needs, |_| true);
        Ok(Self { needs, component })
    }

    /// For each node, the nodes that depend on it.
    pub fn needed_by(&self) -> Vec<Vec<usize>> {
        let mut needed_by = vec![Vec::new(); self.needs.len()];
        for (index, needs) in self.needs.iter().enumerate() {
            for needed in needs {
                needed_by[*needed].push(index);
            }
        }
        needed_by
    }

    /// Each node's position in one order that respects every dependency.
    ///
    /// Of the nodes that are ready, those that `goes_first` picks come first, and then those that are
    /// not members. So the members fall in the order of their names wherever they may.
    pub fn positions(&self, is_member: &[bool], goes_first: impl Fn(usize) -> bool) -> Vec<usize> {
        let count = self.needs.len();
        let mut unmet = vec![0usize; count];
        let mut needed_by = vec![Vec::new(); count];
        let mut has_member = vec![false; count];
        for (index, needs) in self.needs.iter().enumerate() {
            let own = self.component[index];
            has_member[own] |= is_member[index];
            for needed in needs {
                let other = self.component[*needed];
                if other != own {
                    unmet[own] += 1;
                    needed_by[other].push(own);
                }
            }
        }
        let rank = |index: usize| Reverse((!goes_first(index), has_member[index], index));
        let is_ready = |index: &usize| self.component[*index] == *index && unmet[*index] == 0;
        let mut ready: BinaryHeap<_> = (0..count).filter(is_ready).map(rank).collect();
        let mut position = vec![0; count];
        let mut next = 0;
        while let Some(Reverse((_, _, index))) = ready.pop() {
            position[index] = next;
            next += 1;
            for &dependent in &needed_by[index] {
                unmet[dependent] -= 1;
                if unmet[dependent] == 0 {
                    ready.push(rank(dependent));
                }
            }
        }
        self.component
            .iter()
            .map(|component| position[*component])
            .collect()
    }
}

/// For each node, the first of `starts` from which `edges` lead to it. A start leads to itself.
pub(crate) fn spread(
    edges: &[Vec<usize>],
    starts: impl IntoIterator<Item = usize>,
) -> Vec<Option<usize>> {
    let mut origin = vec![None; edges.len()];
    let mut pending = Vec::from_iter(starts);
    for start in &pending {
        origin[*start] = Some(*start);
    }
    while let Some(index) = pending.pop() {
        for &next in &edges[index] {
            if origin[next].is_none() {
                origin[next] = origin[index];
                pending.push(next);
            }
        }
    }
    origin
}

/// For each node, the lowest index among the nodes that it needs and that need it.
fn components(needs: &[Vec<usize>], has_edges: impl Fn(usize) -> bool) -> Vec<usize> {
    let mut graph = DiGraph::<(), ()>::with_capacity(needs.len(), 0);
    for _ in needs {
        graph.add_node(());
    }
    for from in (0..needs.len()).filter(|from| has_edges(*from)) {
        for to in &needs[from] {
            graph.add_edge(NodeIndex::new(from), NodeIndex::new(*to), ());
        }
    }
    let mut component = vec![0; needs.len()];
    for nodes in kosaraju_scc(&graph) {
        let lowest = nodes.iter().min().map_or(0, |node| node.index());
        for node in &nodes {
            component[node.index()] = lowest;
        }
    }
    component
}

/// A shortest cycle in the first component that has one, with its start at both ends.
fn cycle(needs: &[Vec<usize>], component: &[usize]) -> Option<Vec<usize>> {
    let in_cycle = (0..needs.len()).find(|index| component[*index] != *index)?;
    let start = component[in_cycle];
    let mut came_from = HashMap::new();
    let mut queue = VecDeque::from([start]);
    while let Some(index) = queue.pop_front() {
        for &next in &needs[index] {
            if next == start {
                let mut path: Vec<_> =
                    std::iter::successors(Some(index), |at| came_from.get(at).copied()).collect();
                path.reverse();
                path.push(start);
                return Some(path);
            }
            if component[next] == start && !came_from.contains_key(&next) {
                came_from.insert(next, index);
                queue.push_back(next);
            }
        }
    }
    None
}
