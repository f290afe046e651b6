//! The base class of `Locks`.

use std::path::PathBuf;
use std::time::Duration;

use keylatch::backend::{BackendError, BackendErrorKind};
use keylatch::raw::{self, HelperSettings, PerProcess, Settings, SharedTable, WARN_AFTER};
use keylatch_config::{Config, variables};
use pyo3::exceptions::{PyTimeoutError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};

use crate::args::{self, Arg};
use crate::caller::Caller;
use crate::guard::Guard;
use crate::handle::Handle;
use crate::options::Options;
use crate::report;
use crate::request::Request;

/// The native base class of `Locks`.
#[pyclass(frozen, subclass, extends = Handle, module = "keylatch._native")]
pub struct Table;

/// Which table of the process a `Locks` is for.
#[derive(FromPyObject)]
enum Shared<'py> {
    Named(Bound<'py, PyString>),
    /// The executable, the URL and the lease.
    Remote(PathBuf, String, Bound<'py, PyAny>),
    Directory((PathBuf,)),
}

impl Shared<'_> {
    fn check(self) -> PyResult<SharedTable> {
        Ok(match self {
            Self::Named(name) => SharedTable::Named(args::encode(&name)?.into()),
            Self::Directory((path,)) => SharedTable::Directory(path),
            Self::Remote(program, url, ttl) => {
                let ttl = args::seconds("ttl", Some(&ttl))?.unwrap_or(Duration::MAX);
                let ttl = raw::check_ttl(ttl)
                    .map_err(|error| PyValueError::new_err(error.to_string()))?;
                SharedTable::Remote(HelperSettings { program, url, ttl })
            }
        })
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
        if value.is_none() {
            return Ok(Self::Value(None));
        }
        Ok(Self::Value(Some(value.to_owned())))
    }
}

/// Creates a lock directory if need be, and returns its one true path.
#[pyfunction]
pub fn prepare_directory(py: Python, path: Option<PathBuf>) -> PyResult<std::ffi::OsString> {
    let prepared = py.detach(|| raw::prepare_directory(path.as_deref()));
    prepared
        .map(PathBuf::into_os_string)
        .map_err(|error| report::backend_error(PyTuple::empty(py), &error))
}

/// The store that the commands would lock in from this folder, if any, and the warnings for the user.
#[pyfunction]
pub fn default_url(py: Python) -> PyResult<(Option<String>, Vec<String>)> {
    py.detach(Config::url_here).map_err(|why| refusal(py, &why))
}

/// The store that a URL means in a folder, by default this one. Only `backend` depends on that.
#[pyfunction]
pub fn resolve_url(py: Python, url: &str, folder: Option<PathBuf>) -> PyResult<String> {
    let resolve = || match folder {
        Some(folder) => keylatch_config::resolve_url_in(url, folder),
        None => keylatch_config::resolve_url(url),
    };
    py.detach(resolve).map_err(|why| refusal(py, &why))
}

fn refusal(py: Python, why: &keylatch_config::Error) -> PyErr {
    let error = BackendError::new(BackendErrorKind::Refused, why.to_string());
    report::backend_error(PyTuple::empty(py), &error)
}

