//! What serves a table in a store, and what the two say to each other.

use std::time::Duration;

use keylatch::Key;
use keylatch::backend::{BackendRequest, Listener, QueryReply};
use tokio::sync::mpsc::UnboundedReceiver;

/// Timers stop while the machine is suspended, so no lease is left to one that is longer than this.
pub const LONGEST_SLEEP: Duration = Duration::from_millis(250);

/// Reads the time on which leases run.
pub type Clock = fn() -> Duration;

/// Hears each new time at which a table's holds are lost.
pub type Publish = Box<dyn Fn(Option<Duration>) + Send>;

/// A database or a bucket, as a table uses it.
pub trait Engine: Send + 'static {
    /// Serves the table until it is closed.
    fn run(self, wiring: Wiring) -> impl Future<Output = ()>;
}

/// An engine's side of its table.
pub struct Wiring {
    pub ttl: Duration,
    pub clock: Clock,
    pub inbox: UnboundedReceiver<Message>,
    pub publish: Publish,
}

/// What a table asks of its engine. The numbers are the ids of claims.
pub enum Message {
    Submit(u64, BackendRequest, Listener),
    KeepOnly(u64, Vec<Key>),
    Release(u64),
    Query(QueryReply),
    Flush(Box<dyn FnOnce() + Send>),
    Close,
}
