//! Callbacks that wake a parked thread, or a task.

mod spin;
mod task;
mod thread;

pub(crate) use task::TaskSignal;
pub use thread::Parker;
