//! What `Request.__aenter__` returns.

use std::cell::Cell;
use std::sync::{Mutex, OnceLock};

use keylatch::raw::{Actor, lock};
use pyo3::exceptions::PyStopIteration;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::python_calls::hook;

/// Enters the block if that needs no wait, for the task with this number.
pub type EnterAtOnce = fn(&Bound<PyAny>, Actor) -> PyResult<Option<Py<PyAny>>>;

/// An awaitable. Its request takes its place when it is awaited.
#[pyclass(frozen, module = "keylatch._native")]
pub struct Entering {
    request: Py<PyAny>,
    enter_at_once: EnterAtOnce,
    /// The result, between `__await__` and `__next__`.
    guard: Mutex<Option<Py<PyAny>>>,
}

impl Entering {
    pub fn new(request: Py<PyAny>, enter_at_once: EnterAtOnce) -> Self {
        Self {
            request,
            enter_at_once,
            guard: Mutex::default(),
        }
    }
}

#[pymethods]
impl Entering {
    fn __await__(slf: Bound<'_, Self>) -> PyResult<Bound<'_, PyAny>> {
        let py = slf.py();
        let request = slf.get().request.bind(py);
        if let Some(task) = asyncio_task(py)?
            && let Some(guard) = (slf.get().enter_at_once)(request, task)?
        {
            *lock(&slf.get().guard) = Some(guard);
            return Ok(slf.into_any());
        }
        hook(py, "hold", (request, true))?.call_method0(intern!(py, "__await__"))
    }

    fn __iter__(slf: Bound<'_, Self>) -> Bound<'_, Self> {
        slf
    }

    fn __next__(&self) -> PyResult<Option<()>> {
        match lock(&self.guard).take() {
            Some(guard) => Err(PyStopIteration::new_err(guard)),
            None => Ok(None),
        }
    }

    /// For code that drives an awaitable by hand, as it would a generator.
    fn send(&self, _value: &Bound<PyAny>) -> PyResult<Option<()>> {
        self.__next__()
    }
}

/// Two tables that say which task is running with no call into Python.
struct Shortcut {
    /// asyncio's own: the running task of each loop.
    running: Py<PyDict>,
    /// From `_owners.py`: the number of each live task, by its address.
    numbers: Py<PyDict>,
}

static SHORTCUT: OnceLock<Shortcut> = OnceLock::new();

thread_local! {
    /// The address and the number of the last task that entered a block on this thread.
    static LAST_TASK: Cell<Option<(usize, Actor)>> = const { Cell::new(None) };
}

#[pyfunction]
pub fn use_task_tables(running: Py<PyDict>, numbers: Py<PyDict>) {
    let _ = SHORTCUT.set(Shortcut { running, numbers });
}

/// The number of the running asyncio task. Before Python 3.12, asking asyncio costs a system call, which
/// takes longer than the whole lock.
fn asyncio_task(py: Python) -> PyResult<Option<Actor>> {
    if let (Some(shortcut), Some((address, number))) = (SHORTCUT.get(), LAST_TASK.get())
        && shortcut
            .running
            .bind(py)
            .iter()
            .any(|(_, task)| task.as_ptr() as usize == address)
        && let Some(found) = shortcut.numbers.bind(py).get_item(address)?
        && found.extract::<u64>()? == number.get()
    {
        return Ok(Some(number));
    }
    let task: Option<(usize, Actor)> = hook(py, "asyncio_task", ())?.extract()?;
    LAST_TASK.set(task);
    Ok(task.map(|(_, number)| number))
}
