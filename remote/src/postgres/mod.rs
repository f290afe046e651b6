//! The engine on PostgreSQL 11 or later, directly or through a pooler.

mod engine;
mod settings;
mod tls;

pub use engine::Postgres;
