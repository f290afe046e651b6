//! Tells whether the task that last entered a block on this thread is the one that is running.
//!
//! Before Python 3.12, asking asyncio for the running task costs a system call, which takes longer than
//! the whole lock.

use std::cell::Cell;
use std::sync::OnceLock;

use keylatch::raw::Actor;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// Two tables that say which task is running with no call into Python.
struct Tables {
    /// asyncio's own: the running task of each loop.
    running: Py<PyDict>,
    /// From `_owners.py`: the number of each live task, by its address.
    numbers: Py<PyDict>,
}

#[derive(Clone, Copy)]
struct Task {
    address: usize,
    number: Actor,
}

static TABLES: OnceLock<Tables> = OnceLock::new();

thread_local!(static LAST_TASK: Cell<Option<Task>> = const { Cell::new(None) });

#[pyfunction]
pub fn use_task_tables(running: Py<PyDict>, numbers: Py<PyDict>) {
    let _ = TABLES.set(Tables { running, numbers });
}

pub fn remember(task: &Bound<PyAny>, number: Actor) {
    let address = task.as_ptr() as usize;
    LAST_TASK.set(Some(Task { address, number }));
}

/// The number of the last task, if it is running.
pub fn if_running(py: Python) -> PyResult<Option<Actor>> {
    let (Some(tables), Some(last)) = (TABLES.get(), LAST_TASK.get()) else {
        return Ok(None);
    };
    let mut running = tables.running.bind(py).iter();
    if !running.any(|(_, task)| task.as_ptr() as usize == last.address) {
        return Ok(None);
    }
    // A new task may have the address of one that has ended.
    let Some(number) = tables.numbers.bind(py).get_item(last.address)? else {
        return Ok(None);
    };
    let is_same_task = number.extract::<Actor>()? == last.number;
    Ok(is_same_task.then_some(last.number))
}
