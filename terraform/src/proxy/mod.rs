//! Real locks inside `terraform apply`: a gRPC proxy in front of each provider, which holds a
//! resource's keys around `ApplyResourceChange`.
//!
//! The wrapper prepares a [`Setup`], starts a sidecar process that [`serve`]s it, names the sidecar's
//! sockets in `TF_REATTACH_PROVIDERS`, and becomes Terraform.

mod config;
mod constraints;
mod providers;
mod reattach;
mod setup;

#[cfg(unix)]
mod sidecar;

pub use config::find_rules;
pub use reattach::{REATTACH, users_entries};
pub use setup::{RAISED_PARALLELISM, Setup};
#[cfg(unix)]
pub use sidecar::{run_provider, serve};
