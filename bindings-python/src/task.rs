//! The start of a task's request. For asyncio it runs no Python code if the keys are free.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

use crate::bare::{self, Bare, Value, in_pyo3};
use crate::foreign::{self, call, call_method};
use crate::guard::Guard;
use crate::request::{Request, try_as_task};
use crate::task_numbers::task_number;
use crate::waiter::Waiter;

/// From `_tasks.py`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Hooks {
    hold_elsewhere: Py<PyAny>,
    pub post_from_afar: Py<PyAny>,
    pub watch: Py<PyAny>,
    current_task: Py<PyAny>,
    pub running_loop: Py<PyAny>,
    running: Option<Py<PyDict>>,
}

#[inline]
pub fn hooks(py: Python) -> PyResult<&'static Hooks> {
    static HOOKS: OnceLock<Hooks> = OnceLock::new();
    let load = || {
        let hooks = foreign::import(py, c"keylatch._tasks")?.getattr("NATIVE_HOOKS")?.extract()?;
        Ok(HOOKS.get_or_init(|| hooks))
    };
    HOOKS.get().map_or_else(|| in_pyo3(py, load), Ok)
}

impl Hooks {
    /// The running asyncio task.
    #[inline]
    fn task<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        if let Some(task) = self.task_of_first_loop(py) {
            return Ok(Some(task));
        }
        match call(self.current_task.bind(py), ()) {
            Ok(task) => Ok(Some(task).filter(|task| !task.is_none())),
            Err(error) => in_pyo3(py, || {
                let has_no_loop = error.value(py).is_exact_instance_of::<PyRuntimeError>();
                if has_no_loop { Ok(None) } else { Err(error) }
            }),
        }
    }

    /// With more loops than one, asking Python is quicker than searching.
    #[inline]
    fn task_of_first_loop<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyAny>> {
        // The last loop that was seen to run here, and its `_thread_id` then. That alone would not
        // do: a fork leaves loops behind in mid-step, and new threads get their threads' idents.
        thread_local!(static OURS: Cell<(usize, i64)> = const { Cell::new((0, 0)) });
        /// Some loop, such as uvloop's, does not say. Finding that out each time would be slow.
        static SECRETIVE: AtomicBool = AtomicBool::new(false);
        let running = self.running.as_ref().filter(|_| !SECRETIVE.load(Relaxed))?;
        let (event_loop, task) = running.bind(py).iter().next()?;
        let thread = event_loop.getattr(intern!(py, "_thread_id")).and_then(|id| id.extract());
        let thread: i64 = thread.inspect_err(|_| SECRETIVE.store(true, Relaxed)).ok()?;
        let seen = (event_loop.as_ptr() as usize, thread);
        if OURS.get() != seen {
            self.running_loop.bind(py).call0().ok().filter(|ours| ours.is(&event_loop))?;
            OURS.set(seen);
        }
        Some(task)
    }
}

/// What `__aenter__` and `__aexit__` return. A request takes its place when this is awaited.
pub enum Awaitable {
    Hold {
        request: Py<Request>,
        scoped: bool,
        /// From `start` until `finish`, if the keys were free.
        guard: Mutex<Option<Py<Guard>>>,
    },
    Guard(Py<Guard>),
    Nothing,
}

/// Something to await for a guard that has no owner.
#[pyfunction]
pub fn acquiring(py: Python<'_>, request: Py<Request>) -> PyResult<Bound<'_, Awaitable>> {
    bare::create(py, Awaitable::hold(request, false))
}

impl Awaitable {
    #[inline(always)]
    pub fn hold(request: Py<Request>, scoped: bool) -> Self {
        Self::Hold { request, scoped, guard: Mutex::new(None) }
    }

    #[inline(always)]
    pub fn nothing(py: Python<'_>) -> PyResult<Bound<'_, Self>> {
        static NOTHING: PyOnceLock<Py<Awaitable>> = PyOnceLock::new();
        let create = || bare::create(py, Self::Nothing).map(Bound::unbind);
        Ok(NOTHING.get_or_try_init(py, create)?.bind(py).clone())
    }

    /// `__await__`. Unless there is a wait, the iterator that it returns is this object.
    #[inline(always)]
    pub fn start<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let (py, Self::Hold { request, scoped, guard }) = (slf.py(), slf.value()) else {
            return Ok(slf.clone().into_any());
        };
        let (hooks, request) = (hooks(py)?, request.bind(py));
        let Some(task) = hooks.task(py)? else {
            let coroutine = call(hooks.hold_elsewhere.bind(py), (request, *scoped))?;
            return coroutine.call_method0(intern!(py, "__await__"));
        };
        let number = task_number(&task)?;
        let Some(held) = try_as_task(request, number, *scoped)? else {
            let event_loop = call_method(&task, intern!(py, "get_loop"), ())?.unbind();
            return Ok(
                Bound::new(py, Waiter::new(request, number, *scoped, event_loop))?.into_any()
            );
        };
        let unclaimed = guard.lock().replace(held.unbind());
        unclaimed.into_iter().for_each(|guard| guard.drop_ref(py));
        Ok(slf.clone().into_any())
    }

    /// The result that `__next__` ends with.
    #[inline(always)]
    pub fn finish<'py>(&self, py: Python<'py>) -> Option<Bound<'py, Guard>> {
        match self {
            Self::Hold { guard, .. } => guard.lock().take().map(|guard| guard.into_bound(py)),
            Self::Guard(guard) => Some(guard.bind(py).clone()),
            Self::Nothing => None,
        }
    }
}

impl Bare for Awaitable {
    #[inline(always)]
    fn discard(self, py: Python) {
        match self {
            Self::Hold { request, guard, .. } => {
                guard.into_inner().into_iter().for_each(|guard| guard.drop_ref(py));
                request.drop_ref(py);
            }
            Self::Guard(guard) => guard.drop_ref(py),
            Self::Nothing => {}
        }
    }
}
