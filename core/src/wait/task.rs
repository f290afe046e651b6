//! Waiting as a task, on any executor.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, Waker};

use super::Notify;
use crate::sync::{AtomicBool, Mutex};

pub(crate) struct TaskSignal {
    /// Set before the waker is taken, so a task that leaves a waker too late then sees this.
    granted: AtomicBool,
    waker: Mutex<Option<Waker>>,
}

impl TaskSignal {
    /// Starts out as if it had been polled.
    pub fn new(cx: &Context) -> Arc<Self> {
        let waker = Mutex::new(Some(cx.waker().clone()));
        Arc::new(Self { granted: AtomicBool::new(false), waker })
    }

    #[inline]
    pub fn poll(&self, cx: &Context) -> Poll<()> {
        if !self.granted.load(Acquire) {
            // A waker is foreign code, so it is cloned and dropped outside the lock.
            let mut waker = Some(cx.waker().clone());
            std::mem::swap(&mut *self.waker.lock(), &mut waker);
        }
        if self.granted.load(Acquire) { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Notify for TaskSignal {
    fn granted(&self, _: u64) {
        self.granted.store(true, Release);
        let waker = self.waker.lock().take();
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}
