//! How a request hears that something has happened to it.

use std::sync::Arc;

/// Something that hears of news for requests.
pub trait Notify: Send + Sync {
    /// In memory this means a grant. With a backend it may also mean a busy answer, a failure or a
    /// loss, so the waiter asks the table.
    ///
    /// It runs on whichever thread made the change, with no lock of ours held, and must not panic or
    /// wait. The request may have left in the meantime.
    fn notify(&self, token: u64);
}

/// Whom to notify. One target can serve many requests, told apart by their tokens.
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
        self.target.notify(self.token);
    }
}

impl<F: Fn() + Send + Sync> Notify for F {
    fn notify(&self, _: u64) {
        self();
    }
}
