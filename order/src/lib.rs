//! Compiling "at most `limit` at once for each key" into a stack's
//! dependency graph.
//!
//! A reader turns a document into a dependency graph and each key's members. The pass in `graph.rs`
//! and `chains.rs` is the same for every reader.
//!
//! This crate serves the commands and the CDK adapters. Its Rust interface is exempt from semantic
//! versioning.

#![forbid(unsafe_code)]

// Each group imports only from the groups above it.
mod diagnostic;
mod graph;

mod chains;
mod json;

mod edits;
mod rules;

pub mod cloudformation;
pub mod terraform;

mod adapter;

pub use adapter::handle;
pub use chains::{Chain, Edges, Ordering};
pub use diagnostic::Diagnostic;
pub use json::Json;
pub use rules::Rules;
