//! A hold, as Python code sees it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use keylatch::Owner;
use keylatch::raw::{ClaimId, HoldStatus, Receipt, Table, Ticket, generation, lock};
use pyo3::exceptions::{PyGeneratorExit, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};

use crate::done::Done;
use crate::options::Options;
use crate::python_calls::{call, hook, in_finalizer};
use crate::{caller, report, wake};

/// Holds keys until `release` is called or its `with` block ends, on any thread.
#[pyclass(frozen, module = "keylatch")]
pub struct Guard {
    options: Options,
    /// In a forked child an inherited guard holds nothing.
    generation: u64,
    /// When it was granted, if that was reported, so that its release is too.
    reported_at: Option<Instant>,
    state: Mutex<State>,
}

/// The part of a guard that changes when it is released.
#[derive(Default)]
struct State {
    ticket: Option<Ticket>,
    /// From the release on, with a backend.
    receipt: Option<Box<Receipt>>,
    /// From `_runtimes.py`: stops cancelling the block's task on a loss, and says whether it has.
    stop_watching: Option<Py<PyAny>>,
}

impl Guard {
    pub fn new(
        py: Python,
        options: &Options,
        ticket: Ticket,
        reported_at: Option<Instant>,
    ) -> Self {
        let state = Mutex::new(State {
            ticket: Some(ticket),
            ..State::default()
        });
        Self {
            options: options.clone_ref(py),
            generation: generation(),
            reported_at,
            state,
        }
    }

    /// Reports the grant, and only then gives the hold its final `owner`: while a listener runs, the
    /// guard is still in the caller's hands.
    pub fn reported(
        py: Python,
        options: &Options,
        ticket: Ticket,
        waited: Duration,
        owner: Owner,
    ) -> PyResult<Self> {
        let handle = options.handle.get();
        if let Err(interrupt) = options.emit(py, "acquired", waited, None) {
            handle.leave(py, ticket)?;
            return Err(interrupt);
        }
        handle.core().assign(&ticket, owner);
        Ok(Self::new(py, options, ticket, Some(Instant::now())))
    }

    /// At the end of a block that raised `error` or nothing, blocks until the release has reached
    /// the store, if there is one.
    pub fn wait_for_release(&self, error: &Bound<PyAny>) -> PyResult<()> {
        if self.has_release_under_way() {
            hook(error.py(), "block_for_releases", (&self.options.handle,))?;
            self._raise_loss(error, None)?;
        }
        Ok(())
    }

    /// An awaitable that is done when the release has reached the store, if there is one. A block
    /// that `error` has ended as its coroutine is closed cannot await.
    pub fn released<'py>(
        slf: &Bound<'py, Self>,
        error: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = error.py();
        let this = slf.get();
        if this.has_release_under_way() && !error.is_instance_of::<PyGeneratorExit>() {
            return hook(py, "await_release", (slf, &this.options.handle, error));
        }
        Done::get(py)
    }

    /// Whether this process was forked from the one that has the hold.
    fn is_inherited(&self) -> bool {
        self.generation != generation()
    }

    fn is_released(&self) -> bool {
        lock(&self.state).ticket.is_none()
    }

    fn has_release_under_way(&self) -> bool {
        self.options.handle.get().is_in_store() && !self.is_inherited() && !self.lost()
    }

    /// Starts the release. A second call does nothing.
    fn let_go(&self, py: Python) -> PyResult<()> {
        let handle = self.options.handle.get();
        let mut state = lock(&self.state);
        let Some(ticket) = state.ticket.take() else {
            return Ok(());
        };
        if self.is_inherited() {
            return Ok(());
        }
        if handle.core().has_backend() {
            state.receipt = Some(Box::new(handle.core().receipt(&ticket)));
        }
        drop(state);
        handle.leave(py, ticket)?;
        let Some(since) = self.reported_at else {
            return Ok(());
        };
        let event = if self.lost() { "lost" } else { "released" };
        self.options.emit(py, event, since.elapsed(), None)
    }

    /// Starts the release at the end of a block, which raised `error` or nothing.
    pub fn exit(&self, py: Python, error: &Bound<PyAny>) -> PyResult<()> {
        if !self.options.handle.get().core().has_backend() {
            return self.let_go(py);
        }
        let stop_watching = lock(&self.state).stop_watching.take();
        let was_cancelled = stop_watching
            .map(|stop| call(stop.bind(py), (error,)))
            .transpose();
        self.let_go(py)?;
        self._raise_loss(error, was_cancelled?.map(Bound::unbind))
    }

    fn status(&self) -> HoldStatus {
        let state = lock(&self.state);
        match &state.ticket {
            Some(ticket) if !self.is_inherited() => self.options.handle.get().core().status(ticket),
            _ => state
                .receipt
                .as_deref()
                .map(Receipt::status)
                .unwrap_or_default(),
        }
    }

    /// The claims in `table` of a guard, of the guard that it is within, and so on, as far as they
    /// are still held.
    pub fn claims_around(innermost: &Bound<PyAny>, table: &Table) -> PyResult<Vec<ClaimId>> {
        let py = innermost.py();
        let mut claims = Vec::new();
        let mut next = Some(innermost);
        while let Some(guard) = next {
            let guard = guard.cast::<Self>()?.get();
            let is_in_table = std::ptr::eq(guard.options.handle.get().core(), table);
            let state = lock(&guard.state);
            let Some(ticket) = state.ticket.as_ref().filter(|_| !guard.is_inherited()) else {
                break;
            };
            if is_in_table {
                claims.extend_from_slice(ticket.claims());
            }
            next = guard.options.within.as_ref().map(|outer| outer.bind(py));
        }
        Ok(claims)
    }

    fn check_held(&self) -> PyResult<()> {
        if self.is_released() {
            return Err(PyRuntimeError::new_err(
                "this guard was released; acquire its keys again",
            ));
        }
        Ok(())
    }
}

