//! What a user tells keylatch: the `keylatch.json` files, the rules in them, and the variables.
//!
//! The Python and Node bindings load this crate, so it has no async runtime and no network. Its Rust
//! interface is exempt from semantic versioning.

#![forbid(unsafe_code)]

// Each group imports only from the groups above it.
mod processes;

mod cdktf;
mod pattern;
mod terragrunt;
pub mod text;
pub mod variables;

mod backend;

mod error;

pub mod rules;

mod file;

mod carried;
mod search;

mod config;

mod script_keys;

pub use backend::{BackendError, Stack, State};
pub use carried::{CarriedError, carried_by, carried_in};
pub use config::{Config, Place, resolve_url, resolve_url_in};
pub use error::{Error, FileError, RuleError};
pub use file::{File, Signs};
pub use pattern::{Pattern, fold_azure_id};
pub use rules::Rules;
pub use script_keys::{KeysError, keys_here, rules_in_each};
pub use search::{Skipped, link_to_project};
