//! Decides, cheaply, whether anyone listens; `_events.py` does the logging.

use std::cell::Cell;
use std::sync::OnceLock;

use pyo3::call::PyCallArgs;
use pyo3::exceptions::PyException;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict};

use crate::caller::in_interlude;

struct Channel {
    module: Py<PyModule>,
    /// `logging`'s own memo of which levels are on. It empties this when a level changes.
    memo: Py<PyDict>,
    debug: Py<PyAny>,
}

static CHANNEL: OnceLock<Channel> = OnceLock::new();

thread_local!(static REPORTING: Cell<bool> = const { Cell::new(false) });

fn channel(py: Python) -> PyResult<&'static Channel> {
    if let Some(channel) = CHANNEL.get() {
        return Ok(channel);
    }
    let module = py.import("keylatch._events")?;
    let (memo, debug) = (module.getattr("MEMO")?.extract()?, module.getattr("DEBUG")?.unbind());
    Ok(CHANNEL.get_or_init(|| Channel { module: module.unbind(), memo, debug }))
}

/// Whether to report every lock and unlock. Locks that a log handler takes are not reported.
#[inline]
pub fn debugging(py: Python) -> PyResult<bool> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let known_off = match CHANNEL.get() {
        Some(Channel { memo, debug, .. }) => {
            memo.bind(py).get_item(debug)?.is_some_and(|on| on.is(PyBool::new(py, false)))
        }
        // Importing `logging` takes milliseconds, and until somebody has, nobody listens.
        None => !MODULES.import(py, "sys", "modules")?.contains(intern!(py, "logging"))?,
    };
    if known_off || REPORTING.get() {
        return Ok(false);
    }
    let on = channel(py).and_then(|channel| channel.module.bind(py).call_method0("debugging"));
    match on {
        Err(error) if error.is_instance_of::<PyException>(py) => Ok(false),
        on => on?.is_truthy(),
    }
}

/// Calls `_events.<event>`. Only an exit or an interrupt comes back from a handler.
pub fn emit<'py>(py: Python<'py>, event: &str, args: impl PyCallArgs<'py>) -> PyResult<()> {
    if REPORTING.replace(true) {
        return Ok(());
    }
    let result = in_interlude(py, || channel(py)?.module.bind(py).call_method1(event, args));
    REPORTING.set(false);
    match result {
        Err(error) if error.is_instance_of::<PyException>(py) => error.write_unraisable(py, None),
        result => drop(result?),
    }
    Ok(())
}
