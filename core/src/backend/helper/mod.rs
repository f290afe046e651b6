//! A backend that lives in a helper process, behind a pipe.
//!
//! Python and Node reach a store this way, so that networking and TLS stay out of their processes. The
//! helper renews the lease while the app is stopped, and releases everything when the pipe closes.

// Each group imports only from the groups above it.
mod messages;
mod process;

mod connection;
mod server;

mod client;

pub use client::{Helper, HelperSettings};
pub use messages::Ward;
pub use server::serve_helper;
