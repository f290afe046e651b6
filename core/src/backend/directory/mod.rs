//! A backend for every process on this machine, on the operating system's file locks.
//!
//! Each request is one numbered file, which its process keeps locked for as long as it holds or
//! waits. Who holds is not written down: it follows from the files that are still locked. So a
//! process that dies has left every queue, at that instant.
//!
//! # The stored format
//!
//! | File | Content |
//! |---|---|
//! | `keylatch.format` | `keylatch locks 1` and a newline. Locked exclusively while a claim is added |
//! | `*.claim` | One request. `record.rs` has its name and its lines |
//! | `keylatch-loan-*/` | A hold that `keylatch run` lends. It lasts only as long as that hold |
//!
//! Other files are ignored, and none is opened through a symbolic link. Files are readable by all,
//! whatever the umask.
//!
//! A claim is live while its file has an exclusive `flock`, or on Windows a shared `LockFileEx`. Claims
//! count in order of number. A file's modification time is when it began to wait, and then to hold. Its
//! process deletes it on release, and later requests delete the files of dead processes.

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
