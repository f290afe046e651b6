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
#![cfg_attr(target_family = "wasm", allow(clippy::modulo_one, reason = "WASM has one shard"))]

/// Runs the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/rust.md")]
struct Manual;

// Who gets a key.
mod state;
// Sharing that state between threads.
mod clock;
mod sync;
mod table;
// Waiting for a grant.
mod wait;
// Reaching beyond the process.
#[cfg(not(target_family = "wasm"))]
mod directory;
#[cfg_attr(target_family = "wasm", allow(dead_code))]
mod reach;

mod error;
mod few;
mod hash;
mod key;
mod map;
mod plan;
#[doc(hidden)]
pub mod raw;

pub use error::Error;
pub use key::{Key, MAX_KEY_BYTES, MAX_KEYS};
pub use state::{ClaimInfo, CycleStep, KeyInfo, Owner};

// The Rust API needs threads and a clock. On WASM the host brings its own, through `raw`.
#[cfg(not(target_family = "wasm"))]
mod api;
#[cfg(not(target_family = "wasm"))]
pub use api::{Builder, Guard, LockFuture, Locks, MutexKv, Request};
