//! The async form of a request.

use std::ops::ControlFlow::{Break, Continue};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures_timer::Delay;

use super::guard::Guard;
use super::options::Options;
use super::waiting::Waiting;
use crate::callback::Callback;
use crate::error::Error;
use crate::state::Owner;
use crate::wait::TaskSignal;

/// Resolves to a [`Guard`]. It works on any executor; timeouts share one timer thread.
///
/// # Cancel safety
///
/// Dropping it gives up its place in the queue, and passes on a grant that it had. A future that
/// is kept but never polled again keeps its place, and then the keys.
#[must_use = "a future takes its place in the queue only when it is polled"]
pub struct LockFuture<'a, 'k> {
    options: Options<'a, 'k>,
    queued: Option<Queued<'a>>,
}

/// The state of a future that has joined the queue.
struct Queued<'a> {
    waiting: Waiting<'a>,
    signal: Arc<TaskSignal>,
    alarm: Option<Alarm>,
}

/// A timer that wakes the task for its warning or its timeout.
struct Alarm {
    due: Instant,
    delay: Delay,
}

impl Alarm {
    fn new(due: Instant) -> Self {
        let delay = Delay::new(due.saturating_duration_since(Instant::now()));
        Self { due, delay }
    }
}

impl<'a, 'k> LockFuture<'a, 'k> {
    pub(super) fn new(options: Options<'a, 'k>) -> Self {
        Self {
            options,
            queued: None,
        }
    }
}

impl<'a> Future for LockFuture<'a, '_> {
    type Output = Result<Guard<'a>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { options, queued } = self.get_mut();
        let mut current = match queued.take() {
            Some(current) => current,
            None => {
                let hold = options.check(Owner::NOBODY, &[])?;
                if let Some(guard) = Guard::try_new(options.table, &options.keys, &hold) {
                    return Poll::Ready(Ok(guard));
                }
                let signal = Arc::new(TaskSignal::default());
                let waiting = Waiting::start(options, &hold, &[], &Callback::to(signal.clone()))?;
                Queued {
                    waiting,
                    signal,
                    alarm: None,
                }
            }
        };
        if current.poll(options, cx)?.is_ready() {
            return Poll::Ready(Ok(current.waiting.into_guard()));
        }
        *queued = Some(current);
        Poll::Pending
    }
}

impl Queued<'_> {
    fn poll(&mut self, options: &Options, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.signal.register(cx);
        loop {
            let due = match self.waiting.step(options)? {
                Break(()) => return Poll::Ready(Ok(())),
                Continue(None) => return Poll::Pending,
                Continue(Some(due)) => due,
            };
            let alarm = match &mut self.alarm {
                Some(alarm) if alarm.due == due => alarm,
                stale => stale.insert(Alarm::new(due)),
            };
            ready!(Pin::new(&mut alarm.delay).poll(cx));
            self.waiting.slept_until(due);
        }
    }
}
