//! The state machine: who holds each key, and who is next.
//!
//! Nothing here reads a clock, blocks or wakes anyone. Time comes in as an argument, and a change
//! hands back the waiters to wake.
//!
//! A request leaves one [`Claim`] on each of its keys. The claims on a key form its [`Line`]; the
//! lines are spread over [`Shard`]s; a [`Board`] is the set of shards that one change may touch.
//! Start with `line.rs`, which keeps the queue fair, and the admission rule in `holders.rs`.

mod board;
mod claim;
mod cycle;
mod deadlock;
mod holders;
mod ledger;
mod line;
mod plain;
mod queue;
mod report;
mod request;
mod revoke;
mod roll;
mod shard;
mod wakeups;

pub(crate) use board::Board;
pub(crate) use claim::Place;
pub use claim::{Actor, Limit, Nanos, Owner, Ticket};
pub use cycle::CycleStep;
pub(crate) use plain::Busy;
pub use report::{ClaimInfo, KeyInfo};
pub(crate) use request::Hashed;
pub use request::{Ask, Entry, Patience, Refusal};
pub use revoke::Revoked;
pub(crate) use shard::{SHARDS, Shard, shard_of};
pub use wakeups::Wakeups;
