//! Decides, cheaply, whether anyone listens; `_events.py` tells them.

use std::cell::Cell;
use std::sync::OnceLock;

use pyo3::exceptions::PyException;
use pyo3::intern;
use pyo3::prelude::*;

use crate::caller::in_callback_scope;
use crate::python_calls::{Arguments, hook, is_imported};

/// The `keylatch` logger, and the root.
static LOGGERS: OnceLock<[Py<PyAny>; 2]> = OnceLock::new();

thread_local!(static REPORTING: Cell<bool> = const { Cell::new(false) });

#[pyfunction]
pub fn use_loggers(loggers: [Py<PyAny>; 2]) {
    let _ = LOGGERS.set(loggers);
}

/// False if the loggers' levels rule debug records out, which takes no Python code to see.
pub fn may_log(py: Python) -> bool {
    const NOT_SET: i64 = 0;
    const DEBUG: i64 = 10;
    let Some(loggers) = LOGGERS.get() else {
        return is_imported(intern!(py, "logging"));
    };
    for logger in loggers {
        let level = logger.bind(py).getattr(intern!(py, "level"));
        match level.and_then(|level| level.extract::<i64>()) {
            Ok(NOT_SET) => {}
            Ok(level) => return level <= DEBUG,
            Err(_) => return true,
        }
    }
    true
}

/// Whether to report every lock and unlock. Locks that a listener takes are not reported.
pub fn are_wanted(py: Python, has_listener: bool) -> PyResult<bool> {
    let may_be_heard = has_listener || may_log(py);
    if !may_be_heard || REPORTING.get() {
        return Ok(false);
    }
    if has_listener {
        return Ok(true);
    }
    in_callback_scope(py, || hook(py, "debugging", ()))?.is_truthy()
}

/// Only an exit or an interrupt comes back from a listener.
pub fn emit<'py>(py: Python<'py>, arguments: impl Arguments<'py>) -> PyResult<()> {
    if REPORTING.replace(true) {
        return Ok(());
    }
    let result = in_callback_scope(py, || hook(py, "emit", arguments));
    REPORTING.set(false);
    match result {
        Err(error) if error.is_instance_of::<PyException>(py) => error.write_unraisable(py, None),
        Err(interrupt) => return Err(interrupt),
        Ok(_) => {}
    }
    Ok(())
}
