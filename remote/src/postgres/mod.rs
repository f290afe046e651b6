//! The engine on PostgreSQL 11 or later, directly or through a pooler.

mod engine;
mod settings;
mod tls;
mod waiters;

pub use engine::Postgres;
