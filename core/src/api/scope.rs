//! The calling thread as an owner of holds.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[cfg(loom)]
use loom::thread_local;

use crate::state::Actor;

/// This thread as an owner of holds.
struct Thread {
    actor: Actor,
    scopes: Cell<usize>,
}

static THREADS: AtomicU64 = AtomicU64::new(0);

thread_local!(static THREAD: Thread = Thread {
    actor: Actor::MIN.saturating_add(THREADS.fetch_add(1, Relaxed)),
    scopes: Cell::new(0),
});

pub(super) fn this_thread() -> Actor {
    THREAD.with(|thread| thread.actor)
}

/// Outside every scope the thread owns nothing, so its wait cannot be part of a cycle.
pub(super) fn in_scope() -> bool {
    THREAD.with(|thread| thread.scopes.get() > 0)
}

/// Lives as long as a hold that this thread owns.
pub(super) struct Scope(());

impl Scope {
    pub fn enter() -> Self {
        THREAD.with(|thread| thread.scopes.update(|scopes| scopes + 1));
        Self(())
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        THREAD.with(|thread| thread.scopes.update(|scopes| scopes - 1));
    }
}
