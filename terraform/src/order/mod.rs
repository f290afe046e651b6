//! Compiles "at most `limit` at once for each key" into a stack's dependency graph.
//!
//! The pass is pure: Terraform JSON and rules go in; gates, edges and diagnostics come out.

// Reading.
mod document;
mod expression;
mod rules;
// Deciding.
mod chains;
mod graph;
mod keys;
mod members;
mod stacks;
// Writing.
mod adapter;
mod rewrite;

pub use adapter::answer;
pub use chains::{Chain, Edges, Ordering};
pub use document::{Document, Json, MAX_BYTES};
pub use rewrite::rewrite;
pub use rules::Rules;

use serde::Serialize;

/// Something that the user should know, and where it applies.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Diagnostic {
    /// A construct path, an address or a line. Empty if it is about the whole stack.
    pub place: String,
    pub message: String,
}

impl Diagnostic {
    fn new(place: impl Into<String>, message: impl Into<String>) -> Self {
        Self { place: place.into(), message: message.into() }
    }
}

impl std::fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if !self.place.is_empty() {
            write!(f, "{}: ", self.place)?;
        }
        f.write_str(&self.message)
    }
}

/// Orders a stack that stands alone, or says everything that stands in the way.
pub fn order(document: &Document, rules: &Rules) -> Result<Ordering, Vec<Diagnostic>> {
    let mut ordering = order_one(document, rules)?;
    ordering.warnings.extend(members::unused([document].into_iter(), rules));
    Ok(ordering)
}

/// Leaves out the warnings about rules that another stack may have a use for.
fn order_one(document: &Document, rules: &Rules) -> Result<Ordering, Vec<Diagnostic>> {
    let mut found = members::find(document, rules);
    let graph = graph::Graph::new(document, &mut found.warnings).map_err(|cycle| vec![cycle])?;
    chains::link(document, &graph, found)
}
