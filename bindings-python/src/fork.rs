//! Tells the core of a fork, so that the child starts with nothing held.
//!
//! `os.register_at_fork` cannot: Python code runs between its hook and the fork, and another thread
//! could then block on the core's guard while it has the GIL.

#[cfg(unix)]
#[allow(unsafe_code)]
pub fn register_handlers() {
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
        for descriptor in GUARD.take().into_iter().flat_map(ForkGuard::in_child) {
            // SAFETY: it is open, and its owner never uses or closes it in a forked child.
            unsafe { libc::close(descriptor) };
        }
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        // SAFETY: the handlers stay valid, because Python never unloads an extension module.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}

#[cfg(not(unix))]
pub fn register_handlers() {}
