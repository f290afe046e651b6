//! A request between joining the queue and getting its guard.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use keylatch::Owner;
use keylatch::raw::{
    AcquireError, Acquisition, Actor, Callback, HoldOptions, Parker, Progress, Step, Table, Ticket,
    Timers, WaitOptions, generation, lock,
};
use pyo3::prelude::*;

use crate::caller::{self, Caller};
use crate::guard::Guard;
use crate::nesting::Nesting;
use crate::options::Options;
use crate::python_calls::{call, hook, in_finalizer};
use crate::{report, wake};

/// Python runs signal handlers only on the main thread, and only when that thread asks.
const SIGNAL_CHECKS: Duration = Duration::from_millis(20);

/// A request from when it joins the queue until its guard is handed out.
pub struct Queued {
    options: Options,
    caller: Caller,
    since: Instant,
    generation: u64,
    /// `None` before it has joined the queue, and once it has been collected or abandoned.
    state: Mutex<Option<(Ticket, Timers)>>,
}

/// What a waiter must do next.
enum Next {
    Collect,
    Sleep {
        at_most: Option<Duration>,
        is_answered: bool,
    },
}

impl Queued {
    pub fn new(py: Python, options: &Options, caller: Caller) -> Self {
        let options = options.clone_ref(py);
        let state = Mutex::default();
        Self {
            options,
            caller,
            since: Instant::now(),
            generation: generation(),
            state,
        }
    }

    /// Blocks the thread until it holds, open to signals.
    pub fn block(&self, py: Python) -> PyResult<Guard> {
        let parker = Parker::new();
        let guard = self.join_and_park(py, &parker);
        if guard.is_err() {
            self.abandon(py)?;
        }
        guard
    }

    fn join_and_park(&self, py: Python, parker: &Arc<Parker>) -> PyResult<Guard> {
        let suspends = caller::thread_and_scopes(py)?;
        self.join(py, &suspends, &Callback::to(parker.clone()))?;
        self.park(py, parker)?;
        self.collect(py, None)
    }

