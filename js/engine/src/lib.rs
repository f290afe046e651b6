//! The core as JavaScript sees it: tables, requests and batches are numbers, and keys arrive as
//! bytes in a shared buffer. `js/engine-interface.ts` describes the same from the other side.

#![forbid(unsafe_code)]

mod batches;
mod client;
mod errands;
mod inbox;
mod json;
mod wire;

pub use batches::Batches;
pub use client::Client;
pub use inbox::Waker;
pub use wire::Options;
