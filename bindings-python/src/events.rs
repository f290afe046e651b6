//! Decides, cheaply, whether anyone listens; `_events.py` does the logging.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::exceptions::PyException;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

use crate::bare::in_pyo3;
use crate::caller::in_interlude;
use crate::foreign::{self, Arguments};

static CHANNEL: OnceLock<Py<PyAny>> = OnceLock::new();
static KNOWN_OFF: AtomicBool = AtomicBool::new(false);

thread_local!(static REPORTING: Cell<bool> = const { Cell::new(false) });

fn tell<'py>(
    py: Python<'py>,
    name: &str,
    args: impl Arguments<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    foreign::call_method(foreign::import_once(py, &CHANNEL, c"keylatch._events")?, name, args)
}

/// `_events.py` calls this as `logging` learns the answer, and as it forgets it.
#[pyfunction]
pub fn know_debugging_is_off(known: bool) {
    KNOWN_OFF.store(known, Relaxed);
}

#[inline(always)]
pub fn is_known_off() -> bool {
    KNOWN_OFF.load(Relaxed)
}

/// Whether to report every lock and unlock. Locks that a log handler takes are not reported.
#[inline(always)]
pub fn debugging(py: Python) -> PyResult<bool> {
    if is_known_off() { Ok(false) } else { find_out(py) }
}

fn find_out(py: Python) -> PyResult<bool> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    // Importing `logging` takes milliseconds, and until somebody has, nobody listens.
    let unheard = CHANNEL.get().is_none()
        && !MODULES.import(py, "sys", "modules")?.contains(intern!(py, "logging"))?;
    if unheard || REPORTING.get() {
        return Ok(false);
    }
    in_pyo3(py, || ask(py))
}

fn ask(py: Python) -> PyResult<bool> {
    match tell(py, "debugging", ()) {
        Err(error) if error.is_instance_of::<PyException>(py) => Ok(false),
        on => on?.is_truthy(),
    }
}

/// Calls `_events.<event>`. Only an exit or an interrupt comes back from a handler.
pub fn emit<'py>(py: Python<'py>, event: &str, args: impl Arguments<'py>) -> PyResult<()> {
    if REPORTING.replace(true) {
        return Ok(());
    }
    let result = in_interlude(py, || tell(py, event, args));
    REPORTING.set(false);
    match result {
        Err(error) if error.is_instance_of::<PyException>(py) => error.write_unraisable(py, None),
        result => drop(result?),
    }
    Ok(())
}
