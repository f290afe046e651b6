//! The async form of a request.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures_timer::Delay;

use super::waiting::{Started, Waiting};
use super::{Guard, Request};
use crate::Error;
use crate::state::Owner;
use crate::wait::{Callback, TaskSignal};

/// Resolves to a [`Guard`]. It works on any executor; timeouts share one timer thread.
///
/// # Cancel safety
///
/// Dropping it gives up its place in the queue, and passes on a grant that it had. A future that
/// is kept but never polled again keeps its place, and then the keys.
#[must_use = "a future takes its place in the queue only when it is polled"]
pub struct LockFuture<'a, 'k> {
    request: Request<'a, 'k>,
    queued: Option<Queued<'a>>,
}

struct Queued<'a> {
    waiting: Waiting<'a>,
    signal: Arc<TaskSignal>,
    alarm: Option<Delay>,
}

impl<'a, 'k> LockFuture<'a, 'k> {
    #[inline]
    pub(super) fn new(request: Request<'a, 'k>) -> Self {
        Self { request, queued: None }
    }

    /// The first poll. It gives no guard if the request now waits.
    fn start(&mut self, cx: &Context<'_>) -> Result<Option<Guard<'a>>, Error> {
        let request = &self.request;
        let ask = request.ask(Owner::NOBODY, &[])?;
        if let Some(guard) = Guard::try_new(request.locks, &request.keys, &ask) {
            return Ok(Some(guard));
        }
        let signal = TaskSignal::new(cx);
        match Waiting::start(request, &ask, &[], &Callback::to(signal.clone()))? {
            Started::Held(guard) => return Ok(Some(guard)),
            Started::Waiting(waiting) => {
                self.queued = Some(Queued { waiting, signal, alarm: None })
            }
        }
        Ok(None)
    }
}

impl<'a> Future for LockFuture<'a, '_> {
    type Output = Result<Guard<'a>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if this.queued.is_none() {
            if let Some(guard) = this.start(cx)? {
                return Poll::Ready(Ok(guard));
            }
        } else if let Some(queued) = this.queued.take_if(|queued| queued.signal.poll(cx).is_ready())
        {
            return Poll::Ready(queued.waiting.granted());
        }
        let Some(queued) = this.queued.as_mut().filter(|queued| queued.waiting.has_alarms()) else {
            return Poll::Pending;
        };
        let timeout = ready!(queued.poll_alarms(&this.request, cx));
        this.queued = None;
        Poll::Ready(Err(timeout))
    }
}

impl Queued<'_> {
    fn poll_alarms(&mut self, request: &Request, cx: &mut Context<'_>) -> Poll<Error> {
        while let Some(due) = self.waiting.next_alarm() {
            let delay = || Delay::new(due.saturating_duration_since(Instant::now()));
            ready!(Pin::new(self.alarm.get_or_insert_with(delay)).poll(cx));
            self.alarm = None;
            if let Err(timeout) = self.waiting.ring(request) {
                return Poll::Ready(timeout);
            }
        }
        Poll::Pending
    }
}
