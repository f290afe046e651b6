//! A task's fast path, which runs no Python code. Everything else is in `_tasks.py`.

use std::sync::OnceLock;

use keylatch::raw::Actor;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyWeakrefReference};

use crate::request::{Request, try_as_task};

/// From `_tasks.py`, which says what each is.
struct Hooks {
    hold: Py<PyAny>,
    ready: Py<PyAny>,
    current_task: Py<PyAny>,
    running: Option<Py<PyDict>>,
    get_ident: Py<PyAny>,
    numbers: Py<PyDict>,
}

fn hooks(py: Python) -> PyResult<&'static Hooks> {
    static HOOKS: OnceLock<Hooks> = OnceLock::new();
    if let Some(hooks) = HOOKS.get() {
        return Ok(hooks);
    }
    let (hold, ready, current_task, running, get_ident, numbers) =
        py.import("keylatch._tasks")?.getattr("NATIVE_HOOKS")?.extract()?;
    Ok(HOOKS.get_or_init(|| Hooks { hold, ready, current_task, running, get_ident, numbers }))
}

impl Hooks {
    /// The number of the running asyncio task, if it has one already.
    fn known_task(&self, py: Python) -> Option<Actor> {
        let task = match &self.running {
            None => self.current_task.bind(py).call0().ok()?,
            Some(running) => {
                let ident = self.get_ident.bind(py).call0().ok()?;
                let is_ours = |thread: Bound<PyAny>| thread.eq(&ident).unwrap_or(false);
                // With more loops than one, asking Python is quicker than searching.
                let (event_loop, task) = running.bind(py).iter().next()?;
                event_loop.getattr(intern!(py, "_thread_id")).is_ok_and(is_ours).then_some(task)?
            }
        };
        self.numbers.bind(py).get_item(PyWeakrefReference::new(&task).ok()?).ok()??.extract().ok()
    }
}

/// What `__aenter__` returns. The request takes its place when this is awaited.
#[pyclass(frozen, module = "keylatch._native")]
pub struct Entering(pub Py<Request>);

#[pymethods]
impl Entering {
    fn __await__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (hooks, request) = (hooks(py)?, self.0.bind(py));
        match hooks
            .known_task(py)
            .map(|task| try_as_task(request, task, true))
            .transpose()?
            .flatten()
        {
            Some(guard) => hooks.ready.bind(py).call1((guard,)),
            None => hooks.hold.bind(py).call1((request,))?.call_method0(intern!(py, "__await__")),
        }
    }
}
