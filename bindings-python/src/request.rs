//! What `Locks.lock` returns: a checked request, and a context manager for threads and tasks.

use std::time::Duration;

use keylatch::Owner;
use keylatch::raw::{Actor, Ask, Limit};
use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use smallvec::SmallVec;

use crate::args::{self, Keys};
use crate::guard::{Done, Guard};
use crate::table::Table;
use crate::task::Entering;
use crate::{blocking, caller, events, report};

pub struct Spec {
    pub table: Py<Table>,
    pub keys: Keys,
    pub limit: Limit,
    pub timeout: Option<Duration>,
    pub label: Option<Py<PyString>>,
    pub reentrant: bool,
}

/// Who makes a request.
pub struct Caller {
    /// Whoever has to run for the guard to be handed out.
    pub owner: Owner,
    /// Whether they go on owning the hold after that.
    pub scoped: bool,
    pub reenters: SmallVec<[Actor; 2]>,
}

impl Spec {
    #[inline]
    pub fn as_thread(&self, py: Python, scoped: bool) -> PyResult<Caller> {
        let mut reenters = SmallVec::new();
        if self.reentrant {
            // Plain code that a task calls is still that task.
            reenters = caller::stack(py)?;
            reenters.extend(current_task(py)?);
        }
        Ok(Caller { owner: Owner::new(Some(caller::thread(py)?), None), scoped, reenters })
    }

    #[inline]
    pub fn as_task(&self, py: Python, task: Actor, scoped: bool) -> PyResult<Caller> {
        let reenters = self.reentrant.then_some(task).into_iter().collect();
        Ok(Caller { owner: Owner::new(Some(caller::thread(py)?), Some(task)), scoped, reenters })
    }

    /// Calls `f` with the request in the core's terms.
    #[inline]
    pub fn with_ask<R>(
        &self,
        py: Python,
        owner: Owner,
        reenters: &[Actor],
        f: impl FnOnce(&[&[u8]], &Ask) -> R,
    ) -> PyResult<R> {
        let label = self.label.as_ref().map(|label| args::encode(label.bind(py))).transpose()?;
        let ask = Ask { limit: self.limit, owner, label: label.as_deref(), lease: None, reenters };
        self.keys.with_bytes(py, |keys| f(keys, &ask))
    }

    #[inline]
    pub fn try_hold(&self, py: Python, caller: &Caller) -> PyResult<Option<Guard>> {
        // While a log handler runs, the guard is still in this thread's hands.
        let debugging = events::debugging(py)?;
        let owner = if caller.scoped || debugging { caller.owner } else { Owner::NOBODY };
        let core = &self.table.get().core;
        let ticket =
            self.with_ask(py, owner, &caller.reenters, |keys, ask| core.try_hold(keys, ask))?;
        match ticket {
            Some(ticket) if debugging => {
                let owner = (!caller.scoped).then_some(Owner::NOBODY);
                Guard::announce(py, self, ticket, Duration::ZERO, owner).map(Some)
            }
            ticket => Ok(ticket.map(|ticket| Guard::new(py, self, ticket))),
        }
    }

    pub fn clone_ref(&self, py: Python) -> Self {
        Self {
            table: self.table.clone_ref(py),
            keys: self.keys.clone_ref(py),
            label: self.label.as_ref().map(|label| label.clone_ref(py)),
            ..*self
        }
    }
}

fn current_task(py: Python) -> PyResult<Option<Actor>> {
    Ok(Actor::new(report::module(py)?.call_method0("current_task")?.extract()?))
}

/// Holds keys for a `with` or `async with` block. It can be kept and entered again, by any number
/// of threads and tasks at once.
#[pyclass(frozen, module = "keylatch")]
pub struct Request {
    pub spec: Spec,
    /// The blocks that have been entered and not left, oldest first, each with its task or thread.
    entered: Mutex<SmallVec<[Block; 1]>>,
}

type Block = (Actor, Py<Guard>);

impl Request {
    #[inline]
    pub fn new(spec: Spec) -> Self {
        Self { spec, entered: Mutex::default() }
    }

    #[inline]
    pub fn enter(&self, py: Python, by: Actor, guard: Guard) -> PyResult<Py<Guard>> {
        let guard = Py::new(py, guard)?;
        self.entered.lock().push((by, guard.clone_ref(py)));
        Ok(guard)
    }

    /// Releases the caller's latest block or, if it was entered elsewhere, the oldest.
    #[inline]
    fn exit(&self, py: Python, who: impl FnOnce() -> PyResult<Option<Actor>>) -> PyResult<()> {
        let mut entered = self.entered.lock();
        let mut index = 0;
        if entered.len() > 1 {
            drop(entered);
            let who = who()?;
            entered = self.entered.lock();
            index = entered.iter().rposition(|(by, _)| Some(*by) == who).unwrap_or(0);
        }
        let block = (index < entered.len()).then(|| entered.remove(index));
        drop(entered);
        let (_, guard) =
            block.ok_or_else(|| PyRuntimeError::new_err("this lock was not entered"))?;
        guard.get().release(py)
    }
}

#[pymethods]
impl Request {
    /// The keys, without repeats.
    #[getter]
    fn keys<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        self.spec.keys.to_tuple(py)
    }

    fn __enter__(&self, py: Python) -> PyResult<Py<Guard>> {
        let guard = blocking::hold(py, &self.spec, self.spec.as_thread(py, true)?)?;
        self.enter(py, caller::thread(py)?, guard)
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __exit__(
        &self,
        py: Python,
        _kind: &Bound<PyAny>,
        _error: &Bound<PyAny>,
        _traceback: &Bound<PyAny>,
    ) -> PyResult<()> {
        self.exit(py, || caller::thread(py).map(Some))
    }

    fn __aenter__(slf: Py<Self>) -> Entering {
        Entering(slf)
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __aexit__(
        &self,
        py: Python,
        _kind: &Bound<PyAny>,
        _error: &Bound<PyAny>,
        _traceback: &Bound<PyAny>,
    ) -> PyResult<Py<Done>> {
        self.exit(py, || current_task(py))?;
        Done::with_none(py)
    }
}

/// The fast path of a task's request.
#[pyfunction]
pub fn try_as_task(
    request: &Bound<Request>,
    task: Actor,
    scoped: bool,
) -> PyResult<Option<Py<Guard>>> {
    let (py, request) = (request.py(), request.get());
    let guard = request.spec.try_hold(py, &request.spec.as_task(py, task, scoped)?)?;
    guard
        .map(|guard| if scoped { request.enter(py, task, guard) } else { Py::new(py, guard) })
        .transpose()
}
