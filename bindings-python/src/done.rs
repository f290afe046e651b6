//! An awaitable that needs no turn of the loop.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyIterator, PyTuple};

/// Its result is `None`. One object serves every block, since its iterator is always at its end.
#[pyclass(frozen, module = "keylatch._native")]
pub struct Done(Py<PyIterator>);

impl Done {
    pub fn get(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        static DONE: PyOnceLock<Py<Done>> = PyOnceLock::new();
        let new = || {
            let mut iterator = PyTuple::empty(py).try_iter()?;
            iterator.next();
            Py::new(py, Self(iterator.unbind()))
        };
        Ok(DONE.get_or_try_init(py, new)?.bind(py).clone().into_any())
    }
}

#[pymethods]
impl Done {
    fn __await__(&self, py: Python) -> Py<PyIterator> {
        self.0.clone_ref(py)
    }
}
