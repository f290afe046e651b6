//! Running Python callbacks for the core, on whichever thread has the news.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use keylatch::raw::{Callback, Notify, Wakeups};
use pyo3::prelude::*;

/// A function that wakes a waiter, and gives the error that it met, if any.
type Deliver = Arc<dyn Fn(Python) -> Option<PyErr> + Send + Sync>;

thread_local! {
    /// `Some` while this thread delivers news. A grant to a closed loop passes on at once, and a
    /// long queue of those must be a loop here, not a recursion.
    static BACKLOG: RefCell<Option<VecDeque<Deliver>>> = const { RefCell::new(None) };
    /// An exception from a signal handler that ran during a delivery.
    static INTERRUPT: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// `deliver` returns the exception, if any, that should come out of the call that caused the news.
pub fn callback(deliver: impl Fn(Python) -> Option<PyErr> + Send + Sync + 'static) -> Callback {
    Callback::to(Arc::new(Target(Some(Arc::new(deliver)))))
}

pub fn run(wakeups: Wakeups) -> PyResult<()> {
    if wakeups.iter().next().is_none() {
        return Ok(());
    }
    wakeups.run();
    let is_outermost = BACKLOG.with_borrow(Option::is_none);
    if is_outermost && let Some(interrupt) = INTERRUPT.take() {
        return Err(interrupt);
    }
    Ok(())
}

/// The Python waiter that the core wakes when there is news.
struct Target(Option<Deliver>);

/// A backend's thread may be the one to drop this. It attaches first, because otherwise PyO3 would
/// take a mutex of its own, which a fork could leave locked in the child.
impl Drop for Target {
    fn drop(&mut self) {
        Python::try_attach(|_| self.0.take().map(drop));
    }
}

impl Notify for Target {
    fn notify(&self, _: u64) {
        Python::try_attach(|py| {
            if let Some(deliver) = &self.0 {
                deliver_in_turn(py, deliver.clone());
            }
        });
    }
}

/// Delivers now or, if this thread is in the middle of a delivery, after that one.
fn deliver_in_turn(py: Python, first: Deliver) {
    let mut next = BACKLOG.with_borrow_mut(|backlog| match backlog {
        Some(backlog) => {
            backlog.push_back(first);
            None
        }
        None => {
            *backlog = Some(VecDeque::new());
            Some(first)
        }
    });
    if next.is_none() {
        return;
    }
    while let Some(deliver) = next {
        if let Some(interrupt) = deliver(py) {
            INTERRUPT.replace(Some(interrupt));
        }
        // Dropping it may add to the backlog.
        drop(deliver);
        next = BACKLOG.with_borrow_mut(|backlog| backlog.as_mut()?.pop_front());
    }
    BACKLOG.set(None);
}
