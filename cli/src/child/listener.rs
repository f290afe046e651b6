//! Receiving the signals of this process.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use nix::sys::signal::Signal::{self, SIGALRM, SIGCHLD, SIGINT, SIGTERM};
use nix::sys::signal::kill;
use nix::unistd::getpid;
use signal_hook::iterator::Signals;

use super::processes::ignores;
use super::witness::PASSED_ON;

/// From one `keylatch run` to another inside it: see that the work stops, unless it was told already.
pub const SEE_THAT_IT_STOPS: Signal = SIGALRM;

/// This process's handlers. SIGCHLD among its signals only means that there is something to look at.
pub struct Listener {
    signals: Signals,
    /// Those that the caller may be ignoring, as `nohup` and a script's `&` do. A command inherits that
    /// only if we have no handler yet, so these get theirs once it has started.
    deferred: Vec<Signal>,
}

impl Listener {
    /// For `keylatch run`, from before its wait.
    pub fn start() -> io::Result<Self> {
        Self::listening_also_to(&[SEE_THAT_IT_STOPS])
    }

    pub(super) fn listening_also_to(others: &[Signal]) -> io::Result<Self> {
        let signals = Signals::new([SIGCHLD as i32])?;
        let mut deferred = Vec::new();
        for signal in PASSED_ON.iter().chain(others).copied() {
            // A container's first process gets only the signals that it has a handler for.
            let stops_container = signal == SIGTERM && getpid().as_raw() == 1;
            if ignores(getpid(), signal).unwrap_or(!stops_container) {
                deferred.push(signal);
            } else {
                signals.add_signal(signal as i32)?;
            }
        }
        Ok(Self { signals, deferred })
    }

    pub(super) fn command_has_started(&self) -> io::Result<()> {
        for signal in &self.deferred {
            self.signals.add_signal(*signal as i32)?;
        }
        Ok(())
    }

    /// Whether the caller is known to ignore a signal.
    pub(super) fn caller_ignores(&self, signal: Signal) -> bool {
        self.deferred.contains(&signal) && ignores(getpid(), signal).is_some()
    }

    /// Runs `future`, unless a signal comes first. The error is then how this process should end.
    pub fn unless_signalled<F: Future>(&mut self, future: F) -> Result<F::Output, ExitStatus> {
        let waker = Waker::from(Arc::new(WakeBySignal));
        let mut future = pin!(future);
        loop {
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            let arrived = match poll {
                Poll::Ready(_) => self.pending(),
                Poll::Pending => self.wait(),
            };
            match (arrived.into_iter().find(|each| *each != SIGCHLD), poll) {
                (Some(SEE_THAT_IT_STOPS), _) => return Err(ExitStatus::from_raw(SIGINT as i32)),
                (Some(signal), _) => return Err(ExitStatus::from_raw(signal as i32)),
                (None, Poll::Ready(output)) => return Ok(output),
                (None, Poll::Pending) => {}
            }
        }
    }

    pub(super) fn wait(&mut self) -> BTreeSet<Signal> {
        named(self.signals.wait())
    }

    pub(super) fn pending(&mut self) -> BTreeSet<Signal> {
        named(self.signals.pending())
    }
}

fn named(numbers: impl Iterator<Item = i32>) -> BTreeSet<Signal> {
    let named = |number| Signal::try_from(number).ok();
    numbers.filter_map(named).collect()
}

/// Ends a [`Listener::wait`], from any thread.
pub fn wake() {
    let _ = kill(getpid(), SIGCHLD);
}

struct WakeBySignal;

impl Wake for WakeBySignal {
    fn wake(self: Arc<Self>) {
        wake();
    }
}
