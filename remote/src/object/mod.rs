//! A store on object storage. Keys are spread over many objects, each with a queue that is replaced only if
//! nobody else has replaced it meanwhile. Waiters poll. `claim.rs` says how several keys make one request.

// Each group imports only from the groups above it.
mod http;
mod layout;
mod settings;

mod credentials;
mod storage;

mod azure;
mod google;
mod leases;
mod queue;
mod s3;

mod bucket;
mod claim;
mod first_version;

mod claims;
mod survey;

mod questions;
mod session;

mod opening;
mod visit;

mod rounds;

mod driver;

mod engine;

pub use engine::Object;
#[cfg(test)]
pub use {
    layout::{Name, Shard},
    storage::{Content, Objects, Tag},
};
