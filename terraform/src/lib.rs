//! What keylatch runs beside Terraform. This crate serves the commands, and its Rust interface is exempt
//! from semantic versioning.

#![forbid(unsafe_code)]

// Each group imports only from the groups above it.
mod invocation;
mod package;
mod settings;

pub mod plan;
pub mod proxy;
pub mod store;

pub use invocation::Invocation;
pub use settings::Settings;
