//! A forked child starts with nothing held: the threads that would release its keys are gone, and
//! its parent's claims in a lock directory must neither live on in it nor be ended by it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use keylatch::raw::Table;
use parking_lot::Mutex;
use pyo3::prelude::*;

static TABLES: Mutex<Vec<Weak<Table>>> = Mutex::new(Vec::new());

/// How many times this process, or an ancestor, was the child of a fork.
pub static FORKS: AtomicU64 = AtomicU64::new(0);

#[pyfunction]
pub fn after_fork() {
    FORKS.fetch_add(1, Relaxed);
    TABLES.lock().iter().filter_map(Weak::upgrade).for_each(|table| table.forget_all());
}

pub fn register(table: Arc<Table>) -> Arc<Table> {
    let mut tables = TABLES.lock();
    if tables.len() == tables.capacity() {
        tables.retain(|table| table.strong_count() > 0);
        tables.sort_unstable_by_key(Weak::as_ptr);
        tables.dedup_by(|a, b| a.ptr_eq(b));
        let live = tables.len();
        tables.reserve(live);
    }
    tables.push(Arc::downgrade(&table));
    table
}

/// Guards the lock files during a fork. `os.register_at_fork` cannot: Python code runs between its
/// hook and the fork, and another thread could then block on the guard while it has the GIL.
#[cfg(unix)]
#[allow(unsafe_code)]
pub fn guard_lock_files() {
    use std::cell::Cell;

    use keylatch::raw::{ForkGuard, before_fork};

    thread_local!(static GUARD: Cell<Option<ForkGuard>> = const { Cell::new(None) });
    extern "C" fn before() {
        GUARD.set(Some(before_fork()));
    }
    extern "C" fn in_parent() {
        GUARD.take();
    }
    extern "C" fn in_child() {
        GUARD.take().into_iter().for_each(ForkGuard::in_child);
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        // SAFETY: the handlers stay valid, because Python never unloads an extension module.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}

#[cfg(not(unix))]
pub fn guard_lock_files() {}
