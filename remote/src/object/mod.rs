//! The engine on object storage: the whole list is one object, changed with `If-Match`, and polled.

mod azure;
mod document;
mod engine;
mod s3;

pub use engine::Object;
