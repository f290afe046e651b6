//! The Rust API: small public types over the one table.

mod future;
mod guard;
mod locks;
mod mutex_kv;
mod options;
mod request;
mod scope;
mod trace;
mod waiting;

pub use future::LockFuture;
pub use guard::Guard;
pub use locks::{Builder, Locks};
pub use mutex_kv::MutexKv;
pub use request::Request;
