//! The reader and the writer for Terraform's JSON syntax.

mod deferred_reads;
mod document;
mod expression;
mod folder;
mod gates;
mod hcl;
mod keys;
mod members;
mod references;
mod rewrite;
mod stacks;

pub use document::Document;
pub use folder::Folder;
pub use gates::{Options, order, unused_rules};
pub use rewrite::rewrite;
pub use stacks::overlaps;
