//! The base class of `Locks`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use keylatch::raw::{self, Settings};
use pyo3::prelude::*;

use crate::args::{self, Arg};
use crate::guard::Guard;
use crate::pending::Queued;
use crate::request::Request;
use crate::spec::Spec;
use crate::{bare, blocking, fork, report};

#[pyclass(frozen, subclass, module = "keylatch._native")]
pub struct Table {
    pub core: Arc<raw::Table>,
    pub warn_after: Option<Duration>,
}

/// An opened lock directory, for the constructor.
#[pyclass(frozen, module = "keylatch._native")]
pub struct Directory {
    #[pyo3(get)]
    path: PathBuf,
    core: Arc<raw::Table>,
}

#[pymethods]
impl Directory {
    #[new]
    fn new(py: Python, path: Option<PathBuf>) -> PyResult<Self> {
        fork::guard_lock_files();
        match raw::open_directory(path.as_deref()) {
            Ok((path, core)) => Ok(Self { path, core }),
            Err(error) => Err(report::error(py, "unavailable", (error.to_string(),))?),
        }
    }
}

/// Tells an argument that was left out from `None`.
enum Given<'py> {
    Default,
    Value(Option<Bound<'py, PyAny>>),
}

impl<'py> FromPyObject<'_, 'py> for Given<'py> {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self::Value((!value.is_none()).then(|| value.to_owned())))
    }
}

#[pymethods]
impl Table {
    #[new]
    #[pyo3(
        signature = (*, max_waiters=None, warn_after=Given::Default, detect_deadlocks=None, _directory=None),
        text_signature = "(*, max_waiters=None, warn_after=60.0, detect_deadlocks=True, _directory=None)"
    )]
    fn new(
        max_waiters: Arg,
        warn_after: Given,
        detect_deadlocks: Arg,
        _directory: Option<&Directory>,
    ) -> PyResult<Self> {
        let settings = Settings {
            max_waiters: max_waiters
                .map_or(Ok(usize::MAX), |n| args::count("max_waiters", n, 0))?,
            detect_deadlocks: detect_deadlocks.is_none()
                || args::flag("detect_deadlocks", detect_deadlocks)?,
        };
        let warn_after = match warn_after {
            Given::Default => Some(Duration::from_secs(60)),
            Given::Value(value) => args::seconds("warn_after", value.as_ref())?,
        };
        let core = _directory
            .map_or_else(|| Arc::new(raw::Table::new(settings)), |open| open.core.clone());
        Ok(Self { core: fork::register(core), warn_after })
    }

    /// Hold `keys` for the length of a `with` or `async with` block.
    #[pyo3(
        signature = (keys, *, shared=None, limit=None, timeout=None, label=None, reentrant=None),
        text_signature = "($self, keys, *, shared=False, limit=None, timeout=None, label=None, reentrant=False)"
    )]
    fn lock<'py>(
        slf: &Bound<'py, Self>,
        keys: &Bound<PyAny>,
        shared: Arg,
        limit: Arg,
        timeout: Arg,
        label: Arg,
        reentrant: Arg,
    ) -> PyResult<Bound<'py, Request>> {
        let spec = Spec::check(slf, keys, shared, limit, timeout, label, reentrant)?;
        bare::create(slf.py(), Request::new(spec))
    }

    /// Block until `keys` are held. The guard has no owner, so any thread may release it.
    #[pyo3(
        signature = (keys, *, shared=None, limit=None, timeout=None, label=None, reentrant=None),
        text_signature = "($self, keys, *, shared=False, limit=None, timeout=None, label=None, reentrant=False)"
    )]
    fn acquire<'py>(
        slf: &Bound<'py, Self>,
        keys: &Bound<PyAny>,
        shared: Arg,
        limit: Arg,
        timeout: Arg,
        label: Arg,
        reentrant: Arg,
    ) -> PyResult<Bound<'py, Guard>> {
        let spec = Spec::check(slf, keys, shared, limit, timeout, label, reentrant)?;
        blocking::hold(slf.py(), &spec, spec.as_thread(slf.py(), false)?)
    }

    /// Hold `keys` if that needs no wait; otherwise return `None`.
    #[pyo3(
        signature = (keys, *, shared=None, limit=None, label=None, reentrant=None),
        text_signature = "($self, keys, *, shared=False, limit=None, label=None, reentrant=False)"
    )]
    fn try_acquire<'py>(
        slf: &Bound<'py, Self>,
        keys: &Bound<PyAny>,
        shared: Arg,
        limit: Arg,
        label: Arg,
        reentrant: Arg,
    ) -> PyResult<Option<Bound<'py, Guard>>> {
        let (py, spec) =
            (slf.py(), &Spec::check(slf, keys, shared, limit, None, label, reentrant)?);
        let caller = spec.as_thread(py, false)?;
        if let Some(guard) = spec.try_hold(py, &caller)? {
            return Ok(Some(guard));
        }
        let queued = Queued::new(py, spec, false);
        if queued.try_outside(py, &caller)? { queued.collect(py, None) } else { Ok(None) }
    }

    /// Whether `key` has a holder.
    fn locked(&self, key: &Bound<PyAny>) -> PyResult<bool> {
        Ok(self.core.is_locked(&args::key("key", key)?))
    }

    /// Every key that is held or waited for, at one instant, sorted by key.
    fn snapshot<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let mut keys = self.core.snapshot();
        keys.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        report::snapshot(py, &keys)
    }

    #[getter(_settings)]
    fn settings(&self) -> (usize, Option<f64>, bool) {
        let Settings { max_waiters, detect_deadlocks } = self.core.settings();
        (max_waiters, self.warn_after.map(|span| span.as_secs_f64()), detect_deadlocks)
    }
}
