//! The [`Backend`] for a store. It passes each call to an [`Engine`], which has a thread of its own.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use keylatch::Key;
use keylatch::backend::{
    Backend, BackendClaim, BackendError, BackendRequest, LeaseListener, Listener, QueryReply,
};
use keylatch::raw::{lease_clock, lock};
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::engine::{Clock, Engine, Message, Wiring};
use crate::lease::why_lapsed;
use crate::origin::Origin;
use crate::store::refused;

/// One table's way to its engine. Dropping it waits a moment for the last releases.
pub struct Remote {
    link: Arc<Link>,
    origin: Origin,
    last_id: AtomicU64,
    thread: Option<JoinHandle<()>>,
}

/// What the table, its claims and its engine share.
struct Link {
    messages: UnboundedSender<Message>,
    clock: Clock,
    /// When the holds are lost. A holder reads it itself, since the engine may not get to run.
    deadline: Mutex<Option<Duration>>,
    watcher: OnceLock<LeaseListener>,
}

pub fn start(engine: impl Engine, ttl: Duration) -> Result<Arc<dyn Backend>, BackendError> {
    let runtime = new_runtime()?;
    let (mut remote, wiring) = Remote::new(ttl, lease_clock);
    let serve = move || {
        runtime.block_on(engine.run(wiring));
        runtime.shutdown_background();
    };
    let thread = std::thread::Builder::new()
        .name("keylatch".into())
        .spawn(serve);
    remote.thread = Some(thread.map_err(|error| cannot_start(&error))?);
    Ok(Arc::new(remote))
}

pub fn new_runtime() -> Result<Runtime, BackendError> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.map_err(|error| cannot_start(&error))
}

fn cannot_start(error: &std::io::Error) -> BackendError {
    refused(format!("cannot start a thread for the store: {error}"))
}

impl Remote {
    /// The caller must run an engine on the wiring.
    pub fn new(ttl: Duration, clock: Clock) -> (Self, Wiring) {
        let (messages, inbox) = unbounded_channel();
        let link = Link {
            messages,
            clock,
            deadline: Mutex::default(),
            watcher: OnceLock::new(),
        };
        let link = Arc::new(link);
        let for_engine = link.clone();
        let publish = Box::new(move |deadline| for_engine.publish(deadline));
        let remote = Self {
            link,
            origin: Origin::here(),
            last_id: AtomicU64::new(0),
            thread: None,
        };
        let wiring = Wiring {
            ttl,
            clock,
            inbox,
            publish,
        };
        (remote, wiring)
    }
}

impl Link {
    fn send(&self, message: Message) {
        let _ = self.messages.send(message);
    }

    fn publish(&self, deadline: Option<Duration>) {
        let previous = std::mem::replace(&mut *lock(&self.deadline), deadline);
        if previous != deadline
            && let Some(watcher) = self.watcher.get()
        {
            watcher(deadline);
        }
    }
}

impl Backend for Remote {
    fn submit(
        &self,
        mut request: BackendRequest,
        listener: Listener,
    ) -> Result<Box<dyn BackendClaim>, BackendError> {
        request.record.host = Some(self.origin.host.clone());
        request.record.job.clone_from(&self.origin.job);
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        let message = Message::Submit(id, request, listener);
        let sent = self.link.messages.send(message);
        sent.map_err(|_| refused("the store's thread has ended"))?;
        Ok(Box::new(RemoteClaim {
            id,
            link: self.link.clone(),
        }))
    }

    fn query(&self, reply: QueryReply) {
        if let Err(unsent) = self.link.messages.send(Message::Query(reply))
            && let Message::Query(reply) = unsent.0
        {
            reply(Err(refused("the store's thread has ended")));
        }
    }

    fn flush(&self, done: Box<dyn FnOnce() + Send>) {
        if let Err(unsent) = self.link.messages.send(Message::Flush(done))
            && let Message::Flush(done) = unsent.0
        {
            done();
        }
    }

    fn watch_lease(&self, listener: LeaseListener) {
        let _ = self.link.watcher.set(listener);
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.link.send(Message::Close);
        let Some(thread) = self.thread.take() else {
            return;
        };
        if thread.thread().id() != std::thread::current().id() {
            let _ = thread.join();
        }
    }
}

/// A claim in a store. Dropping it releases it.
struct RemoteClaim {
    id: u64,
    link: Arc<Link>,
}

impl BackendClaim for RemoteClaim {
    fn keep_only(&self, keys: &[Key]) {
        self.link.send(Message::KeepOnly(self.id, keys.to_vec()));
    }

    fn loss(&self) -> Option<String> {
        let deadline = (*lock(&self.link.deadline))?;
        let now = (self.link.clock)();
        if now >= deadline {
            Some(why_lapsed(None))
        } else {
            None
        }
    }
}

impl Drop for RemoteClaim {
    fn drop(&mut self) {
        self.link.send(Message::Release(self.id));
    }
}
