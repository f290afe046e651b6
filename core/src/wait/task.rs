//! Waiting as a task, on any executor.

use std::task::{Context, Poll, Waker};

use super::Notify;
use crate::sync::Mutex;

#[derive(Default)]
pub(crate) struct TaskSignal(Mutex<State>);

#[derive(Default)]
struct State {
    granted: bool,
    waker: Option<Waker>,
}

impl TaskSignal {
    pub fn poll(&self, cx: &Context) -> Poll<()> {
        // A waker is foreign code, so it is cloned and dropped outside the lock.
        let mut waker = Some(cx.waker().clone());
        let mut state = self.0.lock();
        if state.granted {
            return Poll::Ready(());
        }
        std::mem::swap(&mut state.waker, &mut waker);
        Poll::Pending
    }
}

impl Notify for TaskSignal {
    fn granted(&self, _: u64) {
        let waker =
            std::mem::replace(&mut *self.0.lock(), State { granted: true, waker: None }).waker;
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}
