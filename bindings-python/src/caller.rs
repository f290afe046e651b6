//! Who makes a request, as deadlock detection and re-entry know them.
//!
//! Signal handlers, log handlers and a batch's callbacks run on a thread in the middle of its wait.
//! What they hold they will release, whatever becomes of that wait. So each such *callback scope* is an
//! actor of its own, and a wait inside it suspends both it and every scope around it.
//!
//! A web framework may run half of a generator on a pool's thread, and then use that thread for another
//! request. So on any thread but the main one, a block in a generator belongs to its `contextvars`
//! context, which the framework makes anew for each request.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use keylatch::Owner;
use keylatch::raw::Actor;
use pyo3::intern;
use pyo3::prelude::*;

use crate::python_calls::{call, hook, is_imported};

thread_local! {
    static CURRENT: Cell<Option<Actor>> = const { Cell::new(None) };
    static IS_MAIN: Cell<bool> = const { Cell::new(false) };
    static OUTER_SCOPES: RefCell<Vec<Actor>> = const { RefCell::new(Vec::new()) };
}

/// The thread, task or greenlet that makes a request.
pub struct Caller {
    /// Whoever has to run for the guard to be handed out.
    pub owner: Owner,
    /// Whether they go on owning the hold after that.
    pub scoped: bool,
    /// The owners whose holds a reentrant request may share.
    pub reenters: Vec<Actor>,
}

impl Caller {
    /// Code that does not await. Under gevent that is the greenlet.
    pub fn blocking(py: Python, scoped: bool, reentrant: bool) -> PyResult<Self> {
        let (greenlet, shares_thread) = if is_imported(intern!(py, "gevent")) {
            hook(py, "current_greenlet", ())?.extract()?
        } else {
            (None, false)
        };
        let mut reenters = Vec::new();
        if reentrant {
            // Plain code that a task calls is still that task.
            reenters.extend(task(py)?.into_iter().chain(greenlet));
            if !shares_thread {
                reenters.extend(thread_and_scopes(py)?);
            }
        }
        Ok(Self {
            owner: Owner::new(Some(thread(py)?), greenlet),
            scoped,
            reenters,
        })
    }

    pub fn task(py: Python, task: Actor, scoped: bool, reentrant: bool) -> PyResult<Self> {
        let reenters = Vec::from_iter(reentrant.then_some(task));
        Ok(Self {
            owner: Owner::new(Some(thread(py)?), Some(task)),
            scoped,
            reenters,
        })
    }

    /// The owner of the hold once the guard is out.
    pub fn final_owner(&self) -> Owner {
        if self.scoped {
            self.owner
        } else {
            Owner::NOBODY
        }
    }
}

/// The top bit sets threads apart from tasks, and the next 39 make each unique. The last 24 are a
/// digest of the thread's ident, from which `_owners.py` finds its name.
fn new_actor(digest: u64) -> Actor {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    const THREAD_BIT: u64 = 1 << 63;
    let serial = COUNT.fetch_add(1, Relaxed) << 24;
    let digest = digest & 0xff_ffff;
    Actor::new(THREAD_BIT | serial | digest).unwrap_or(Actor::MAX)
}

pub fn thread(py: Python) -> PyResult<Actor> {
    #[cold]
    fn first_use(py: Python) -> PyResult<Actor> {
        let digest = hook(py, "thread_digest", ())?.extract()?;
        IS_MAIN.set(hook(py, "on_main_thread", ())?.is_truthy()?);
        let actor = CURRENT.get().unwrap_or_else(|| new_actor(digest));
        CURRENT.set(Some(actor));
        Ok(actor)
    }
    CURRENT.get().map_or_else(|| first_use(py), Ok)
}

/// The asyncio or trio task that the caller runs in.
pub fn task(py: Python) -> PyResult<Option<Actor>> {
    hook(py, "current_task", ())?.extract()
}

/// Who owns the hold of a `with` block that `thread` enters now.
pub fn owner_of_block(py: Python, thread: Actor) -> PyResult<Actor> {
    let is_in_scope = || OUTER_SCOPES.with_borrow(|scopes| !scopes.is_empty());
    if IS_MAIN.get() || is_in_scope() || !hook(py, "is_in_generator", ())?.is_truthy()? {
        return Ok(thread);
    }
    hook(py, "context_actor", (thread, new_actor(thread.get())))?.extract()
}

/// The actors around the current callback scope, outermost first, and that of the context.
pub fn outer_scopes(py: Python) -> PyResult<Vec<Actor>> {
    let current = thread(py)?;
    let mut scopes = OUTER_SCOPES.with_borrow(Vec::clone);
    if !IS_MAIN.get() {
        let thread = scopes.first().copied().unwrap_or(current);
        let of_context = hook(py, "context_actor", (thread, None::<Actor>))?;
        scopes.extend(of_context.extract::<Option<Actor>>()?);
    }
    Ok(scopes)
}

/// Everyone who cannot run while this thread is blocked.
pub fn thread_and_scopes(py: Python) -> PyResult<Vec<Actor>> {
    let mut actors = outer_scopes(py)?;
    actors.push(thread(py)?);
    Ok(actors)
}

pub fn in_callback_scope<T>(py: Python, body: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    struct End;
    impl Drop for End {
        fn drop(&mut self) {
            CURRENT.set(OUTER_SCOPES.with_borrow_mut(Vec::pop));
        }
    }
    let outer = thread(py)?;
    OUTER_SCOPES.with_borrow_mut(|scopes| scopes.push(outer));
    CURRENT.set(Some(new_actor(outer.get())));
    let _end = End;
    body()
}

/// Calls `body` in a callback scope.
#[pyfunction]
pub fn callback_scope<'py>(body: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    in_callback_scope(body.py(), || call(body, ()))
}
