//! The state machine: who holds each key, and who is next.
//!
//! Nothing here reads a clock, blocks or wakes anyone. Time comes in as an argument, and a change
//! hands back the waiters to wake.
//!
//! A request leaves one claim on each of its keys. Start with `key_state.rs`, which keeps one key's
//! queue fair, and `holders.rs`, which has the admission rule. `locked_shards.rs` applies both to a
//! request for several keys, and `lending.rs` to requests that are made inside a hold.

mod claim;
mod claim_list;
mod cycle;
mod deadlock;
mod holders;
mod info;
mod key_state;
mod lending;
mod locked_shards;
mod queue;
mod report;
mod request;
mod revoke;
mod shard;
mod ticket;
mod wait_index;
mod wakeups;

pub use claim::{Actor, Limit, Owner};
pub use info::{ClaimInfo, CycleStep, KeyInfo};
pub(crate) use locked_shards::LockedShards;
pub(crate) use request::HashedKey;
pub use request::{HoldOptions, WaitOptions};
pub use revoke::Revoked;
pub(crate) use shard::Shard;
pub(crate) use ticket::shard_of;
pub use ticket::{ClaimId, Ticket};
pub use wakeups::Wakeups;
