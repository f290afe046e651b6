//! Ways to hear of a grant: a callback, and on top of it a parked thread and a task's waker.

mod callback;
#[cfg(not(target_family = "wasm"))]
mod linger;
#[cfg(not(target_family = "wasm"))]
mod task;
#[cfg(not(target_family = "wasm"))]
mod thread;

pub use callback::{Callback, Notify};
#[cfg(not(target_family = "wasm"))]
pub(crate) use task::TaskSignal;
#[cfg(not(target_family = "wasm"))]
pub use thread::Parker;
