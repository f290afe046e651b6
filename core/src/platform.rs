//! Everything that differs in the WASM build, or under the loom model checker.

/// A point in time, or a span, in nanoseconds.
pub type Nanos = u64;

/// WASM runs on one thread and has no files. A branch on this leaves the other side out of it.
pub const IS_NATIVE: bool = cfg!(not(target_family = "wasm"));

/// More shards keep unrelated keys apart, and make the changes that lock them all dearer.
pub(crate) const SHARDS: usize = match (IS_NATIVE, cfg!(loom)) {
    (false, _) => 1,
    (true, true) => 2,
    (true, false) => 16,
};

pub use clock::*;

#[cfg(target_os = "linux")]
mod clock {
    use rustix::time::{ClockId, clock_gettime};

    fn read(clock: ClockId) -> u64 {
        let time = clock_gettime(clock);
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }

    pub fn now() -> u64 {
        read(ClockId::Monotonic)
    }

    /// The kernel's last tick: a few milliseconds behind at most, and several times cheaper to read.
    pub(crate) fn roughly_now() -> u64 {
        read(ClockId::MonotonicCoarse)
    }
}

#[cfg(target_family = "wasm")]
mod clock {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    static NOW: AtomicU64 = AtomicU64::new(0);

    /// WASM has no clock: the host passes the time in with each call that needs it.
    pub fn set_now(now: u64) {
        NOW.store(now, Relaxed);
    }

    pub fn now() -> u64 {
        NOW.load(Relaxed)
    }

    pub(crate) use now as roughly_now;
}

#[cfg(not(any(target_os = "linux", target_family = "wasm")))]
mod clock {
    use std::{sync::LazyLock, time::Instant};

    pub fn now() -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_nanos() as u64
    }

    pub(crate) use now as roughly_now;
}

#[cfg(loom)]
pub(crate) use loom::{sync, thread};
#[cfg(not(loom))]
pub(crate) use std::{sync, thread};

/// A mutex that ignores poisoning, and that loom can model.
#[derive(Default)]
pub(crate) struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    pub fn lock(&self) -> sync::MutexGuard<'_, T> {
        self.0
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

/// Locks one of `std`'s mutexes, whatever became of its last holder.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
