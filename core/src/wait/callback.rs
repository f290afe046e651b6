//! The general way to wait.

use std::sync::Arc;

/// Something that hears of grants.
pub trait Notify: Send + Sync {
    /// Runs on the thread that made room, with no shard locked. It must not panic or wait. The
    /// request may have left in the meantime.
    fn granted(&self, token: u64);
}

/// Whom to tell of a grant. One target can serve many requests, told apart by their tokens.
#[derive(Clone)]
pub struct Callback {
    pub target: Arc<dyn Notify>,
    pub token: u64,
}

impl Callback {
    pub fn to(target: Arc<dyn Notify>) -> Self {
        Self { target, token: 0 }
    }

    pub fn run(&self) {
        self.target.granted(self.token);
    }
}
