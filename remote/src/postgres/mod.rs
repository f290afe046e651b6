//! A store on PostgreSQL 11 or later, reached directly or through a pooler.

// Each group imports only from the groups above it.
mod error;
mod schema;
mod waiters;

mod parameters;
mod tls;

mod settings;

mod connection;

mod engine;

pub use engine::Postgres;
pub use parameters::{describe, is_url};
