//! An asyncio task's wait: the iterator that it awaits and, in place of a `Future`, what that yields.
//!
//! A `Future` reaches its task through a second callback, and a loop that closed between the two
//! would strand the grant. Here the one callback that carries the grant also resumes the task, and
//! if the loop drops that callback, the grant passes on. `_asyncio_wait.py` has the timers.

use std::sync::Arc;
use std::sync::atomic::{
    AtomicBool,
    Ordering::{Relaxed, SeqCst},
};

use keylatch::raw::Actor;
use parking_lot::Mutex;
use pyo3::exceptions::PyStopIteration;
use pyo3::exceptions::asyncio::CancelledError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::bare::Value;
use crate::foreign::{call, call_method};
use crate::pending::{Pending, Queued};
use crate::request::Request;
use crate::task::hooks;
use crate::wake;

#[pyclass(frozen, module = "keylatch._native")]
pub struct Waiter {
    request: Py<Request>,
    task: Actor,
    queued: Arc<Queued>,
    event_loop: Py<PyAny>,
    /// Whether it has joined the queue.
    started: AtomicBool,
    blocking: AtomicBool,
    /// No Python code runs under it, so the collector never finds it locked.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    done: bool,
    error: Option<Py<PyAny>>,
    /// The task's next step, and the context that it runs in.
    resume: Option<[Py<PyAny>; 2]>,
    timer: Option<Py<PyAny>>,
    /// The waits that are due a warning, this one among them.
    watched: Option<Py<PyDict>>,
}

impl Waiter {
    pub fn new(request: &Bound<Request>, task: Actor, scoped: bool, event_loop: Py<PyAny>) -> Self {
        Self {
            request: request.clone().unbind(),
            task,
            queued: Arc::new(Queued::new(request.py(), &request.value().spec, scoped)),
            event_loop,
            started: AtomicBool::new(false),
            blocking: AtomicBool::new(false),
            state: Mutex::default(),
        }
    }

    /// Sends the grant to the loop. It runs on whichever thread made room.
    pub fn post(slf: &Bound<Self>, grant: &Py<Pending>) -> PyResult<()> {
        let (py, event_loop) = (slf.py(), slf.get().event_loop.bind(slf.py()));
        let hooks = hooks(py)?;
        match hooks.running_loop.bind(py).call0()?.is(event_loop) {
            true => call_method(event_loop, intern!(py, "call_soon"), (slf, grant)).map(drop),
            false => call(hooks.post_from_afar.bind(py), (event_loop, slf, grant)).map(drop),
        }
    }

    /// Joins the queue and sets the timers. Returns whether it needs no wait after all.
    fn start(slf: &Bound<Self>) -> PyResult<bool> {
        let (py, Self { task, queued, event_loop, state, .. }) = (slf.py(), slf.get());
        let caller = queued.spec.as_task(py, *task, queued.scoped)?;
        let callback = wake::callback(queued.clone(), slf.clone().into_any().unbind());
        if queued.join(py, &caller, &[*task], callback)? {
            return Ok(true);
        }
        if let Some(timeout) = queued.spec.timeout {
            let arguments = (timeout.as_secs_f64(), slf.getattr(intern!(py, "time_out"))?);
            let timer = call_method(event_loop.bind(py), intern!(py, "call_later"), arguments)?;
            state.lock().timer = Some(timer.unbind());
        }
        if let Some(span) = queued.spec.table.get().warn_after {
            let watched = call(hooks(py)?.watch.bind(py), (event_loop, span.as_secs_f64(), slf))?;
            let watched = watched.cast_into()?.unbind();
            state.lock().watched = Some(watched);
        }
        Ok(false)
    }

    /// The guard, once the task has been resumed, or `None` if it is yet to wait.
    fn step<'py>(slf: &Bound<'py, Self>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (py, this) = (slf.py(), slf.get());
        let held_at_once = !this.started.swap(true, Relaxed) && Self::start(slf)?;
        if !held_at_once && !this.done() {
            this.blocking.store(true, Relaxed);
            return Ok(None);
        }
        let error = this.state.lock().error.take();
        if let Some(error) = error {
            return Err(PyErr::from_value(error.into_bound(py)));
        }
        // Ctrl-C can strike in there, so it comes while the grant can still pass on.
        Self::stop(slf)?;
        Ok(Some(this.queued.hand_to(this.request.bind(py), this.task)?.into_any()))
    }

    /// Lets go of the task and the timers.
    fn stop(slf: &Bound<Self>) -> PyResult<()> {
        let (py, ended) = (slf.py(), State { done: true, ..State::default() });
        let State { timer, watched, .. } = std::mem::replace(&mut *slf.get().state.lock(), ended);
        if let Some(watched) = watched {
            // It is no longer there if it has had its warning.
            drop(watched.bind(py).del_item(slf));
        }
        timer.map_or(Ok(()), |timer| {
            call_method(timer.bind(py), intern!(py, "cancel"), ()).map(drop)
        })
    }

    /// Ends the wait with `error`, unless it is over. Returns whether it did.
    fn fail(&self, error: Py<PyAny>) -> bool {
        let mut state = self.state.lock();
        let is_news = !std::mem::replace(&mut state.done, true);
        if is_news {
            state.error = Some(error);
        }
        is_news
    }
}

