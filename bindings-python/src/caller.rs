//! Who makes a request, as deadlock detection and borrowing know them.
//!
//! Signal handlers, log handlers and a batch's callbacks run on a thread in the middle of its wait.
//! What they hold they will release, whatever becomes of that wait. So each such *callback scope* is an
//! actor of its own, and a wait inside it suspends both it and every scope around it.
//!
//! A web framework may run half of a generator on a pool's thread, and then use that thread for another
//! request. So on any thread but the main one, a block in a generator belongs to its `contextvars`
//! context, which the framework makes anew for each request.
//!
//! `_owners.py` numbers tasks and greenlets.

use std::cell::{Cell, RefCell};
use std::sync::OnceLock;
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
}

impl Caller {
    /// Code that does not await. Under gevent that is the greenlet.
    pub fn blocking(py: Python, scoped: bool) -> PyResult<Self> {
        let (greenlet, _) = greenlet(py)?;
        Ok(Self {
            owner: Owner::new(Some(thread(py)?), greenlet),
            scoped,
        })
    }

    /// A task that asks for a guard or, given the owner that it is to have, for a block.
    pub fn task(py: Python, task: Actor, block: Option<Actor>) -> PyResult<Self> {
        Ok(Self {
            owner: Owner::new(Some(thread(py)?), block.or(Some(task))),
            scoped: block.is_some(),
        })
    }

    /// A `map` whose loop or thread has to run to start an item. No caller's block is that item's.
    pub fn map(py: Python) -> PyResult<Self> {
        const NO_TASK: Actor = Actor::MIN;
        Ok(Self {
            owner: Owner::new(Some(thread(py)?), Some(NO_TASK)),
            scoped: true,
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

/// The greenlet that the caller runs in, and whether it is one of many that gevent runs here.
fn greenlet(py: Python) -> PyResult<(Option<Actor>, bool)> {
    if !is_imported(intern!(py, "gevent")) {
        return Ok((None, false));
    }
    hook(py, "current_greenlet", ())?.extract()
}

/// False if the caller runs in no task, which takes no Python code and no exception to see.
fn may_be_in_task(py: Python) -> PyResult<bool> {
    static FIND_LOOP: OnceLock<Py<PyAny>> = OnceLock::new();
    if is_imported(intern!(py, "trio")) {
        return Ok(true);
    }
    if let Some(find_loop) = FIND_LOOP.get() {
        return Ok(!call(find_loop.bind(py), ())?.is_none());
    }
    if !is_imported(intern!(py, "asyncio")) {
        return Ok(false);
    }
    if let Some(find_loop) = hook(py, "loop_finder", ())?.extract()? {
        let _ = FIND_LOOP.set(find_loop);
    }
    Ok(true)
}

/// The owners of the blocks whose holds the caller may borrow: those of its task or greenlet, and
/// those that its thread entered outside any task.
pub fn own_blocks(py: Python) -> PyResult<Vec<Actor>> {
    let (greenlet, shares_thread) = greenlet(py)?;
    let mut owners = Vec::from_iter(greenlet);
    if may_be_in_task(py)? {
        owners.extend(hook(py, "owners_in_task", ())?.extract::<Vec<Actor>>()?);
    }
    if !shares_thread {
        owners.extend(thread_and_scopes(py)?);
    }
    Ok(owners)
}

/// The task, greenlet or thread that is running, by which a block is found again at its end.
pub fn current(py: Python) -> PyResult<Actor> {
    let (greenlet, _) = greenlet(py)?;
    match task(py)?.or(greenlet) {
        Some(actor) => Ok(actor),
        None => thread(py),
    }
}

/// A `with` block that is about to be entered.
pub struct Block {
    /// Who enters it: see [`current`].
    pub by: Actor,
    pub owner: Owner,
}

impl Block {
    pub fn here(py: Python) -> PyResult<Self> {
        let thread = thread(py)?;
        let is_in_scope = || OUTER_SCOPES.with_borrow(|scopes| !scopes.is_empty());
        if may_be_in_task(py)?
            && let Some((task, owner)) = hook(py, "block_in_task", ())?.extract()?
        {
            // A callback's block ends whatever becomes of the task that it has interrupted.
            let owner = Owner::new(Some(thread), Some(owner).filter(|_| !is_in_scope()));
            return Ok(Self { by: task, owner });
        }
        let (greenlet, _) = greenlet(py)?;
        let mut owner = Owner::new(Some(thread), greenlet);
        if !IS_MAIN.get() && !is_in_scope() && hook(py, "is_in_generator", ())?.is_truthy()? {
            let new = new_actor(thread.get());
            owner.thread = hook(py, "context_actor", (thread, new))?.extract()?;
        }
        let by = greenlet.unwrap_or(thread);
        Ok(Self { by, owner })
    }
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
