//! The calling thread, as deadlock detection knows it.
//!
//! Signal handlers, log handlers and a batch's callbacks run on a thread in the middle of its wait.
//! What they hold they will release, whatever becomes of that wait. So each such *interlude* is an
//! actor of its own, and a wait inside it suspends both it and everything beneath.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use keylatch::raw::Actor;
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::bare::in_pyo3;
use crate::{foreign, report};

thread_local! {
    static CURRENT: Cell<Option<Actor>> = const { Cell::new(None) };
    static BENEATH: RefCell<Vec<Actor>> = const { RefCell::new(Vec::new()) };
}

/// The top bit sets threads apart from tasks, and the next 39 make each unique. The last 24 are a
/// digest of the thread's ident, from which `_owners.py` finds its name.
#[cold]
fn new_actor(digest: u64) -> Actor {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    Actor::new(1 << 63 | COUNT.fetch_add(1, Relaxed) << 24 | digest & 0xff_ffff)
        .unwrap_or(Actor::MAX)
}

#[inline(always)]
pub fn thread(py: Python) -> PyResult<Actor> {
    #[cold]
    fn first_use(py: Python) -> PyResult<Actor> {
        let digest = report::call(py, "thread_digest", ())?.extract()?;
        let actor = CURRENT.get().unwrap_or_else(|| new_actor(digest));
        CURRENT.set(Some(actor));
        Ok(actor)
    }
    CURRENT.get().map_or_else(|| in_pyo3(py, || first_use(py)), Ok)
}

/// The asyncio or trio task that the caller runs in.
pub fn task(py: Python) -> PyResult<Option<Actor>> {
    Ok(Actor::new(report::call(py, "current_task", ())?.extract()?))
}

/// The actors beneath the current interlude, outermost first.
pub fn beneath() -> SmallVec<[Actor; 2]> {
    BENEATH.with_borrow(|beneath| SmallVec::from_slice(beneath))
}

/// Everyone who cannot run while this thread is blocked.
pub fn stack(py: Python) -> PyResult<SmallVec<[Actor; 2]>> {
    let mut stack = beneath();
    stack.push(thread(py)?);
    Ok(stack)
}

pub fn in_interlude<T>(py: Python, body: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    struct End;
    impl Drop for End {
        fn drop(&mut self) {
            CURRENT.set(BENEATH.with_borrow_mut(Vec::pop));
        }
    }
    let outer = thread(py)?;
    BENEATH.with_borrow_mut(|beneath| beneath.push(outer));
    CURRENT.set(Some(new_actor(outer.get())));
    let _end = End;
    body()
}

/// Calls `body` as an interlude.
#[pyfunction]
pub fn interlude<'py>(body: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    in_interlude(body.py(), || foreign::call(body, ()))
}