#[pymethods]
impl Waiter {
    /// Resumes the task. The loop calls this, with the grant if there is one.
    #[pyo3(signature = (_grant=None, /))]
    fn __call__(slf: &Bound<Self>, _grant: Option<&Bound<PyAny>>) -> PyResult<()> {
        let resume = {
            let mut state = slf.get().state.lock();
            state.done = true;
            state.resume.take()
        };
        let Some([step, context]) = resume else { return Ok(()) };
        call_method(context.bind(slf.py()), intern!(slf.py(), "run"), (step, slf)).map(drop)
    }

    fn time_out(slf: &Bound<Self>) -> PyResult<()> {
        let (py, this) = (slf.py(), slf.get());
        if this.done() || this.queued.woken.load(SeqCst) {
            return Ok(());
        }
        this.fail(this.queued.timeout_error(py)?.into_value(py).into_any());
        Self::__call__(slf, None)
    }

    fn warn(&self, py: Python) -> PyResult<()> {
        self.queued.warn(py)
    }

    // What `await` asks of an iterator.

    fn __iter__(slf: Bound<Self>) -> Bound<Self> {
        slf
    }

    fn __next__(slf: Bound<Self>) -> PyResult<Bound<Self>> {
        match Self::step(&slf) {
            Ok(None) => Ok(slf),
            Ok(Some(guard)) => Err(PyStopIteration::new_err(guard.unbind())),
            Err(error) => Self::close(&slf).and(Err(error)),
        }
    }

    #[pyo3(signature = (_value, /))]
    fn send<'py>(slf: Bound<'py, Self>, _value: &Bound<PyAny>) -> PyResult<Bound<'py, Self>> {
        Self::__next__(slf)
    }

    #[pyo3(signature = (*error))]
    fn throw(slf: &Bound<Self>, error: &Bound<PyTuple>) -> PyResult<()> {
        Self::close(slf)?;
        let value = error.get_item(1).ok().filter(|value| !value.is_none());
        Err(PyErr::from_value(value.map_or_else(|| error.get_item(0), Ok)?))
    }

    /// Leaves the queue, or passes on a grant that was not collected.
    fn close(slf: &Bound<Self>) -> PyResult<()> {
        slf.get().queued.abandon(slf.py()).and(Self::stop(slf))
    }

    // What `asyncio.Task` asks of a future.

    #[getter(_asyncio_future_blocking)]
    fn blocking(&self) -> bool {
        self.blocking.load(Relaxed)
    }

    #[setter(_asyncio_future_blocking)]
    fn set_blocking(&self, blocking: bool) {
        self.blocking.store(blocking, Relaxed);
    }

    fn get_loop(&self, py: Python) -> Py<PyAny> {
        self.event_loop.clone_ref(py)
    }

    #[pyo3(signature = (step, /, *, context))]
    fn add_done_callback(&self, step: Py<PyAny>, context: Py<PyAny>) {
        let _old = self.state.lock().resume.replace([step, context]);
    }

    #[pyo3(signature = (msg=None))]
    fn cancel(slf: &Bound<Self>, msg: Option<&Bound<PyAny>>) -> PyResult<bool> {
        let (py, this) = (slf.py(), slf.get());
        let kind = py.get_type::<CancelledError>();
        let error = msg.map_or_else(|| kind.call0(), |msg| kind.call1((msg,)))?;
        let is_news = this.fail(error.unbind());
        if is_news {
            call_method(this.event_loop.bind(py), intern!(py, "call_soon"), (slf,))?;
        }
        Ok(is_news)
    }

    fn done(&self) -> bool {
        self.state.lock().done
    }

    /// `__next__` raises. From here, the traceback would lead back to the task.
    fn result(&self) {}

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.event_loop)?;
        let Some(state) = self.state.try_lock() else { return Ok(()) };
        let State { error, resume, timer, watched, .. } = &*state;
        visit.call(watched)?;
        resume.iter().flatten().chain(error).chain(timer).try_for_each(|object| visit.call(object))
    }

    fn __clear__(&self) {
        let _old = std::mem::take(&mut *self.state.lock());
    }
}
