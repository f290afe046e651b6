//! The core as JavaScript sees it: tables, requests and batches are numbers, and keys arrive as
//! bytes in a shared buffer. `../js/engine.ts` describes the same interface from the other side.

#![forbid(unsafe_code)]

mod client;
mod handles;
mod inbox;
mod json;
mod plans;
mod wire;

pub use client::Client;
pub use inbox::Doorbell;
pub use plans::Plans;
pub use wire::Options;
