//! A number for each task. An address would not do: it could come back as another task while a hold
//! still bears it.

use keylatch::raw::{Actor, Map};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyWeakrefReference;

use crate::bare::in_pyo3;

/// The live tasks that have asked for a key.
struct Tasks {
    by_address: Map<Actor>,
    by_number: Map<Py<PyWeakrefReference>>,
    count: u64,
}

static TASKS: Mutex<Tasks> =
    Mutex::new(Tasks { by_address: Map::EMPTY, by_number: Map::EMPTY, count: 0 });

/// The number of `task`, which is the one that is running.
#[pyfunction]
#[inline]
pub fn task_number(task: &Bound<PyAny>) -> PyResult<Actor> {
    let known = TASKS.lock().by_address.get(task.as_ptr() as u64).copied();
    known.map_or_else(|| in_pyo3(task.py(), || add(task)), Ok)
}

fn add(task: &Bound<PyAny>) -> PyResult<Actor> {
    let address = task.as_ptr() as u64;
    let reference = PyWeakrefReference::new_with(task, Forget(address))?;
    let mut tasks = TASKS.lock();
    // A finalizer may have run just now, and taken a lock.
    if let Some(&number) = tasks.by_address.get(address) {
        return Ok(number);
    }
    let number = Actor::MIN.saturating_add(tasks.count);
    tasks.count += 1;
    tasks.by_address.add(address, number);
    tasks.by_number.add(number.get(), reference.unbind());
    Ok(number)
}

/// The task with this number, or `None` if it is gone.
#[pyfunction]
pub fn numbered_task(py: Python<'_>, number: u64) -> Option<Bound<'_, PyAny>> {
    let reference = TASKS.lock().by_number.get(number)?.bind(py).clone();
    reference.upgrade()
}

/// Python calls it before the task's memory is freed.
#[pyclass(frozen, module = "keylatch._native")]
struct Forget(u64);

#[pymethods]
impl Forget {
    fn __call__(&self, _dead: &Bound<PyAny>) {
        let mut tasks = TASKS.lock();
        let number = tasks.by_address.remove(self.0);
        let reference = number.and_then(|number| tasks.by_number.remove(number.get()));
        drop((tasks, reference));
    }
}
