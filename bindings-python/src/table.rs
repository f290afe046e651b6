//! The base class of `Locks`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use keylatch::raw::{self, Settings};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::args::{self, Arg, Keys};
use crate::guard::Guard;
use crate::request::{Request, Spec};
use crate::{blocking, report};

#[pyclass(frozen, subclass, module = "keylatch._native")]
pub struct Table {
    pub core: Arc<raw::Table>,
    pub warn_after: Option<Duration>,
}

/// Every table, for [`after_fork`].
static TABLES: Mutex<Vec<Weak<raw::Table>>> = Mutex::new(Vec::new());

/// How many times this process, or an ancestor, was the child of a fork.
pub static FORKS: AtomicU64 = AtomicU64::new(0);

/// A child starts with empty tables: the threads that would have released its keys are gone.
#[pyfunction]
pub fn after_fork() {
    FORKS.fetch_add(1, Relaxed);
    TABLES.lock().iter().filter_map(Weak::upgrade).for_each(|table| table.forget_all());
}

fn register(table: raw::Table) -> Arc<raw::Table> {
    let table = Arc::new(table);
    let mut tables = TABLES.lock();
    if tables.len() == tables.capacity() {
        tables.retain(|table| table.strong_count() > 0);
        let live = tables.len();
        tables.reserve(live);
    }
    tables.push(Arc::downgrade(&table));
    table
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
        signature = (*, max_waiters=None, warn_after=Given::Default, detect_deadlocks=None),
        text_signature = "(*, max_waiters=None, warn_after=60.0, detect_deadlocks=True)"
    )]
    fn new(max_waiters: Arg, warn_after: Given, detect_deadlocks: Arg) -> PyResult<Self> {
        let settings = Settings {
            max_waiters: max_waiters.map_or(Ok(usize::MAX), |n| args::count("max_waiters", n, 0))?,
            detect_deadlocks: detect_deadlocks.is_none()
                || args::flag("detect_deadlocks", detect_deadlocks)?,
        };
        let warn_after = match warn_after {
            Given::Default => Some(Duration::from_secs(60)),
            Given::Value(value) => args::seconds("warn_after", value.as_ref())?,
        };
        Ok(Self { core: register(raw::Table::new(settings)), warn_after })
    }

    /// Hold `keys` for the length of a `with` or `async with` block.
    #[pyo3(
        signature = (keys, *, shared=None, limit=None, timeout=None, label=None, reentrant=None),
        text_signature = "($self, keys, *, shared=False, limit=None, timeout=None, label=None, reentrant=False)"
    )]
    fn lock(
        slf: &Bound<Self>,
        keys: &Bound<PyAny>,
        shared: Arg,
        limit: Arg,
        timeout: Arg,
        label: Arg,
        reentrant: Arg,
    ) -> PyResult<Request> {
        Ok(Request::new(Spec {
            table: slf.clone().unbind(),
            keys: Keys::new(keys)?,
            limit: args::limit(args::flag("shared", shared)?, limit)?,
            timeout: args::seconds("timeout", timeout)?,
            label: args::label(label)?,
            reentrant: args::flag("reentrant", reentrant)?,
        }))
    }

    /// Block until `keys` are held. The guard has no owner, so any thread may release it.
    #[pyo3(
        signature = (keys, *, shared=None, limit=None, timeout=None, label=None, reentrant=None),
        text_signature = "($self, keys, *, shared=False, limit=None, timeout=None, label=None, reentrant=False)"
    )]
    fn acquire(
        slf: &Bound<Self>,
        keys: &Bound<PyAny>,
        shared: Arg,
        limit: Arg,
        timeout: Arg,
        label: Arg,
        reentrant: Arg,
    ) -> PyResult<Guard> {
        let request = Self::lock(slf, keys, shared, limit, timeout, label, reentrant)?;
        blocking::hold(slf.py(), &request.spec, request.spec.as_thread(slf.py(), false)?)
    }

    /// Hold `keys` if that needs no wait; otherwise return `None`.
    #[pyo3(
        signature = (keys, *, shared=None, limit=None, label=None, reentrant=None),
        text_signature = "($self, keys, *, shared=False, limit=None, label=None, reentrant=False)"
    )]
    fn try_acquire(
        slf: &Bound<Self>,
        keys: &Bound<PyAny>,
        shared: Arg,
        limit: Arg,
        label: Arg,
        reentrant: Arg,
    ) -> PyResult<Option<Guard>> {
        let request = Self::lock(slf, keys, shared, limit, None, label, reentrant)?;
        request.spec.try_hold(slf.py(), &request.spec.as_thread(slf.py(), false)?)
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