    fn park(&self, py: Python, parker: &Parker) -> PyResult<()> {
        // Most waits end within the first slice, and never ask which thread this is.
        let mut takes_signals = None;
        while let Next::Sleep { at_most, .. } = self.step(py, self.since.elapsed())? {
            let mut span = at_most;
            if takes_signals != Some(false) {
                span = Some(at_most.unwrap_or(Duration::MAX).min(SIGNAL_CHECKS));
            }
            let alarm = span.map(|span| Instant::now() + span);
            let was_notified = py.detach(|| parker.park(alarm));
            caller::in_callback_scope(py, || {
                py.check_signals()?;
                if !was_notified && takes_signals.is_none() {
                    takes_signals = Some(hook(py, "on_main_thread", ())?.is_truthy()?);
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Joins the queue. After an error, the caller must still call `abandon`.
    fn join(&self, py: Python, suspends: &[Actor], callback: &Callback) -> PyResult<()> {
        let Self {
            options, caller, ..
        } = self;
        let handle = options.handle.get();
        let timers = Timers {
            timeout: options.timeout,
            warn_after: handle.warn_after,
        };
        let wait = WaitOptions {
            suspends,
            timeout: options.timeout,
            callback,
        };
        let nesting = Nesting::of(py, options)?;
        let acquire = |keys: &[&[u8]], hold: &HoldOptions| {
            handle.with_core(py, |core| core.acquire(keys, &nesting.apply(hold), &wait))
        };
        let acquisition = match options.with_hold(py, caller.owner, acquire)? {
            Ok(acquisition) => acquisition,
            Err(error) => return Err(self.error(py, error)?),
        };
        // With a backend every request takes a moment, so the event is for those that queue here.
        let queues =
            matches!(&acquisition, Acquisition::Waiting(ticket) if !handle.core().is_held(ticket));
        let (Acquisition::Held(ticket) | Acquisition::Waiting(ticket)) = acquisition;
        *lock(&self.state) = Some((ticket, timers));
        if queues && options.wants_events(py)? {
            options.emit(py, "waiting", Duration::ZERO, None)?;
        }
        Ok(())
    }

    fn step(&self, py: Python, waited: Duration) -> PyResult<Next> {
        loop {
            if self.is_inherited() {
                let keys = self.options.keys.to_tuple(py)?;
                return Err(report::error(py, "forked", (keys,)));
            }
            let core = self.core();
            let step = lock(&self.state)
                .as_mut()
                .map(|(ticket, timers)| timers.step(core, ticket, waited));
            match step {
                None | Some(Step::Granted) => return Ok(Next::Collect),
                Some(Step::Sleep {
                    at_most,
                    is_answered,
                }) => {
                    return Ok(Next::Sleep {
                        at_most,
                        is_answered,
                    });
                }
                Some(Step::Failed(error)) => return Err(self.error(py, error)?),
                Some(Step::Warn {
                    ahead,
                    is_behind_borrower,
                }) => {
                    let ahead = report::snapshot(py, &ahead)?;
                    let why = hook(py, "why_slow", (ahead, is_behind_borrower))?;
                    self.options.emit(py, "slow", waited, Some(why))?;
                }
            }
        }
    }

    /// The guard of a granted request. `new_owner` replaces the one that it had.
    fn collect(&self, py: Python, new_owner: Option<Owner>) -> PyResult<Guard> {
        let Self {
            options, caller, ..
        } = self;
        let wants_events = options.wants_events(py)?;
        let Some(ticket) = self.take_ticket() else {
            let keys = options.keys.to_tuple(py)?;
            return Err(report::error(py, "passed_on", (keys,)));
        };
        let core = options.handle.get().core();
        let owner = new_owner.unwrap_or(caller.final_owner());
        if wants_events {
            core.assign(&ticket, new_owner.unwrap_or(caller.owner));
            return Guard::reported(py, options, ticket, self.since.elapsed(), owner);
        }
        if owner != caller.owner || new_owner.is_some() {
            core.assign(&ticket, owner);
        }
        Ok(Guard::new(py, options, ticket, None))
    }

    /// Withdraws the wait, or passes on the grant.
    fn abandon(&self, py: Python) -> PyResult<()> {
        let Some(ticket) = self.take_ticket() else {
            return Ok(());
        };
        self.options.handle.get().leave(py, ticket)?;
        if self.options.wants_events(py)? {
            self.options
                .emit(py, "gave_up", self.since.elapsed(), None)?;
        }
        Ok(())
    }

    fn take_ticket(&self) -> Option<Ticket> {
        if self.is_inherited() {
            return None;
        }
        let (ticket, _) = lock(&self.state).take()?;
        Some(ticket)
    }

    /// Whether this process was forked from the one that joined the queue.
    fn is_inherited(&self) -> bool {
        self.generation != generation()
    }

    fn core(&self) -> &Table {
        self.options.handle.get().core()
    }

    fn error(&self, py: Python, error: AcquireError) -> PyResult<PyErr> {
        report::acquire_error(self.options.keys.to_tuple(py)?, self.options.timeout, error)
    }
}

/// A wait that Python code drives. Dropping a handle to it abandons it, unless that handle was marked
/// as delivered. That is how a grant passes on when an event loop closes without running it.
#[pyclass(frozen, module = "keylatch._native")]
pub struct Wait {
    queued: Arc<Queued>,
    abandons: AtomicBool,
    is_answered: AtomicBool,
}

impl Wait {
    fn new(queued: Arc<Queued>) -> Self {
        Self {
            queued,
            abandons: AtomicBool::new(true),
            is_answered: AtomicBool::new(false),
        }
    }

    /// Joins the queue. On news, `wake` is called with another handle, on any thread.
    pub fn start(
        py: Python,
        queued: Queued,
        suspends: &[Actor],
        wake: Py<PyAny>,
    ) -> PyResult<Self> {
        let wait = Self::new(Arc::new(queued));
        let queued = Arc::downgrade(&wait.queued);
        // `wake` may be cut short by Ctrl-C, so it is tried again and must bear being called twice.
        let deliver = move |py: Python| {
            let handle = Py::new(py, Self::new(queued.upgrade()?)).ok()?;
            let mut interrupt = None;
            for _ in 0..3 {
                match call(wake.bind(py), (&handle,)) {
                    Ok(_) => break,
                    Err(error) => interrupt = Some(error),
                }
            }
            interrupt
        };
        wait.queued.join(py, suspends, &wake::callback(deliver))?;
        Ok(wait)
    }
}

#[pymethods]
impl Wait {
    /// `None` once it is granted. Otherwise the seconds after which to poll again, if no news comes.
    fn poll(&self, py: Python, waited: f64) -> PyResult<Option<f64>> {
        // Rounding must not leave it a nanosecond short of its deadline.
        let waited = Duration::try_from_secs_f64(waited + 1e-6).unwrap_or_default();
        let Next::Sleep {
            at_most,
            is_answered,
        } = self.queued.step(py, waited)?
        else {
            return Ok(None);
        };
        self.is_answered.store(is_answered, SeqCst);
        Ok(Some(
            at_most.map_or(f64::INFINITY, |span| span.as_secs_f64() + 1e-6),
        ))
    }

    /// Whether the last poll found that someone is in its way, and not that the backend is yet to say.
    #[getter]
    fn is_answered(&self) -> bool {
        self.is_answered.load(SeqCst)
    }

    fn collect(&self, py: Python) -> PyResult<Guard> {
        self.queued.collect(py, None)
    }

    /// Records that the grant is on its way to a worker, so that it no longer needs this thread.
    fn hand_over(&self) {
        if let Some((ticket, _)) = &*lock(&self.queued.state) {
            self.queued.core().assign(ticket, Owner::NOBODY);
        }
    }

    /// The guard of a batch's item, owned by this thread and `task`.
    fn adopt(&self, py: Python, task: Option<Actor>) -> PyResult<Guard> {
        let owner = Owner::new(Some(caller::thread(py)?), task);
        self.queued.collect(py, Some(owner))
    }

    /// Whether it has its keys. It changes nothing, so any thread may ask.
    fn is_granted(&self) -> bool {
        match &*lock(&self.queued.state) {
            Some((ticket, _)) => matches!(self.queued.core().progress(ticket), Progress::Granted),
            None => false,
        }
    }

    /// Whether it has been collected or abandoned.
    #[getter]
    fn is_over(&self) -> bool {
        lock(&self.queued.state).is_none()
    }

    fn abandon(&self, py: Python) -> PyResult<()> {
        self.queued.abandon(py)
    }

    fn mark_delivered(&self) {
        self.abandons.store(false, SeqCst);
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        if *self.abandons.get_mut() && !self.queued.is_inherited() && !self.is_over() {
            in_finalizer(|py| self.queued.abandon(py));
        }
    }
}
