//! What the language bindings are built on. Exempt from semantic versioning.

pub use crate::clock::*;
#[cfg(not(target_family = "wasm"))]
pub use crate::directory::{ForkGuard, before_fork, open_directory, share_with_children};
pub use crate::few::Few;
pub use crate::key::{check_key, check_key_count};
pub use crate::map::Map;
pub use crate::plan::Plan;
pub use crate::state::{
    Actor, Ask, Entry, Limit, Nanos, Patience, Refusal, Revoked, Ticket, Wakeups,
};
pub use crate::table::{Settings, Table};
#[cfg(not(target_family = "wasm"))]
pub use crate::wait::Parker;
pub use crate::wait::{Callback, Notify};
