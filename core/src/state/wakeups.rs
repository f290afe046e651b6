//! What a change hands back.

use smallvec::SmallVec;

use crate::callback::Callback;

/// The waiters that a change granted. Run and drop them only after the shards are unlocked.
#[derive(Default)]
#[must_use = "granted waiters sleep for ever unless they are woken"]
pub struct Wakeups {
    pub(super) granted: SmallVec<[Callback; 1]>,
    /// Dropping a callback may run the host's code too.
    pub(super) withdrawn: SmallVec<[Callback; 1]>,
}

impl Wakeups {
    pub fn iter(&self) -> impl Iterator<Item = &Callback> {
        self.granted.iter()
    }

    pub fn run(&self) {
        for callback in self.iter() {
            callback.run();
        }
    }
}
