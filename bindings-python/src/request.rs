//! What `Locks.lock` returns: a context manager for threads and tasks.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use keylatch::Owner;
use keylatch::raw::{Actor, lock};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};

use crate::caller::{self, Block, Caller};
use crate::events;
use crate::guard::Guard;
use crate::nesting::Nesting;
use crate::options::Options;
use crate::python_calls::hook;
use crate::wait::{Queued, Wait};

/// Holds keys for a `with` or `async with` block. It can be kept and entered again, by any number of
/// threads and tasks at once.
// Its `__aenter__` is `enter` in `_waits.py`: a coroutine gives its result faster than a native object can.
#[pyclass(frozen, module = "keylatch")]
pub struct Request {
    pub options: Options,
    entered: Mutex<Blocks>,
}

/// The blocks that have been entered and not left, each with its task or thread.
#[derive(Default)]
struct Blocks {
    /// The oldest block. Most requests have only this one, which then needs no allocation.
    first: Option<(Actor, Py<Guard>)>,
    others: BTreeMap<(Actor, u64), Py<Guard>>,
    count: u64,
}

impl Blocks {
    fn add(&mut self, by: Actor, guard: Py<Guard>) {
        if self.first.is_none() && self.others.is_empty() {
            self.first = Some((by, guard));
        } else {
            self.count += 1;
            self.others.insert((by, self.count), guard);
        }
    }

    /// Removes the latest block of `who` or, if it has none, one that was entered elsewhere.
    fn remove(&mut self, who: Option<Actor>) -> Option<Py<Guard>> {
        if let Some(who) = who
            && let Some((&latest, _)) = self.others.range((who, 0)..=(who, u64::MAX)).next_back()
        {
            return self.others.remove(&latest);
        }
        if let Some((_, guard)) = self.first.take() {
            return Some(guard);
        }
        self.others.pop_first().map(|(_, guard)| guard)
    }
}

impl Request {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            entered: Mutex::default(),
        }
    }

    /// Holds the keys if that needs no wait and no backend.
    pub fn try_hold(&self, py: Python, caller: &Caller) -> PyResult<Option<Guard>> {
        let options = &self.options;
        let core = self.options.handle.get().core();
        let wants_events = options.wants_events(py)?;
        let owner = if wants_events {
            caller.owner
        } else {
            caller.final_owner()
        };
        let nesting = Nesting::of(py, options)?;
        let ticket = options.with_hold(py, owner, |keys, hold| {
            core.try_hold(keys, &nesting.apply(hold))
        })?;
        let Some(ticket) = ticket else {
            return Ok(None);
        };
        if wants_events {
            return Guard::reported(py, options, ticket, Duration::ZERO, caller.final_owner())
                .map(Some);
        }
        Ok(Some(Guard::new(py, options, ticket, None)))
    }

    /// Blocks the thread, or under gevent the greenlet, until the keys are held.
    pub fn hold_blocking<'py>(
        slf: &Bound<'py, Self>,
        caller: Caller,
    ) -> PyResult<Bound<'py, Guard>> {
        let py = slf.py();
        let this = slf.get();
        if let Some(guard) = this.try_hold(py, &caller)? {
            return Bound::new(py, guard);
        }
        if caller.owner.task.is_some()
            && let Ok(guard) = hook(py, "hold_in_greenlet", (slf, caller.scoped))?.cast_into()
        {
            return Ok(guard);
        }
        Bound::new(py, Queued::new(py, &this.options, caller).block(py)?)
    }

    /// The fast path of a block, for a request that nobody listens to and that borrows nothing.
    fn try_plain(&self, py: Python, owner: Owner) -> PyResult<Option<Guard>> {
        let options = &self.options;
        let handle = self.options.handle.get();
        if options.reentrant || handle.on_event.is_some() || events::may_log(py) {
            return Ok(None);
        }
        let ticket =
            options.with_hold(py, owner, |keys, hold| handle.core().try_hold(keys, hold))?;
        Ok(ticket.map(|ticket| Guard::new(py, options, ticket, None)))
    }

    /// Ends the caller's block, and returns its guard.
    fn exit<'py>(&self, error: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Guard>> {
        let mut entered = lock(&self.entered);
        let guard = if entered.others.is_empty() {
            entered.remove(None)
        } else {
            // This runs Python code, so the lock cannot stay held.
            drop(entered);
            let who = caller::current(error.py())?;
            entered = lock(&self.entered);
            entered.remove(Some(who))
        };
        drop(entered);
        let guard = guard.ok_or_else(|| PyRuntimeError::new_err("this lock was not entered"))?;
        let guard = guard.into_bound(error.py());
        guard.get().exit(error.py(), error)?;
        Ok(guard)
    }
}

