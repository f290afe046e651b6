//! The [`Backend`] for a directory, and the one thread that does its waiting.
//!
//! The thread starts on demand, and ends with all its descriptors soon after the last wait. A release
//! does not go through it: deleting a file waits for nobody, and the key is free when the call returns.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::claims::snapshot;
use super::files::explain;
use super::record::Name;
use super::requests::{ClaimFile, Request, Requests};
use super::watch::Waker;
use crate::backend::interface::{
    Backend, BackendClaim, BackendError, BackendRequest, Listener, QueryReply,
};
use crate::key::Key;
use crate::platform::lock;

/// How long the thread stays for another request.
const IDLE_TIME: Duration = Duration::from_millis(100);

/// The backend that keeps its claims as files in a lock directory.
pub struct Directory(Arc<Shared>);

/// What a directory's callers and its thread both use.
struct Shared {
    path: Arc<Path>,
    inbox: Mutex<Inbox>,
}

/// The messages that the directory's thread has yet to read.
#[derive(Default)]
struct Inbox {
    last_id: u64,
    messages: Vec<Message>,
    /// Present while the thread runs.
    waker: Option<Arc<Waker>>,
}

/// What a caller asks of the directory's thread.
enum Message {
    Submit(Arc<Request>),
    KeepOnly(Name, Vec<Key>),
    Released(u64, Option<Name>),
    Query(QueryReply),
}

impl Directory {
    /// It touches no file until it is used.
    pub fn new(path: &Path) -> Self {
        Self(Arc::new(Shared {
            path: path.into(),
            inbox: Mutex::default(),
        }))
    }
}

impl Backend for Directory {
    fn submit(
        &self,
        request: BackendRequest,
        listener: Listener,
    ) -> Result<Box<dyn BackendClaim>, BackendError> {
        let mut inbox = lock(&self.0.inbox);
        inbox
            .start_thread(&self.0)
            .map_err(|error| explain(&self.0.path, &error))?;
        inbox.last_id += 1;
        let request = Arc::new(Request {
            id: inbox.last_id,
            request,
            listener,
            file: Mutex::new(ClaimFile::NotCreated),
        });
        inbox.send(Message::Submit(request.clone()));
        Ok(Box::new(DirectoryClaim {
            shared: self.0.clone(),
            request,
        }))
    }

    fn query(&self, reply: QueryReply) {
        let mut inbox = lock(&self.0.inbox);
        if let Err(error) = inbox.start_thread(&self.0) {
            drop(inbox);
            return reply(Err(explain(&self.0.path, &error)));
        }
        inbox.send(Message::Query(reply));
    }
}

impl Inbox {
    fn start_thread(&mut self, shared: &Arc<Shared>) -> io::Result<()> {
        if self.waker.is_none() {
            let shared = shared.clone();
            let waker = Arc::new(Waker::new()?);
            let own_waker = waker.clone();
            std::thread::Builder::new()
                .name("keylatch".into())
                .spawn(move || serve(&shared, &own_waker))?;
            self.waker = Some(waker);
        }
        Ok(())
    }

    /// With no thread there is nothing to bring up to date.
    fn send(&mut self, message: Message) {
        if let Some(waker) = &self.waker {
            self.messages.push(message);
            waker.wake();
        }
    }
}

fn serve(shared: &Shared, waker: &Waker) {
    let mut requests = Requests::new(shared.path.clone());
    let mut last_message = Instant::now();
    loop {
        let mut inbox = lock(&shared.inbox);
        let messages = std::mem::take(&mut inbox.messages);
        if !messages.is_empty() {
            last_message = Instant::now();
        } else if requests.is_idle() && last_message.elapsed() >= IDLE_TIME {
            inbox.waker = None;
            return;
        }
        drop(inbox);
        for message in messages {
            match message {
                Message::Submit(request) => requests.submit(request),
                Message::KeepOnly(name, keys) => requests.keep_only(&name, &keys),
                Message::Released(id, name) => requests.released(id, name),
                Message::Query(reply) => {
                    requests.advance();
                    let keys = snapshot(&shared.path);
                    reply(keys.map_err(|error| explain(&shared.path, &error)));
                }
            }
        }
        requests.advance();
        requests.sleep(waker, IDLE_TIME);
    }
}

/// A claim in a directory. Dropping it releases it.
struct DirectoryClaim {
    shared: Arc<Shared>,
    request: Arc<Request>,
}

impl BackendClaim for DirectoryClaim {
    fn keep_only(&self, keys: &[Key]) {
        if let ClaimFile::Created(claim) = &mut *lock(&self.request.file)
            && claim.keep_only(keys)
        {
            lock(&self.shared.inbox).send(Message::KeepOnly(claim.name, keys.to_vec()));
        }
    }
}

impl Drop for DirectoryClaim {
    fn drop(&mut self) {
        let file = std::mem::replace(&mut *lock(&self.request.file), ClaimFile::Released);
        let name = if let ClaimFile::Created(claim) = &file {
            Some(claim.name)
        } else {
            None
        };
        drop(file);
        lock(&self.shared.inbox).send(Message::Released(self.request.id, name));
    }
}
