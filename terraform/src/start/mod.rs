//! All that happens before Terraform starts: which program it is, which rules are in force, whether
//! they can be kept, and starting the sidecar.
//!
//! What the user asked for is kept, or the command is refused. What they did not ask for never stops
//! them: Terraform then runs without the proxy, and the first line says so.

// Each group imports only from the groups above it.
mod error;

mod program;
mod sidecar;

mod backend;
mod providers;
mod saved_plan;

mod parallelism;

mod launch;

pub use error::{Obstacle, StartError};
pub use launch::{Launch, prepare};
pub use program::Program;
pub use sidecar::Sidecar;
