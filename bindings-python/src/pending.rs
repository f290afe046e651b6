//! A request between joining the queue and getting its guard.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use keylatch::raw::{Actor, Ask, Callback, Entry, Patience, Ticket};
use keylatch::{KeyInfo, Owner};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::bare::Value;
use crate::guard::Guard;
use crate::request::Request;
use crate::spec::{Caller, Spec};
use crate::{caller, events, report, wake};

pub struct Queued {
    pub spec: Spec,
    pub since: Instant,
    /// Set just before `wake` is called. Never set along with `held_at_once`.
    pub woken: AtomicBool,
    held_at_once: AtomicBool,
    pub scoped: bool,
    /// `None` before it has joined the queue, and once it has been collected or abandoned.
    ticket: Mutex<Option<Ticket>>,
}

impl Queued {
    pub fn new(py: Python, spec: &Spec, scoped: bool) -> Self {
        Self {
            spec: spec.clone_ref(py),
            since: Instant::now(),
            woken: AtomicBool::new(false),
            held_at_once: AtomicBool::new(false),
            scoped,
            ticket: Mutex::new(None),
        }
    }

    /// Returns whether it was granted at once. After an error it must still be abandoned.
    pub fn join(
        &self,
        py: Python,
        caller: &Caller,
        suspends: &[Actor],
        callback: Callback,
    ) -> PyResult<bool> {
        let Spec { table, keys, timeout, label, .. } = &self.spec;
        let core = &table.get().core;
        if timeout.is_some_and(|timeout| timeout.is_zero()) {
            if self.try_outside(py, caller)? {
                return Ok(true);
            }
            let ahead = keys.with_bytes(py, |keys| core.claims_on(keys))?;
            return Err(report::timed_out(py, keys, 0.0, &ahead)?);
        }
        let patience = Patience { suspends, timed: timeout.is_some(), callback: &callback };
        let request = |keys: &[&[u8]], ask: &Ask| core.request(keys, ask, &patience);
        let (ticket, held) =
            match self.spec.with_ask(py, caller.owner, &caller.reenters, request)? {
                Ok(Entry::Held(ticket)) => (ticket, true),
                Ok(Entry::Waiting(ticket)) => (ticket, false),
                Err(refusal) => return Err(report::refused(py, refusal)?),
            };
        *self.ticket.lock() = Some(ticket);
        if !held && !events::is_known_off() && caller::in_interlude(py, || events::debugging(py))? {
            events::emit(py, "waiting", (keys.to_tuple(py)?, label))?;
        }
        Ok(held)
    }

    /// Finishes a try that the fast path could not decide. Returns whether it holds.
    pub fn try_outside(&self, py: Python, caller: &Caller) -> PyResult<bool> {
        let core = &self.spec.table.get().core;
        match self
            .spec
            .with_ask(py, caller.owner, &caller.reenters, |keys, ask| core.try_outside(keys, ask))?
        {
            Ok(ticket) => Ok(ticket.map(|ticket| *self.ticket.lock() = Some(ticket)).is_some()),
            Err(refusal) => Err(report::refused(py, refusal)?),
        }
    }

    /// The guard of a granted request, unless it was abandoned. `owner` replaces the one it had.
    pub fn collect<'py>(
        &self,
        py: Python<'py>,
        owner: Option<Owner>,
    ) -> PyResult<Option<Bound<'py, Guard>>> {
        let debugging = events::debugging(py)?;
        let Some(ticket) = self.ticket.lock().take() else { return Ok(None) };
        let core = &self.spec.table.get().core;
        if let Err(refusal) = core.confirm(&ticket) {
            wake::leave(py, core, ticket)?;
            return Err(report::refused(py, refusal)?);
        }
        if let Some(owner) = owner {
            core.assign(&ticket, owner);
        }
        let last_owner = (!self.scoped).then_some(Owner::NOBODY);
        if debugging {
            return Guard::announce(py, &self.spec, ticket, self.since.elapsed(), last_owner)
                .map(Some);
        }
        if let Some(owner) = last_owner {
            core.assign(&ticket, owner);
        }
        Guard::create(py, &self.spec, ticket, None).map(Some)
    }

    /// The guard, for `task`'s own request.
    pub fn hand_to<'py>(
        &self,
        request: &Bound<'py, Request>,
        task: Actor,
    ) -> PyResult<Bound<'py, Guard>> {
        let py = request.py();
        let Some(guard) = self.collect(py, None)? else {
            return Err(report::error(py, "passed_on", (self.spec.keys.to_tuple(py)?,))?);
        };
        if self.scoped {
            request.value().enter(task, &guard);
        }
        Ok(guard)
    }

    /// Withdraws the wait, or passes on the grant.
    pub fn abandon(&self, py: Python) -> PyResult<()> {
        let Some(ticket) = self.ticket.lock().take() else { return Ok(()) };
        let Spec { table, keys, label, .. } = &self.spec;
        wake::leave(py, &table.get().core, ticket)?;
        if events::debugging(py)? {
            events::emit(
                py,
                "gave_up",
                (keys.to_tuple(py)?, label, self.since.elapsed().as_secs_f64()),
            )?;
        }
        Ok(())
    }

    pub fn timeout_error(&self, py: Python) -> PyResult<PyErr> {
        let timeout = self.spec.timeout.unwrap_or_default().as_secs_f64();
        report::timed_out(py, &self.spec.keys, timeout, &self.ahead())
    }

    pub fn warn(&self, py: Python) -> PyResult<()> {
        let Spec { keys, label, .. } = &self.spec;
        let ahead = self.ahead();
        if ahead.is_empty() {
            return Ok(());
        }
        let waited = self.since.elapsed().as_secs_f64();
        events::emit(py, "slow", (keys.to_tuple(py)?, label, waited, report::snapshot(py, &ahead)?))
    }

    fn ahead(&self) -> Vec<KeyInfo> {
        let core = &self.spec.table.get().core;
        self.ticket.lock().as_ref().map(|ticket| core.claims_ahead(ticket)).unwrap_or_default()
    }
}

