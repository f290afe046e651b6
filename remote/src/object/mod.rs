//! A store on object storage. The whole list is one object, which is replaced only if nobody else has
//! replaced it meanwhile. Waiters poll it.

// Each group imports only from the groups above it.
mod crowd;
mod document;
mod http;
mod settings;

mod credentials;

mod azure;
mod google;
mod s3;

mod bucket;

mod engine;

pub use engine::Object;
