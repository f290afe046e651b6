//! The virtual clock, and the unreliable network in front of a store.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use keylatch::raw::lock;
use tokio::time::{Instant, sleep};

use crate::retry::{Cause, StoreFailure};

pub const TTL: Duration = Duration::from_secs(60);

thread_local!(static START: Instant = Instant::now());

/// The virtual time. Each run has a thread of its own.
pub fn now() -> Duration {
    START.with(Instant::elapsed)
}

/// A random time up to this part of the `TTL`.
pub fn up_to(part: f64) -> Duration {
    TTL.mul_f64(part * fastrand::f64())
}

/// One client's way to a server.
pub struct Network<S> {
    pub server: Arc<Mutex<S>>,
    /// Until this time, some calls go wrong.
    pub is_bad_until: Duration,
    /// Until this time, nothing gets through.
    pub is_cut_until: Arc<Mutex<Duration>>,
}

/// What goes wrong with one call.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    RequestLost,
    Refused,
    RequestLate,
    RequestRepeated,
    ReplyLate,
    ReplyLost,
    AppliedButRefused,
}

impl Fault {
    fn random() -> Self {
        match fastrand::u8(..40) {
            0 => Self::RequestLost,
            1 => Self::Refused,
            2 => Self::RequestLate,
            3 => Self::RequestRepeated,
            4 => Self::ReplyLate,
            5 => Self::ReplyLost,
            6 => Self::AppliedButRefused,
            _ => Self::None,
        }
    }
}

impl<S: Send + 'static> Network<S> {
    pub async fn call<T>(
        &self,
        run: impl Fn(&mut S) -> T + Send + 'static,
    ) -> Result<T, StoreFailure> {
        // The first calls work, since a store that has never answered is given up.
        let is_reliable = now() < TTL / 10 || now() > self.is_bad_until;
        let fault = if is_reliable {
            Fault::None
        } else {
            Fault::random()
        };
        let busy = StoreFailure::new(Cause::of_http_status(503, "SlowDown"), "503");
        sleep(up_to(0.001)).await;
        if !is_reliable && now() < *lock(&self.is_cut_until) {
            return Err(StoreFailure::new(Cause::NoConnection, "cut off"));
        }
        let reply = match fault {
            Fault::RequestLost => std::future::pending().await,
            Fault::Refused => return Err(busy),
            Fault::RequestLate => None,
            _ => Some(run(&mut lock(&self.server))),
        };
        if matches!(fault, Fault::RequestLate | Fault::RequestRepeated) {
            let server = self.server.clone();
            tokio::spawn(async move {
                sleep(up_to(1.5)).await;
                run(&mut lock(&server));
            });
        }
        let longest_delay = if fault == Fault::ReplyLate {
            0.5
        } else {
            0.001
        };
        sleep(up_to(longest_delay)).await;
        match (fault, reply) {
            (Fault::ReplyLost, _) | (_, None) => std::future::pending().await,
            (Fault::AppliedButRefused, _) => Err(busy),
            (_, Some(reply)) => Ok(reply),
        }
    }
}
