//! A question to the backend whose answer Python code waits for.

use keylatch::raw;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::handle::Handle;
use crate::python_calls::call;
use crate::{report, wake};

/// A snapshot or a flush that is under way.
#[pyclass(frozen, module = "keylatch._native")]
pub struct Errand(raw::Errand);

#[pymethods]
impl Errand {
    /// `None` until the answer has come. That to a flush is an empty snapshot.
    fn take<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        match self.0.take() {
            None => Ok(None),
            Some(Ok(keys)) => report::snapshot(py, &keys).map(Some),
            Some(Err(error)) => Err(report::backend_error(PyTuple::empty(py), &error)),
        }
    }
}

/// Asks for every live key. `wake` is called when the answer is there, on any thread.
#[pyfunction]
pub fn start_snapshot(py: Python, table: &Handle, wake: Py<PyAny>) -> Errand {
    let callback = wake::callback(move |py| call(wake.bind(py), ()).err());
    Errand(table.with_core(py, |core| core.start_snapshot(callback)))
}

/// Calls `wake` once the releases so far have reached the store, or have taken too long.
#[pyfunction]
pub fn start_flush(py: Python, table: &Handle, wake: Py<PyAny>) -> Errand {
    let callback = wake::callback(move |py| call(wake.bind(py), ()).err());
    Errand(table.with_core(py, |core| core.start_flush(callback)))
}
