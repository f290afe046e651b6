//! Waiting as a task, on any executor.

use std::task::{Context, Waker};

use crate::callback::Notify;
use crate::platform::Mutex;

/// A task registers before it looks at the table, so it either sees a change or is woken for it.
#[derive(Default)]
pub(crate) struct TaskSignal(Mutex<Option<Waker>>);

impl TaskSignal {
    pub fn register(&self, cx: &Context) {
        // A waker is the executor's code, so it is cloned and dropped outside the lock.
        let mut waker = Some(cx.waker().clone());
        std::mem::swap(&mut *self.0.lock(), &mut waker);
    }
}

impl Notify for TaskSignal {
    fn notify(&self, _: u64) {
        let waker = self.0.lock().take();
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}
