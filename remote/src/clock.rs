//! A clock that runs while the machine is suspended, as the store's does.

use std::time::Duration;

/// The time since some fixed point.
#[cfg(target_os = "linux")]
pub fn now() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The time since some fixed point. The steady clock may stop in a suspend, and the calendar may be
/// set back, so each step is the longer of the two.
#[cfg(not(target_os = "linux"))]
pub fn now() -> Duration {
    use std::sync::Mutex;
    use std::time::{Instant, SystemTime};
    static LAST: Mutex<Option<(Instant, SystemTime, Duration)>> = Mutex::new(None);
    let mut last = keylatch::raw::lock(&LAST);
    let total = last.map_or(Duration::ZERO, |(steady, calendar, total)| {
        total + steady.elapsed().max(calendar.elapsed().unwrap_or_default())
    });
    *last = Some((Instant::now(), SystemTime::now(), total));
    total
}
