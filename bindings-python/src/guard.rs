//! A hold, as Python code sees it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use keylatch::Owner;
use keylatch::raw::Ticket;
use parking_lot::Mutex;
use pyo3::exceptions::{PyRuntimeError, PyStopIteration};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyIterator, PyString, PyTuple};

use crate::args::Keys;
use crate::fork::FORKS;
use crate::request::Spec;
use crate::table::Table;
use crate::{events, report, wake};

/// Holds keys until `release` is called or its `with` block ends, on any thread.
#[pyclass(frozen, module = "keylatch")]
pub struct Guard {
    table: Py<Table>,
    keys: Keys,
    ticket: Mutex<Option<Ticket>>,
    forks: u64,
    /// Present if the hold was logged, so that its release is too.
    story: Option<Box<Story>>,
}

struct Story {
    label: Option<Py<PyString>>,
    since: Instant,
}

impl Guard {
    #[inline]
    pub fn new(py: Python, spec: &Spec, ticket: Ticket) -> Self {
        Self {
            table: spec.table.clone_ref(py),
            keys: spec.keys.clone_ref(py),
            ticket: Mutex::new(Some(ticket)),
            forks: FORKS.load(Relaxed),
            story: None,
        }
    }

    /// Logs the grant, and then gives the hold its final `owner`, if that differs.
    pub fn announce(
        py: Python,
        spec: &Spec,
        ticket: Ticket,
        waited: Duration,
        owner: Option<Owner>,
    ) -> PyResult<Self> {
        let core = &spec.table.get().core;
        let logged = spec.keys.to_tuple(py).and_then(|keys| {
            events::emit(py, "acquired", (keys, &spec.label, waited.as_secs_f64()))
        });
        if let Err(interrupt) = logged {
            wake::leave(core, ticket)?;
            return Err(interrupt);
        }
        if let Some(owner) = owner {
            core.assign(&ticket, owner);
        }
        let mut guard = Self::new(py, spec, ticket);
        let label = spec.label.as_ref().map(|label| label.clone_ref(py));
        guard.story = Some(Box::new(Story { label, since: Instant::now() }));
        Ok(guard)
    }

    fn check_held(&self) -> PyResult<()> {
        let released = self.ticket.lock().is_none();
        if released {
            return Err(PyRuntimeError::new_err("this guard was released; acquire its keys again"));
        }
        Ok(())
    }
}

#[pymethods]
impl Guard {
    /// The keys, without repeats.
    #[getter]
    fn keys<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        self.keys.to_tuple(py)
    }

    /// Release the keys. A second call does nothing.
    #[inline]
    pub fn release(&self, py: Python) -> PyResult<()> {
        let Some(ticket) = self.ticket.lock().take() else { return Ok(()) };
        wake::leave(&self.table.get().core, ticket)?;
        match self.story.as_deref() {
            Some(Story { label, since }) => {
                events::emit(py, "released", (self.keys(py)?, label, since.elapsed().as_secs_f64()))
            }
            None => Ok(()),
        }
    }

    fn __enter__(slf: Bound<Self>) -> PyResult<Bound<Self>> {
        slf.get().check_held()?;
        Ok(slf)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python, _exception: &Bound<PyTuple>) -> PyResult<()> {
        self.release(py)
    }

    fn __aenter__(slf: Bound<Self>) -> PyResult<Done> {
        Ok(Done(Some(Self::__enter__(slf)?.unbind())))
    }

    #[pyo3(signature = (*_exception))]
    fn __aexit__(&self, py: Python, _exception: &Bound<PyTuple>) -> PyResult<Py<Done>> {
        self.release(py)?;
        Done::with_none(py)
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        let state = if self.ticket.lock().is_some() { "held" } else { "released" };
        Ok(format!("<keylatch.Guard {} {state}>", self.keys(py)?.repr()?))
    }
}

impl Drop for Guard {
    #[inline]
    fn drop(&mut self) {
        // In a forked child an inherited guard holds nothing.
        if self.ticket.get_mut().is_some() && self.forks == FORKS.load(Relaxed) {
            Python::try_attach(|py| {
                let warn = || report::module(py)?.call_method1("leaked", (self.keys(py)?,));
                report::in_finalizer(py, || warn().map(drop));
            });
        }
    }
}

/// An awaitable that has already finished.
#[pyclass(frozen, module = "keylatch._native")]
pub struct Done(Option<Py<Guard>>);

impl Done {
    #[inline]
    pub fn with_none(py: Python) -> PyResult<Py<Self>> {
        static NONE: PyOnceLock<Py<Done>> = PyOnceLock::new();
        Ok(NONE.get_or_try_init(py, || Py::new(py, Self(None)))?.clone_ref(py))
    }
}

#[pymethods]
impl Done {
    fn __await__(slf: Bound<Self>) -> PyResult<Bound<PyAny>> {
        // A spent iterator ends without the cost of an exception.
        static SPENT: PyOnceLock<Py<PyIterator>> = PyOnceLock::new();
        let py = slf.py();
        if slf.get().0.is_some() {
            return Ok(slf.into_any());
        }
        let spent =
            SPENT.get_or_try_init(py, || PyTuple::empty(py).try_iter().map(Bound::unbind))?;
        Ok(spent.bind(py).clone().into_any())
    }

    fn __iter__(slf: Bound<Self>) -> Bound<Self> {
        slf
    }

    fn __next__(&self, py: Python) -> PyResult<()> {
        Err(PyStopIteration::new_err((self.0.as_ref().map(|guard| guard.clone_ref(py)),)))
    }
}
