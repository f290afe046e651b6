//! The state machine behind locks, one for each shard, and joined to a backend if there is one.
//!
//! Every change first locks all the shards that it may touch, in rising order, so changes are
//! atomic and the shard locks cannot deadlock. Most need one. A change takes them all when it may
//! grant a request for several keys, or has to look for a deadlock.
//!
//! None of the host's code runs under a shard lock: callbacks are run and dropped after it is released.
//!
//! When a holder leaves, `Table::leave` removes its claim and promotes the head of the queue in one step.
//! So the key is never free in between. A waiter that has given up passes its ticket to the same function,
//! and the grant moves on. With a backend, the grant first goes to `BackendLink`, which submits a claim.

mod acquire;
mod errand;
mod inspect;
mod release;
mod shards;

pub use acquire::{AcquireError, Acquisition};
pub use errand::Errand;
pub use inspect::Progress;
pub use shards::{Settings, Table};
