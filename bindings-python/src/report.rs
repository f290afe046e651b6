//! Hands the core's findings to `_report.py`, which words them.

use std::sync::OnceLock;

use keylatch::raw::Refusal;
use keylatch::{ClaimInfo, KeyInfo};
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::args::{Keys, decode};
use crate::foreign::{self, Arguments};

/// Calls a function of `_report.py`.
pub fn call<'py>(
    py: Python<'py>,
    name: &str,
    args: impl Arguments<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    // Kept, because nothing can be imported once the interpreter has begun to shut down.
    static MODULE: OnceLock<Py<PyAny>> = OnceLock::new();
    foreign::call_method(foreign::import_once(py, &MODULE, c"keylatch._report")?, name, args)
}

fn claim<'py>(py: Python<'py>, claim: &ClaimInfo) -> PyResult<Bound<'py, PyAny>> {
    let label = claim.label_bytes().map(|label| decode(py, label)).transpose()?;
    let [thread, task] = [claim.owner.thread, claim.owner.task].map(|id| id.map(u64::from));
    Ok((label, claim.limit, thread, task, claim.pid, claim.age.as_secs_f64())
        .into_pyobject(py)?
        .into_any())
}

/// A `Snapshot` of these keys.
pub fn snapshot<'py>(py: Python<'py>, keys: &[KeyInfo]) -> PyResult<Bound<'py, PyAny>> {
    let claims = |claims: &[ClaimInfo]| -> PyResult<Vec<_>> {
        claims.iter().map(|each| claim(py, each)).collect()
    };
    let rows = PyList::empty(py);
    for KeyInfo { key, holders, waiters, .. } in keys {
        rows.append((decode(py, key.as_bytes())?, claims(holders)?, claims(waiters)?))?;
    }
    call(py, "snapshot", (rows,))
}

pub fn error<'py>(py: Python<'py>, kind: &str, args: impl Arguments<'py>) -> PyResult<PyErr> {
    Ok(PyErr::from_value(call(py, kind, args)?))
}

pub fn timed_out(py: Python, keys: &Keys, timeout: f64, ahead: &[KeyInfo]) -> PyResult<PyErr> {
    error(py, "timed_out", (keys.to_tuple(py)?, timeout, snapshot(py, ahead)?))
}

pub fn refused(py: Python, refusal: Refusal) -> PyResult<PyErr> {
    match refusal {
        Refusal::Unavailable(why) => error(py, "unavailable", (why,)),
        Refusal::QueueFull(key) => error(py, "queue_full", (decode(py, key.as_bytes())?,)),
        Refusal::Deadlock(cycle) => {
            let steps = PyList::empty(py);
            for step in &cycle {
                steps.append((
                    decode(py, step.key.as_bytes())?,
                    claim(py, &step.claim)?,
                    step.holding,
                ))?;
            }
            error(py, "deadlock", (steps,))
        }
    }
}

/// Runs Python code while an object is being freed, when an exception may be on its way up.
#[cold]
pub fn in_finalizer(py: Python, body: impl FnOnce() -> PyResult<()>) {
    let unwinding = PyErr::take(py);
    if let Err(error) = body() {
        error.write_unraisable(py, None);
    }
    if let Some(error) = unwinding {
        error.restore(py);
    }
}
