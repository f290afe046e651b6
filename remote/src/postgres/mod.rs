//! A store on PostgreSQL 11 or later, reached directly or through a pooler.
//!
//! # The stored format
//!
//! `migrations/` and `functions.sql` make the schema `keylatch`, and `schema.rs` runs them.
//!
//! | Table | Holds |
//! |---|---|
//! | `state` | One row: the version, the revision, the last ticket, and the pause after a crash. Every write locks it |
//! | `sessions` | One for each process: its sequence number, its lease, who ended any of its claims, and the sum of its claims' ids, which shows when a crash has undone a call |
//! | `claims` | Each claim's ticket, session, id and record |
//! | `claim_keys` | The first 8 bytes of each key's SHA-256, to find the claims that matter to a waiter |
//! | `intact` | One unlogged row. A crash or a failover loses it, and that starts a pause |
//!
//! A record is `{"keys", "limit", "label", "site", "pid", "host"}`, with keys, label and site in hex. In CI
//! it also has `job`.
//!
//! A process has one call in flight. The call renews its lease on the server's clock, and removes expired
//! sessions.
//!
//! A ticket is a claim's place in the list, and its fence. It is the greater of the last ticket plus one and
//! the server's time in microseconds. So it stays below 2^53, and still rises after a failover.
//!
//! # Why it is this way
//!
//! - Tickets come from a locked row and not from a sequence, which can show a higher one first.
//! - The procedure commits before it replies, so a client that is cut off keeps no row locked.
//! - Advisory locks will not do: after a reset, or behind a pooler, two clients can both hold one.
//! - A release notifies the channel `keylatch` of its ticket. Any role can do that, so it is only a reason
//!   to read. A hand-over thus takes two calls: the release, and the read that confirms the grant.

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