#[pymethods]
#[allow(
    clippy::too_many_arguments,
    reason = "they are the keyword arguments of Python"
)]
impl Table {
    #[new]
    #[pyo3(
        signature = (*, max_waiters=None, warn_after=Given::Default, detect_deadlocks=None, on_event=None, call_sites=None, _shared=None),
        text_signature = "(*, max_waiters=None, warn_after=60.0, detect_deadlocks=True, on_event=None, call_sites=False, _shared=None)"
    )]
    fn new(
        max_waiters: Arg,
        warn_after: Given,
        detect_deadlocks: Arg,
        on_event: Arg,
        call_sites: Arg,
        _shared: Option<Shared>,
    ) -> PyResult<PyClassInitializer<Self>> {
        if let Some(listener) = on_event.filter(|listener| !listener.is_callable()) {
            return Err(args::wrong_type("on_event", "a function", listener));
        }
        let handle = Handle {
            core: PerProcess::new(),
            shared: _shared.map(Shared::check).transpose()?,
            settings: Settings {
                max_waiters: max_waiters
                    .map_or(Ok(usize::MAX), |n| args::count("max_waiters", n, 0))?,
                detect_deadlocks: detect_deadlocks.is_none()
                    || args::flag("detect_deadlocks", detect_deadlocks)?,
            },
            warn_after: match warn_after {
                Given::Default => Some(WARN_AFTER),
                Given::Value(value) => args::seconds("warn_after", value.as_ref())?,
            },
            on_event: on_event.map(|listener| listener.clone().unbind()),
            call_sites: args::flag("call_sites", call_sites)?
                || variables::CALL_SITES.get().is_some_and(|on| on == "1"),
        };
        Ok(PyClassInitializer::from(handle).add_subclass(Self))
    }

    /// Hold `keys` for the length of a `with` or `async with` block.
    ///
    /// `keys` is one string, or several that are taken together.
    ///
    /// Args:
    ///     shared: Accept any number of other holders, as a reader does. Not with `limit`.
    ///     limit: Accept this many holders, counting this one. The default is 1.
    ///     timeout: The seconds to wait before `LockTimeoutError`. Zero means only if free now.
    ///     label: Names the request in snapshots, errors and logs.
    ///     reentrant: Borrow each key that `within` or one of the caller's own blocks holds, in
    ///         place of queueing for it. Borrowers of one hold take turns.
    ///     within: A guard that will not be released until this request is done.
    #[pyo3(
        signature = (keys, *, shared=None, limit=None, timeout=None, label=None, reentrant=None, within=None),
        text_signature = "($self, keys, *, shared=False, limit=None, timeout=None, label=None, reentrant=False, within=None)"
    )]
    fn lock(
        slf: &Bound<Self>,
        keys: &Bound<PyAny>,
        shared: Arg,
        limit: Arg,
        timeout: Arg,
        label: Arg,
        reentrant: Arg,
        within: Arg,
    ) -> PyResult<Request> {
        let mut options = Options::check(
            slf.as_super(),
            keys,
            [shared, limit, timeout, label, reentrant],
        )?;
        if let Some(guard) = within {
            if !guard.is_instance_of::<Guard>() {
                return Err(args::wrong_type("within", "a guard", guard));
            }
            options.within = Some(guard.clone().unbind());
        }
        Ok(Request::new(options))
    }

    /// Block until `keys` are held. The guard has no owner, so any thread may release it.
    ///
    /// The options are those of `lock`.
    #[pyo3(
        signature = (keys, *, shared=None, limit=None, timeout=None, label=None, reentrant=None, within=None),
        text_signature = "($self, keys, *, shared=False, limit=None, timeout=None, label=None, reentrant=False, within=None)"
    )]
    fn acquire<'py>(
        slf: &Bound<'py, Self>,
        keys: &Bound<PyAny>,
        shared: Arg,
        limit: Arg,
        timeout: Arg,
        label: Arg,
        reentrant: Arg,
        within: Arg,
    ) -> PyResult<Bound<'py, Guard>> {
        let request = Self::lock(slf, keys, shared, limit, timeout, label, reentrant, within)?;
        let caller = Caller::blocking(slf.py(), false)?;
        Request::hold_blocking(&Bound::new(slf.py(), request)?, caller)
    }

    /// Hold `keys` if that needs no wait; otherwise return `None`.
    ///
    /// The options are those of `lock`, without `timeout`.
    #[pyo3(
        signature = (keys, *, shared=None, limit=None, label=None, reentrant=None, within=None),
        text_signature = "($self, keys, *, shared=False, limit=None, label=None, reentrant=False, within=None)"
    )]
    fn try_acquire<'py>(
        slf: &Bound<'py, Self>,
        keys: &Bound<PyAny>,
        shared: Arg,
        limit: Arg,
        label: Arg,
        reentrant: Arg,
        within: Arg,
    ) -> PyResult<Option<Bound<'py, Guard>>> {
        let py = slf.py();
        let mut request = Self::lock(slf, keys, shared, limit, None, label, reentrant, within)?;
        let caller = Caller::blocking(py, false)?;
        if !slf.as_super().get().core().has_backend() {
            let guard = request.try_hold(py, &caller)?;
            return guard.map(|guard| Bound::new(py, guard)).transpose();
        }
        request.options.timeout = Some(Duration::ZERO);
        match Request::hold_blocking(&Bound::new(py, request)?, caller) {
            Err(error) if error.is_instance_of::<PyTimeoutError>(py) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Whether `key` has a holder.
    fn locked(slf: &Bound<Self>, key: &Bound<PyAny>) -> PyResult<bool> {
        let py = slf.py();
        let key = args::key("key", key)?;
        let handle = slf.as_super().get();
        let is_locked = handle.with_core(py, |core| core.is_locked(&key));
        is_locked.map_err(|error| report::backend_error(PyTuple::empty(py), &error))
    }

    /// Every key that is held or waited for, at one instant, sorted by key.
    fn snapshot<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let py = slf.py();
        let handle = slf.as_super().get();
        match handle.with_core(py, raw::Table::snapshot) {
            Ok(keys) => report::snapshot(py, &keys),
            Err(error) => Err(report::backend_error(PyTuple::empty(py), &error)),
        }
    }

    /// End the helper and the session of a table on a store. Its holds are lost, and its next use
    /// connects again. Other tables have nothing to close.
    fn close(slf: &Bound<Self>) {
        slf.as_super().get().with_core(slf.py(), raw::Table::close);
    }

    #[getter(_is_in_store)]
    fn is_in_store(slf: &Bound<Self>) -> bool {
        slf.as_super().get().is_in_store()
    }

    #[getter(_settings)]
    fn settings<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        let Handle {
            settings,
            warn_after,
            on_event,
            call_sites,
            ..
        } = slf.as_super().get();
        let warn_after = warn_after.map(|span| span.as_secs_f64());
        (
            warn_after,
            on_event,
            call_sites,
            settings.max_waiters,
            settings.detect_deadlocks,
        )
            .into_pyobject(slf.py())
    }
}
