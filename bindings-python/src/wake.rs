//! Telling Python code of a grant.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use keylatch::raw::{Callback, Notify, Table, Ticket, Wakeups};
use pyo3::prelude::*;

use crate::bare::in_pyo3;
use crate::foreign;
use crate::pending::{Pending, Queued};
use crate::waiter::Waiter;

struct Wake {
    queued: Arc<Queued>,
    /// A [`Waiter`], or a function that takes the grant.
    wake: Py<PyAny>,
}

pub fn callback(queued: Arc<Queued>, wake: Py<PyAny>) -> Callback {
    Callback::to(Arc::new(Target(Some(Wake { queued, wake }))))
}

/// A lock directory's thread may be the one to drop this. It attaches first, because otherwise PyO3
/// would take a mutex of its own, which a fork could leave locked in the child.
struct Target(Option<Wake>);

impl Drop for Target {
    fn drop(&mut self) {
        Python::try_attach(|_| self.0.take().map(drop));
    }
}

thread_local! {
    /// `Some` while this thread delivers grants. A grant to a closed loop passes on at once, and a
    /// long queue of those must be a loop here, not a recursion.
    static BACKLOG: RefCell<Option<VecDeque<Wake>>> = const { RefCell::new(None) };
    /// An exception from a signal handler that ran during a delivery.
    static INTERRUPT: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Hands a ticket back and wakes those it lets in.
#[inline(always)]
pub fn leave(py: Python, core: &Table, ticket: Ticket) -> PyResult<()> {
    let mut result = Ok(());
    core.leave_and(ticket, |wakeups| {
        if !wakeups.is_empty() {
            result = in_pyo3(py, || run(wakeups));
        }
    });
    result
}

fn run(wakeups: &Wakeups) -> PyResult<()> {
    wakeups.for_each(Callback::run);
    let outermost = BACKLOG.with_borrow(Option::is_none);
    outermost.then(|| INTERRUPT.take()).flatten().map_or(Ok(()), Err)
}

impl Notify for Target {
    fn granted(&self, _: u64) {
        let Some(Wake { queued, wake }) = &self.0 else { return };
        queued.woken.store(true, SeqCst);
        Python::try_attach(|py| {
            let mut next = Some(Wake { queued: queued.clone(), wake: wake.clone_ref(py) });
            BACKLOG.with_borrow_mut(|backlog| match backlog {
                Some(backlog) => backlog.extend(next.take()),
                None => *backlog = Some(VecDeque::new()),
            });
            if next.is_some() {
                while let Some(wake) = next {
                    wake.deliver(py);
                    next = BACKLOG.with_borrow_mut(|backlog| backlog.as_mut()?.pop_front());
                }
                BACKLOG.set(None);
            }
        });
    }
}

impl Wake {
    /// `wake` may be cut short by Ctrl-C, so it is tried again and must bear being called twice.
    /// If it cannot deliver, it lets go of the handle, and the grant passes on.
    fn deliver(self, py: Python) {
        let Ok(handle) = Py::new(py, Pending(self.queued)) else { return };
        for _ in 0..3 {
            let delivered = match self.wake.bind(py).cast_exact::<Waiter>() {
                Ok(waiter) => Waiter::post(waiter, &handle),
                Err(_) => foreign::call(self.wake.bind(py), (&handle,)).map(drop),
            };
            match delivered {
                Ok(()) => return,
                Err(error) => drop(INTERRUPT.replace(Some(error))),
            }
        }
    }
}
