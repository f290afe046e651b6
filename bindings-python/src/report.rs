//! Hands the core's findings to `_report.py`, which words them.

use std::time::Duration;

use keylatch::backend::{BackendError, BackendErrorKind};
use keylatch::raw::AcquireError;
use keylatch::{ClaimInfo, KeyInfo};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::args::decode;
use crate::python_calls::{Arguments, hook};

fn claim<'py>(py: Python<'py>, claim: &ClaimInfo) -> PyResult<Bound<'py, PyTuple>> {
    let text = |bytes: Option<&[u8]>| bytes.map(|bytes| decode(py, bytes)).transpose();
    let label = text(claim.label_bytes())?;
    let call_site = text(claim.call_site_bytes())?;
    let ClaimInfo {
        limit,
        owner,
        pid,
        age,
        ..
    } = claim;
    (
        label,
        limit,
        owner.thread,
        owner.task,
        pid,
        age.as_secs_f64(),
        claim.host(),
        call_site,
        claim.job(),
    )
        .into_pyobject(py)
}

/// A `Snapshot` of these keys.
pub fn snapshot<'py>(py: Python<'py>, keys: &[KeyInfo]) -> PyResult<Bound<'py, PyAny>> {
    let claims = |claims: &[ClaimInfo]| -> PyResult<Vec<_>> {
        claims.iter().map(|each| claim(py, each)).collect()
    };
    let rows = PyList::empty(py);
    for info in keys {
        let key = decode(py, info.key.as_bytes())?;
        rows.append((key, claims(&info.holders)?, claims(&info.waiters)?))?;
    }
    hook(py, "snapshot", (rows,))
}

/// The error that the hook of this name makes.
pub fn error<'py>(py: Python<'py>, kind: &str, arguments: impl Arguments<'py>) -> PyErr {
    match hook(py, kind, arguments) {
        Ok(error) => PyErr::from_value(error),
        Err(failure) => failure,
    }
}

pub fn backend_error(keys: Bound<PyTuple>, failure: &BackendError) -> PyErr {
    let is_directory = failure.kind() == BackendErrorKind::Directory;
    error(
        keys.py(),
        "backend_failed",
        (keys, failure.to_string(), is_directory),
    )
}

pub fn acquire_error(
    keys: Bound<PyTuple>,
    timeout: Option<Duration>,
    failure: AcquireError,
) -> PyResult<PyErr> {
    let py = keys.py();
    Ok(match failure {
        AcquireError::Busy(ahead) => {
            let seconds = timeout.unwrap_or_default().as_secs_f64();
            error(py, "timed_out", (keys, seconds, snapshot(py, &ahead)?))
        }
        AcquireError::Backend(failure) => backend_error(keys, &failure),
        AcquireError::Lost(why) => error(py, "lost", (keys, why)),
        AcquireError::QueueFull(key) => error(py, "queue_full", (decode(py, key.as_bytes())?,)),
        AcquireError::Deadlock(cycle) => {
            let steps = PyList::empty(py);
            for step in &cycle {
                let key = decode(py, step.key.as_bytes())?;
                steps.append((key, claim(py, &step.claim)?, step.holding))?;
            }
            error(py, "deadlock", (steps,))
        }
    })
}