#[pymethods]
impl Guard {
    /// The keys, without repeats.
    #[getter]
    fn keys<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        self.options.keys.to_tuple(py)
    }

    /// A number that rises with every grant, from PostgreSQL and object storage. Otherwise `None`.
    #[getter]
    fn fence(&self) -> Option<u64> {
        self.status().fence
    }

    /// Whether the hold may have passed to someone else.
    #[getter]
    fn lost(&self) -> bool {
        self.status().lost.is_some()
    }

    /// Raise `LockLostError` if the hold may have passed to someone else.
    fn check(&self, py: Python) -> PyResult<()> {
        match self.status().lost {
            Some(why) => Err(report::error(py, "lost", (self.keys(py)?, why))),
            None => Ok(()),
        }
    }

    /// Release the keys. A second call does nothing. Outside a task, it waits for the store.
    fn release(&self, py: Python) -> PyResult<()> {
        let was_held = !self.is_released();
        self.let_go(py)?;
        if was_held && self.has_release_under_way() && caller::task(py)?.is_none() {
            hook(py, "block_for_releases", (&self.options.handle,))?;
        }
        Ok(())
    }

    /// Ends a block without waiting for the store. A batch waits once, at its end.
    fn _leave(&self, error: &Bound<PyAny>) -> PyResult<()> {
        self.exit(error.py(), error)
    }

    /// Raises the loss, if there is one, at the end of a block that raised `error` or nothing.
    fn _raise_loss(&self, error: &Bound<PyAny>, was_cancelled: Option<Py<PyAny>>) -> PyResult<()> {
        let py = error.py();
        if let Some(why) = self.status().lost {
            hook(
                py,
                "leave_lost_block",
                (self.keys(py)?, why, error, was_cancelled),
            )?;
        }
        Ok(())
    }

    /// If the hold can be lost, calls `watch` for a function to call on a loss, and one to call at the
    /// end of the block.
    fn _watch_for_loss(&self, watch: &Bound<PyAny>) -> PyResult<()> {
        let py = watch.py();
        let core = self.options.handle.get().core();
        if !self.options.handle.get().is_in_store() {
            return Ok(());
        }
        let (on_loss, stop): (Py<PyAny>, Py<PyAny>) = call(watch, ())?.extract()?;
        let callback = wake::callback(move |py| call(on_loss.bind(py), ()).err());
        let mut state = lock(&self.state);
        let is_lost = state
            .ticket
            .as_ref()
            .is_some_and(|ticket| core.on_loss(ticket, &callback));
        let outer = state.stop_watching.replace(stop);
        drop(state);
        if is_lost {
            callback.run();
        }
        if let Some(stop) = outer {
            call(stop.bind(py), (py.None(),))?;
        }
        Ok(())
    }

    fn __enter__(slf: Bound<Self>) -> PyResult<Bound<Self>> {
        slf.get().check_held()?;
        Ok(slf)
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, exception: &Bound<PyTuple>) -> PyResult<()> {
        let error = error_in(exception);
        self.exit(exception.py(), &error)?;
        self.wait_for_release(&error)
    }

    fn __aenter__<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        slf.get().check_held()?;
        hook(slf.py(), "enter_guard", (slf,))
    }

    #[pyo3(signature = (*exception))]
    fn __aexit__<'py>(
        slf: &Bound<'py, Self>,
        exception: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let error = error_in(exception);
        slf.get().exit(exception.py(), &error)?;
        Self::released(slf, &error)
    }

    fn __repr__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        hook(py, "describe_guard", (self.keys(py)?, !self.is_released()))
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        self.options.traverse(&visit)
    }
}

/// The second of the arguments of `__exit__`.
fn error_in<'py>(exception: &Bound<'py, PyTuple>) -> Bound<'py, PyAny> {
    let py = exception.py();
    exception
        .get_item(1)
        .unwrap_or_else(|_| py.None().into_bound(py))
}

impl Drop for Guard {
    fn drop(&mut self) {
        let state = self.state.get_mut();
        let is_held = state.is_ok_and(|state| state.ticket.is_some());
        if is_held && !self.is_inherited() {
            in_finalizer(|py| hook(py, "leaked", (self.keys(py)?,)).map(drop));
        }
    }
}