/// A wait that Python code drives. Dropping *any* handle to it abandons it, which is how a grant
/// that is posted to an event loop passes on when the loop closes without running it.
#[pyclass(frozen, module = "keylatch._native")]
pub struct Pending(pub Arc<Queued>);

/// Queues `request`. If it has to wait, `wake` is called with a second handle, on any thread.
///
/// With `task`, that task waits. For a `batch` the hold gets its owner when it is collected, and
/// without a task the wait suspends the caller of the current interlude.
#[pyfunction]
#[pyo3(signature = (request, wake, task, scoped, batch=false))]
pub fn queue(
    request: &Bound<Request>,
    wake: Py<PyAny>,
    task: Option<Actor>,
    scoped: bool,
    batch: bool,
) -> PyResult<Pending> {
    let (py, spec) = (request.py(), &request.value().spec);
    let caller = match task {
        Some(task) if !batch => spec.as_task(py, task, scoped)?,
        // The batch's own loop or thread has to run to start the item.
        _ => spec.as_thread(py, scoped)?,
    };
    let suspends = task.map_or_else(caller::beneath, |task| [task].into_iter().collect());
    let pending = Pending(Arc::new(Queued::new(py, spec, scoped)));
    let callback = wake::callback(pending.0.clone(), wake);
    if pending.0.join(py, &caller, &suspends, callback)? {
        pending.0.held_at_once.store(true, SeqCst);
    }
    Ok(pending)
}

#[pymethods]
impl Pending {
    #[getter]
    fn granted(&self) -> bool {
        self.held_at_once() || self.0.woken.load(SeqCst)
    }

    /// Whether it needed no wait after all, so that `wake` will not be called.
    #[getter]
    fn held_at_once(&self) -> bool {
        self.0.held_at_once.load(SeqCst)
    }

    #[getter]
    fn timeout(&self) -> Option<f64> {
        self.0.spec.timeout.map(|span| span.as_secs_f64())
    }

    #[getter]
    fn warn_after(&self) -> Option<f64> {
        self.0.spec.table.get().warn_after.map(|span| span.as_secs_f64())
    }

    fn collect<'py>(
        &self,
        request: &Bound<'py, Request>,
        task: Actor,
    ) -> PyResult<Bound<'py, Guard>> {
        self.0.hand_to(request, task)
    }

    /// Records that the grant is on its way to a worker, so that it no longer needs this thread.
    fn hand_over(&self) {
        if let Some(ticket) = &*self.0.ticket.lock() {
            self.0.spec.table.get().core.assign(ticket, Owner::NOBODY);
        }
    }

    /// The guard of a batch's item, owned by the caller; `None` if the batch has abandoned it.
    fn adopt<'py>(
        &self,
        py: Python<'py>,
        task: Option<Actor>,
    ) -> PyResult<Option<Bound<'py, Guard>>> {
        self.0.collect(py, Some(Owner::new(Some(caller::thread(py)?), task)))
    }

    fn abandon(&self, py: Python) -> PyResult<()> {
        self.0.abandon(py)
    }

    fn warn(&self, py: Python) -> PyResult<()> {
        self.0.warn(py)
    }

    fn timeout_error(&self, py: Python) -> PyResult<PyErr> {
        self.0.timeout_error(py)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.0.ticket.lock().is_some() {
            Python::try_attach(|py| report::in_finalizer(py, || self.0.abandon(py)));
        }
    }
}
