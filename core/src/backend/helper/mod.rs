//! A backend that lives in a helper process, behind a pipe.
//!
//! Python and Node reach a store this way, so that networking and TLS stay out of their processes. The
//! helper renews the lease while the app is stopped, and releases everything when the pipe closes.

mod client;
mod messages;
mod server;

pub use client::{Helper, HelperSettings};
pub use server::serve_helper;
