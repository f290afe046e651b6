//! Waiting by parking the thread.
//!
//! This parks through `std`, not `parking_lot`, whose process-wide list of parked threads would be
//! left pointing at dead stacks in a forked child.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;

use super::Notify;
use super::linger::linger;
use crate::sync::{AtomicBool, thread};

/// One wait of the thread that created it.
pub struct Parker {
    thread: thread::Thread,
    granted: AtomicBool,
}

impl Parker {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { thread: thread::current(), granted: AtomicBool::new(false) })
    }

    /// [`Parker::wait`], for the start of a wait: it first stays awake for a moment, if that pays.
    pub fn linger_and_wait(&self, deadline: Option<Instant>) -> bool {
        if cfg!(not(loom)) {
            linger(deadline, || self.granted.load(Acquire));
        }
        self.wait(deadline)
    }

    /// Blocks until the grant, or until `deadline`. Returns whether it was granted.
    pub fn wait(&self, deadline: Option<Instant>) -> bool {
        while !self.granted.load(Acquire) {
            match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
                None => thread::park(),
                Some(left) if left.is_zero() => return false,
                // Loom has no time. Giving up here lets it try the deadline at every point.
                Some(_) if cfg!(loom) => return false,
                Some(left) => std::thread::park_timeout(left),
            }
        }
        true
    }
}

impl Notify for Parker {
    fn granted(&self, _: u64) {
        self.granted.store(true, Release);
        self.thread.unpark();
    }
}
