//! A backend for every process on this machine, on the operating system's file locks.
//!
//! Each request is one numbered file, which its process keeps locked for as long as it holds or
//! waits. Who holds is not written down: it follows from the files that are still locked. So a
//! process that dies has left every queue, at that instant. `docs/formats.md` describes the files.

mod backend;
mod claims;
mod files;
mod location;
pub(super) mod record;
mod requests;
mod watch;

pub use backend::Directory;
pub(super) use claims::snapshot;
pub use location::{find_directory, prepare_directory};
