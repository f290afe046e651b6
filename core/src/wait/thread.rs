//! Waiting by parking the thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::Instant;

use super::spin::spin;
use crate::callback::Notify;
use crate::platform::{sync::atomic::AtomicBool, thread};

/// One wait of the thread that created it.
pub struct Parker {
    thread: thread::Thread,
    notified: AtomicBool,
}

impl Parker {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            thread: thread::current(),
            notified: AtomicBool::new(false),
        })
    }

    /// Blocks until it is notified, or until `deadline`. Returns whether it was notified.
    pub fn park(&self, deadline: Option<Instant>) -> bool {
        if cfg!(not(loom)) {
            spin(deadline, || self.notified.load(Acquire));
        }
        while !self.notified.swap(false, AcqRel) {
            match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
                None => thread::park(),
                // Loom has no time. Giving up here lets it try the deadline at every point.
                Some(left) if left.is_zero() || cfg!(loom) => return false,
                Some(left) => std::thread::park_timeout(left),
            }
        }
        true
    }
}

impl Notify for Parker {
    fn notify(&self, _: u64) {
        self.notified.swap(true, AcqRel);
        self.thread.unpark();
    }
}
