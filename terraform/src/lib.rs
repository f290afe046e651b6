//! What keylatch runs beside Terraform. This crate serves the commands, and its Rust interface is exempt
//! from semantic versioning.
//!
//! [`start`] decides how Terraform is run. It starts a second process, the sidecar, in which `proxy`
//! stands in front of every provider and does what [`decide`] says.

#![forbid(unsafe_code)]

// Each group imports only from the groups above it.
pub mod decide;
mod invocation;
mod package;
mod reattach;
mod say;
mod settings;

pub mod plan;
mod record_file;
mod report;
mod stack;
pub mod store;

mod constraints;
mod setup;

#[cfg(unix)]
pub mod proxy;
pub mod start;

pub use invocation::Invocation;
pub use say::{count, note};
pub use settings::Settings;
pub use setup::LOST;
