//! How long a store gets to answer, and the clock on which leases are timed.
//!
//! That clock runs while the machine is suspended, as the store's clock does. An app and its helper read the
//! same time from it.

use std::time::Duration;

/// The longest wait for a release to reach its store. After that, the lease frees the keys.
pub const FLUSH_TIME: Duration = Duration::from_secs(5);

/// How long a store gets to say whether the keys are free. A free key must not time out because that
/// takes a moment, however short the caller's timeout is.
pub fn answer_time(timeout: Duration) -> Duration {
    if timeout.is_zero() {
        Duration::from_secs(10)
    } else {
        timeout.max(Duration::from_secs(2))
    }
}

/// The time since some fixed point.
#[cfg(unix)]
pub fn lease_clock() -> Duration {
    use rustix::time::{ClockId, clock_gettime};
    #[cfg(target_os = "linux")]
    let time = clock_gettime(ClockId::Boottime);
    // On macOS this is the clock that runs through a suspend.
    #[cfg(not(target_os = "linux"))]
    let time = clock_gettime(ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The time since some fixed point. The steady clock may stop in a suspend, and the calendar may be
/// set back. So it starts at the calendar's time, and each step is the longer of the two.
#[cfg(not(unix))]
pub fn lease_clock() -> Duration {
    use std::sync::Mutex;
    use std::time::{Instant, SystemTime};
    static LAST: Mutex<Option<(Instant, SystemTime, Duration)>> = Mutex::new(None);
    let mut last = crate::platform::lock(&LAST);
    let time = match *last {
        Some((steady, calendar, time)) => {
            time + steady.elapsed().max(calendar.elapsed().unwrap_or_default())
        }
        None => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
    };
    *last = Some((Instant::now(), SystemTime::now(), time));
    time
}
