//! The helper's end of the pipe.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::messages::{FromHelper, ToHelper, VERSION, Ward, read_all, write_all};
use crate::backend::interface::{
    Backend, BackendClaim, BackendError, BackendErrorKind, BackendEvent, BackendRequest,
};

/// The helper's backend, or why it could not be opened.
type Opened = Result<Arc<dyn Backend>, BackendError>;

/// Serves one app until its input ends. It then drops the app's claims, and the backend.
///
/// `on_loss` is called when a hold is lost, if the app has named a [`Ward`].
pub fn serve_helper(
    input: impl Read,
    output: impl Write + Send + 'static,
    open: impl FnOnce(&str, Duration) -> Opened,
    on_loss: impl Fn(Ward) + Send + Sync + 'static,
) {
    let mut incoming = read_all(input);
    let backend = match incoming.next() {
        Some(ToHelper::Open { version, url, ttl }) if version == VERSION => open(&url, ttl),
        _ => Err(wrong_version()),
    };
    let (outgoing, messages) = channel();
    std::thread::spawn(move || write_all(output, messages));
    if let Ok(backend) = &backend {
        let outgoing = outgoing.clone();
        backend.watch_lease(Box::new(move |deadline| {
            let _ = outgoing.send(FromHelper::GoodUntil(deadline));
        }));
    }
    let mut server = Server {
        claims: HashMap::new(),
        backend,
        outgoing,
        ward: Arc::default(),
        on_loss: Arc::new(on_loss),
    };
    for message in incoming {
        match message {
            ToHelper::Submit(id, request) => server.submit(id, request),
            ToHelper::KeepOnly(id, keys) => {
                if let Some(claim) = server.claims.get(&id) {
                    claim.keep_only(&keys);
                }
            }
            ToHelper::Release(id) => drop(server.claims.remove(&id)),
            ToHelper::Query(id) => server.query(id),
            ToHelper::Flush(id) => server.flush(id),
            ToHelper::Entrust(ward) => drop(server.ward.set(ward)),
            ToHelper::Open { .. } | ToHelper::Close => break,
        }
    }
}

/// The helper's end of the pipe.
struct Server {
    /// They are dropped before the backend, which then waits for their releases.
    claims: HashMap<u64, Box<dyn BackendClaim>>,
    backend: Opened,
    outgoing: Sender<FromHelper>,
    ward: Arc<OnceLock<Ward>>,
    on_loss: Arc<dyn Fn(Ward) + Send + Sync>,
}

impl Server {
    fn submit(&mut self, id: u64, request: BackendRequest) {
        let outgoing = self.outgoing.clone();
        let ward = self.ward.clone();
        let on_loss = self.on_loss.clone();
        let listener = Arc::new(move |event| {
            if let (BackendEvent::Lost(_), Some(ward)) = (&event, ward.get()) {
                on_loss(*ward);
            }
            let _ = outgoing.send(FromHelper::Event(id, event));
        });
        let submitted = match &self.backend {
            Ok(backend) => backend.submit(request, listener.clone()),
            Err(error) => Err(error.clone()),
        };
        match submitted {
            Ok(claim) => {
                self.claims.insert(id, claim);
            }
            Err(error) => listener(BackendEvent::Failed(error)),
        }
    }

    fn query(&self, id: u64) {
        let outgoing = self.outgoing.clone();
        let reply = move |keys| drop(outgoing.send(FromHelper::Answer(id, keys)));
        match &self.backend {
            Ok(backend) => backend.query(Box::new(reply)),
            Err(error) => reply(Err(error.clone())),
        }
    }

    fn flush(&self, id: u64) {
        let outgoing = self.outgoing.clone();
        let done = move || drop(outgoing.send(FromHelper::Answer(id, Ok(Vec::new()))));
        match &self.backend {
            Ok(backend) => backend.flush(Box::new(done)),
            Err(_) => done(),
        }
    }
}

fn wrong_version() -> BackendError {
    let why = format!(
        "the keylatch executable is version {VERSION}, and the library is not; reinstall keylatch"
    );
    BackendError::new(BackendErrorKind::Unsupported, why)
}
