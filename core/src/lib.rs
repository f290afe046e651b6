//! A fair keyed lock. Work on the same key takes turns; everything else runs in parallel.
//!
//! ```
//! use std::time::Duration;
//!
//! let locks = keylatch::Locks::new();
//!
//! let guard = locks.lock("sg-1")?;
//! assert!(locks.try_lock("sg-1")?.is_none());
//! drop(guard);
//!
//! locks
//!     .request(["vnet-1", "subnet-2"])
//!     .timeout(Duration::from_secs(30))
//!     .run(|| println!("both are ours"))?;
//! # Ok::<(), keylatch::Error>(())
//! ```
//!
//! Use it when keys come and go, or name things outside the program. To protect a value in memory,
//! put the value in a `Mutex`, where the compiler checks that nobody reaches it unlocked.

#![forbid(unsafe_code)]

/// Runs the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../docs/rust.md")]
struct Manual;

// Each group imports only from the groups above it.
mod callback;
mod fork;
mod id_map;
mod key;
mod platform;

mod batch;
mod scratch;
mod state;
mod wait;

pub mod backend;

mod error;
mod table;

mod registry;
mod timers;

mod api;
#[doc(hidden)]
pub mod raw;

pub use api::{Builder, Guard, LockFuture, Locks, MutexKv, Request};
pub use error::Error;
pub use key::{Key, MAX_KEY_BYTES, MAX_KEYS, key};
pub use state::{ClaimInfo, CycleStep, KeyInfo, Owner};
