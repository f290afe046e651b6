//! Monotonic time, for ages and leases.
//!
//! Every grant is stamped, so the fast path uses [`roughly_now`]: on Linux the kernel's last tick,
//! which is a few milliseconds behind [`now`] at most, and several times cheaper to read.

use std::time::Duration;

use crate::state::Nanos;

pub use source::*;

/// A wait or a lease longer than this never ends, and is safe to add to any instant.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// `span`, unless it is too long to tell from for ever.
pub fn finite(span: Duration) -> Option<Duration> {
    (span < CENTURY).then_some(span)
}

#[cfg(target_os = "linux")]
mod source {
    use rustix::time::{ClockId, clock_gettime};

    use super::Nanos;

    #[inline]
    fn read(clock: ClockId) -> Nanos {
        let time = clock_gettime(clock);
        time.tv_sec as Nanos * 1_000_000_000 + time.tv_nsec as Nanos
    }

    #[inline]
    pub fn now() -> Nanos {
        read(ClockId::Monotonic)
    }

    #[inline]
    pub(crate) fn roughly_now() -> Nanos {
        read(ClockId::MonotonicCoarse)
    }
}

#[cfg(target_family = "wasm")]
mod source {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use super::Nanos;

    static NOW: AtomicU64 = AtomicU64::new(0);

    /// WASM has no clock: the host passes the time in with each call that needs it.
    pub fn set_now(now: Nanos) {
        NOW.store(now, Relaxed);
    }

    pub fn now() -> Nanos {
        NOW.load(Relaxed)
    }

    pub(crate) use now as roughly_now;
}

#[cfg(not(any(target_os = "linux", target_family = "wasm")))]
mod source {
    use std::{sync::LazyLock, time::Instant};

    use super::Nanos;

    pub fn now() -> Nanos {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_nanos() as Nanos
    }

    pub(crate) use now as roughly_now;
}
