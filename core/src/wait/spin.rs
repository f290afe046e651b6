//! Staying awake for a grant that is about to come.
//!
//! A fair lock hands the key to one particular thread, and the key lies unused until that thread
//! runs. Waking it from sleep takes tens of microseconds, so with short holds nearly all the time
//! would go to that. The thread keeps its place in the queue either way.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Long enough to outlast a few sleepers ahead, so that a queue of parked threads can speed up again.
const SPAN: Duration = Duration::from_micros(100);

const LONGEST_PAUSE: u32 = 1024;

thread_local! {
    /// How many waits are still to go straight to sleep.
    static PAUSE_LEFT: Cell<u32> = const { Cell::new(0) };
    /// How many will do so after the next failure.
    static NEXT_PAUSE: Cell<u32> = const { Cell::new(0) };
}

/// Yields the processor until `is_granted`, for [`SPAN`] at most.
///
/// That is a waste where holds are long, and a loss on a busy machine, where a thread that has
/// yielded gets back later than one that is woken. Both show as a failure, and pause it for a while.
pub(super) fn spin(deadline: Option<Instant>, is_granted: impl Fn() -> bool) {
    if PAUSE_LEFT.get() > 0 {
        PAUSE_LEFT.set(PAUSE_LEFT.get() - 1);
        return;
    }
    let pause = NEXT_PAUSE.get();
    let end = Instant::now() + SPAN;
    let end = deadline.map_or(end, |deadline| deadline.min(end));
    while !is_granted() {
        std::thread::yield_now();
        if Instant::now() >= end {
            PAUSE_LEFT.set(pause);
            NEXT_PAUSE.set((2 * pause + 1).min(LONGEST_PAUSE));
            return;
        }
    }
    NEXT_PAUSE.set(pause.saturating_sub(1 + pause / 64));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it looked for the grant at all.
    fn spins(granted: bool) -> bool {
        let looked = Cell::new(false);
        spin(Some(Instant::now()), || {
            looked.set(true);
            granted
        });
        looked.get()
    }

    #[test]
    fn it_grows_rare_while_it_fails_and_returns_when_it_pays() {
        let tries = (0..10_000).filter(|_| spins(false)).count();
        assert!((10..25).contains(&tries), "{tries}");
        while !spins(true) {}
        assert!((0..1000).all(|_| spins(true)));
        assert!(spins(false) && spins(true));
    }
}
