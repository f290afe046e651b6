//! The helper's end of the pipe.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::messages::{FromHelper, ToHelper, VERSION, Ward, read_all, write_all};
use crate::backend::interface::{
    Backend, BackendClaim, BackendError, BackendErrorKind, BackendEvent, BackendRequest, Listener,
};
use crate::backend::loan::folder::Folder;
use crate::platform::lock;

/// The helper's backend, or why it could not be opened.
type Opened = Result<Arc<dyn Backend>, BackendError>;

/// Serves one app until its input ends. It then drops the app's claims, and the backend.
///
/// `open` and `name_place` get the app's URL. `on_loss` is called when a hold is lost, if the app has
/// named a [`Ward`].
pub fn serve_helper(
    input: impl Read,
    output: impl Write + Send + 'static,
    open: impl FnOnce(&str, Duration) -> Opened,
    name_place: impl Fn(&str) -> Result<String, BackendError>,
    on_loss: impl Fn(Ward) + Send + Sync + 'static,
) {
    let mut incoming = read_all(input);
    let (backend, url) = match incoming.next() {
        Some(ToHelper::Open { version, url, ttl }) if version == VERSION => (open(&url, ttl), url),
        _ => (Err(wrong_version()), String::new()),
    };
    let (outgoing, messages) = channel();
    std::thread::spawn(move || write_all(output, messages));
    let mut server = Server {
        claims: HashMap::new(),
        backend,
        outgoing,
        dependants: Arc::default(),
        on_loss: Arc::new(on_loss),
    };
    server.watch_lease();
    for message in incoming {
        match message {
            ToHelper::Submit(id, request) => server.submit(id, request),
            ToHelper::KeepOnly(id, keys) => {
                if let Some((Some(claim), _)) = server.claims.get(&id) {
                    claim.keep_only(&keys);
                }
            }
            ToHelper::Release(id) => server.release(id),
            ToHelper::Query(id) => server.query(id),
            ToHelper::Flush(id) => server.flush(id),
            ToHelper::NamePlace => {
                let place = server.backend.clone().and_then(|_| name_place(&url));
                let _ = server.outgoing.send(FromHelper::Place(place));
            }
            ToHelper::Lend(folder) => lock(&server.dependants).lend(Folder(folder.into())),
            ToHelper::Entrust(ward) => lock(&server.dependants).ward = Some(ward),
            ToHelper::Open { .. } | ToHelper::Close => break,
        }
    }
    lock(&server.dependants).end_loan("the keylatch run that lent it has ended");
}

/// The helper's end of the pipe.
struct Server {
    /// They are dropped before the backend, which then waits for their releases. One that could not be
    /// submitted has only its listener.
    claims: HashMap<u64, (Option<Box<dyn BackendClaim>>, Listener)>,
    backend: Opened,
    outgoing: Sender<FromHelper>,
    dependants: Arc<Mutex<Dependants>>,
    on_loss: Arc<dyn Fn(Ward) + Send + Sync>,
}

/// Those who work under the one hold of a `keylatch run`, and must hear of its loss even if that is dead.
#[derive(Default)]
struct Dependants {
    ward: Option<Ward>,
    loan: Option<Folder>,
    deadline: Option<Duration>,
}

impl Dependants {
    fn lend(&mut self, loan: Folder) {
        self.loan = Some(loan);
        self.set_deadline(self.deadline);
    }

    fn set_deadline(&mut self, deadline: Option<Duration>) {
        self.deadline = deadline;
        if let (Some(loan), Some(deadline)) = (&self.loan, deadline) {
            // If this fails, the older deadline stands, and the borrowers stop too soon.
            let _ = loan.set_deadline(deadline);
        }
    }

    fn end_loan(&mut self, why: &str) {
        if let Some(loan) = self.loan.take() {
            loan.mark_lost(why);
        }
    }
}

/// Sends one claim's events to the app, and at last the news that there are no more.
struct Reporter {
    id: u64,
    outgoing: Sender<FromHelper>,
}

impl Reporter {
    fn send(&self, event: BackendEvent) {
        let _ = self.outgoing.send(FromHelper::Event(self.id, event));
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        let _ = self.outgoing.send(FromHelper::Forgotten(self.id));
    }
}

impl Server {
    fn watch_lease(&self) {
        let Ok(backend) = &self.backend else { return };
        let outgoing = self.outgoing.clone();
        let dependants = self.dependants.clone();
        backend.watch_lease(Box::new(move |deadline| {
            let _ = outgoing.send(FromHelper::GoodUntil(deadline));
            lock(&dependants).set_deadline(deadline);
        }));
    }

    fn submit(&mut self, id: u64, request: BackendRequest) {
        let outgoing = self.outgoing.clone();
        let reporter = Reporter { id, outgoing };
        let dependants = self.dependants.clone();
        let on_loss = self.on_loss.clone();
        let listener: Listener = Arc::new(move |event| {
            if let BackendEvent::Lost(why) = &event {
                let mut dependants = lock(&dependants);
                dependants.end_loan(why);
                if let Some(ward) = dependants.ward.take() {
                    on_loss(ward);
                }
            }
            reporter.send(event);
        });
        let submitted = match &self.backend {
            Ok(backend) => backend.submit(request, listener.clone()),
            Err(error) => Err(error.clone()),
        };
        if let Err(error) = &submitted {
            listener(BackendEvent::Failed(error.clone()));
        }
        self.claims.insert(id, (submitted.ok(), listener));
    }

    fn release(&mut self, id: u64) {
        *lock(&self.dependants) = Dependants::default();
        self.claims.remove(&id);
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