#[pymethods]
impl Request {
    /// The keys, without repeats.
    #[getter]
    fn keys<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        self.options.keys.to_tuple(py)
    }

    fn __enter__<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, Guard>> {
        let py = slf.py();
        let this = slf.get();
        let Block { by, owner } = Block::here(py)?;
        let guard = match this.try_plain(py, owner)? {
            Some(guard) => Bound::new(py, guard)?,
            None => Self::hold_blocking(
                slf,
                Caller {
                    owner,
                    scoped: true,
                },
            )?,
        };
        this._entered(by, guard.clone().unbind());
        Ok(guard)
    }

    #[pyo3(signature = (_kind, error, _traceback, /), text_signature = "($self, kind, error, traceback, /)")]
    fn __exit__(
        &self,
        _kind: &Bound<PyAny>,
        error: &Bound<PyAny>,
        _traceback: &Bound<PyAny>,
    ) -> PyResult<()> {
        let guard = self.exit(error)?;
        guard.get().wait_for_release(error)
    }

    /// Enters an `async with` block of an asyncio task, if it need not wait.
    fn _enter_as(&self, py: Python, task: Actor, block: Actor) -> PyResult<Option<Py<Guard>>> {
        let caller = Caller::task(py, task, Some(block))?;
        let mut guard = self.try_plain(py, caller.owner)?;
        if guard.is_none() {
            guard = self.try_hold(py, &caller)?;
        }
        let Some(guard) = guard else {
            return Ok(None);
        };
        let guard = Py::new(py, guard)?;
        self._entered(task, guard.clone_ref(py));
        Ok(Some(guard))
    }

    #[pyo3(signature = (_kind, error, _traceback, /), text_signature = "($self, kind, error, traceback, /)")]
    fn __aexit__<'py>(
        &self,
        _kind: &Bound<PyAny>,
        error: &Bound<'py, PyAny>,
        _traceback: &Bound<PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let guard = self.exit(error)?;
        Guard::released(&guard, error)
    }

    fn _entered(&self, by: Actor, guard: Py<Guard>) {
        lock(&self.entered).add(by, guard);
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        self.options.traverse(&visit)?;
        let Ok(entered) = self.entered.try_lock() else {
            return Ok(());
        };
        if let Some((_, guard)) = &entered.first {
            visit.call(guard)?;
        }
        for guard in entered.others.values() {
            visit.call(guard)?;
        }
        Ok(())
    }
}

/// Holds the keys for a task, if that needs no wait and no backend. `block` is the owner of the
/// block that they are for, if they are for one.
#[pyfunction]
pub fn try_as_task(
    py: Python,
    request: &Request,
    task: Actor,
    block: Option<Actor>,
) -> PyResult<Option<Guard>> {
    request.try_hold(py, &Caller::task(py, task, block)?)
}

/// Queues `request`. `waiter` says who waits:
///
/// - `"task"`: the task or greenlet numbered `task`. `block` is as for [`try_as_task`].
/// - `"map"`: a batch's item. Its wait suspends `task` or, with none, the caller of the callback scope.
/// - `"stream"`: a batch's item, whose caller may run meanwhile.
#[pyfunction]
pub fn queue(
    py: Python,
    request: &Request,
    wake: Py<PyAny>,
    waiter: &str,
    task: Option<Actor>,
    block: Option<Actor>,
) -> PyResult<Wait> {
    let (caller, suspends) = match (waiter, task) {
        ("task", Some(task)) => (Caller::task(py, task, block)?, vec![task]),
        ("map", Some(task)) => (Caller::map(py)?, vec![task]),
        ("map", None) => (Caller::map(py)?, caller::outer_scopes(py)?),
        _ => (
            Caller {
                owner: Owner::NOBODY,
                scoped: true,
            },
            Vec::new(),
        ),
    };
    Wait::start(
        py,
        Queued::new(py, &request.options, caller),
        &suspends,
        wake,
    )
}
