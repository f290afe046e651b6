//! A thread's wait: detached from the interpreter, and open to signals.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use keylatch::raw::{Callback, Parker};
use pyo3::prelude::*;

use crate::fork::FORKS;
use crate::guard::Guard;
use crate::pending::Queued;
use crate::spec::{Caller, Spec};
use crate::{caller, report};

/// Python runs signal handlers only on the main thread, and only when that thread asks.
const SIGNAL_CHECKS: Duration = Duration::from_millis(20);

#[inline]
pub fn hold<'py>(py: Python<'py>, spec: &Spec, caller: Caller) -> PyResult<Bound<'py, Guard>> {
    match spec.try_hold(py, &caller)? {
        Some(guard) => Ok(guard),
        None => wait(py, spec, &caller),
    }
}

#[cold]
fn wait<'py>(py: Python<'py>, spec: &Spec, caller: &Caller) -> PyResult<Bound<'py, Guard>> {
    let parker = Parker::new();
    let queued = Queued::new(py, spec, caller.scoped);
    let held = queued.join(py, caller, &caller::stack(py)?, Callback::to(parker.clone()));
    let granted = held.and_then(|held| if held { Ok(()) } else { park(py, &queued, &parker) });
    let guard = granted.and_then(|()| queued.collect(py, None));
    match guard {
        Ok(Some(guard)) => Ok(guard),
        Ok(None) => unreachable!("nobody else has this wait"),
        Err(error) => queued.abandon(py).and(Err(error)),
    }
}

fn park(py: Python, queued: &Queued, parker: &Parker) -> PyResult<()> {
    let forks = FORKS.load(Relaxed);
    let deadline = queued.spec.timeout.map(|timeout| queued.since + timeout);
    let mut warn_at = queued.spec.table.get().warn_after.map(|span| queued.since + span);
    // Most waits end within the first slice, and never ask which thread this is.
    let mut takes_signals = None;
    loop {
        let slice = (takes_signals != Some(false)).then(|| Instant::now() + SIGNAL_CHECKS);
        let alarm = [deadline, warn_at, slice].into_iter().flatten().min();
        let granted = py.detach(|| match takes_signals {
            None => parker.linger_and_wait(alarm),
            Some(_) => parker.wait(alarm),
        });
        caller::in_interlude(py, || {
            py.check_signals()?;
            if !granted && takes_signals.is_none() {
                takes_signals = Some(report::call(py, "on_main_thread", ())?.is_truthy()?);
            }
            Ok(())
        })?;
        if FORKS.load(Relaxed) != forks {
            return Err(report::error(py, "forked", (queued.spec.keys.to_tuple(py)?,))?);
        }
        if granted {
            return Ok(());
        }
        if alarm == deadline {
            return Err(queued.timeout_error(py)?);
        }
        if warn_at.take_if(|warn_at| alarm == Some(*warn_at)).is_some() {
            queued.warn(py)?;
        }
    }
}
