//! What a change hands back.

use crate::wait::Callback;

/// The waiters that a change granted. Run and drop them only after the shards are unlocked.
#[derive(Default)]
#[must_use = "granted waiters sleep for ever unless they are woken"]
pub struct Wakeups {
    first: Option<Callback>,
    rest: Vec<Callback>,
    /// Dropping a callback may run foreign code too.
    pub(super) withdrawn: Option<Callback>,
}

impl Wakeups {
    #[inline]
    pub(super) fn grant(&mut self, callback: Option<Callback>) {
        match (&self.first, callback) {
            (None, callback) => self.first = callback,
            (Some(_), Some(callback)) => self.rest.push(callback),
            (Some(_), None) => {}
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    /// For a caller that has a shorter way to some of the waiters than [`Wakeups::run`].
    #[inline]
    pub fn for_each(&self, mut wake: impl FnMut(&Callback)) {
        if let Some(first) = &self.first {
            wake(first);
            self.rest.iter().for_each(wake);
        }
    }

    #[inline]
    pub fn run(self) {
        self.for_each(Callback::run);
    }
}
