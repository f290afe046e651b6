//! The borrower's side of a loan: a [`Backend`] that takes lent keys from the lender.
//!
//! A request can need several loans, and keys that nobody lends. It takes these parts one after
//! another, the innermost loan first. Every borrower uses that order, so no two wait for each other.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::terms::{Folder, Terms, VARIABLE};
use crate::backend::directory::Directory;
use crate::backend::interface::{
    Backend, BackendClaim, BackendError, BackendErrorKind, BackendEvent, BackendRequest,
    ClaimRecord, LeaseListener, Listener, QueryReply,
};
use crate::backend::replay::Replay;
use crate::key::Key;
use crate::platform::lock;
use crate::state::{KeyInfo, Limit};

/// How often a borrower that holds looks whether its lender still does.
const CHECK_EVERY: Duration = Duration::from_millis(50);

/// `backend`, with the loans that this process was given for `place`.
pub fn with_loans(backend: Arc<dyn Backend>, place: &str) -> Arc<dyn Backend> {
    let mut loans = Vec::new();
    for path in std::env::var(VARIABLE).unwrap_or_default().lines() {
        let folder = Folder(path.into());
        if let Some(terms) = folder.read_terms().filter(|terms| terms.place == place) {
            let directory = Arc::new(Directory::new(&folder.0));
            loans.push(Offer {
                folder,
                terms,
                directory,
            });
        }
    }
    if loans.is_empty() {
        return backend;
    }
    Arc::new(Borrower {
        outside: backend,
        loans: loans.into(),
    })
}

/// A backend that takes lent keys from their lenders, and all others from outside.
#[derive(Clone)]
struct Borrower {
    /// The place itself, for the keys that nobody lends.
    outside: Arc<dyn Backend>,
    loans: Arc<[Offer]>,
}

/// One loan, as a borrower sees it.
#[derive(Clone)]
struct Offer {
    folder: Folder,
    terms: Terms,
    directory: Arc<Directory>,
}

/// The keys of a request that come from one source.
struct Part {
    /// `None` for the keys that nobody lends.
    loan: Option<Offer>,
    record: ClaimRecord,
}

/// A part that has been submitted, and the keys that it still has.
struct PartClaim {
    claim: Box<dyn BackendClaim>,
    keys: Vec<Key>,
}

/// The claims of a request's parts. `None` once the request is released.
type Claims = Arc<Mutex<Option<Vec<PartClaim>>>>;

/// What a borrowed claim hears from its parts, or from its owner.
enum News {
    /// An event of the part with this number.
    Event(usize, BackendEvent),
    Released,
}

impl Backend for Borrower {
    fn submit(
        &self,
        request: BackendRequest,
        listener: Listener,
    ) -> Result<Box<dyn BackendClaim>, BackendError> {
        let is_lent = |key| {
            self.loans
                .iter()
                .any(|loan| loan.terms.hold.keys.contains(key))
        };
        if !request.record.keys.iter().any(is_lent) {
            return self.outside.submit(request, listener);
        }
        let (sender, news) = channel();
        let claims = Arc::new(Mutex::new(Some(Vec::new())));
        let claim = BorrowedClaim {
            claims: claims.clone(),
            sender: sender.clone(),
        };
        let borrower = self.clone();
        let errand = Errand {
            borrower,
            request,
            listener,
            claims,
            sender,
            news,
            last_part: 0,
        };
        let thread = std::thread::Builder::new().name("keylatch".into());
        thread.spawn(move || errand.run()).map_err(|error| {
            BackendError::new(
                BackendErrorKind::Refused,
                format!("cannot start a thread: {error}"),
            )
        })?;
        Ok(Box::new(claim))
    }

    fn query(&self, reply: QueryReply) {
        self.outside.query(reply);
    }

    fn flush(&self, done: Box<dyn FnOnce() + Send>) {
        self.outside.flush(done);
    }

    fn watch_lease(&self, listener: LeaseListener) {
        self.outside.watch_lease(listener);
    }
}

impl Borrower {
    /// Splits a request among the loans that are open. It fails with the lender that is in the way
    /// if the request is stricter than a hold that it would borrow.
    fn split(&self, request: &ClaimRecord) -> Result<Vec<Part>, KeyInfo> {
        let mut parts = Vec::new();
        let mut rest = request.keys.clone();
        for loan in self.loans.iter().filter(|loan| loan.folder.is_open()) {
            let hold = &loan.terms.hold;
            let keys: Vec<Key> = rest.extract_if(.., |key| hold.keys.contains(key)).collect();
            let Some(first_key) = keys.first() else {
                continue;
            };
            if request.limit.get() < hold.limit.get() {
                return Err(describe(hold, first_key));
            }
            // A lender with a limit above one has one of the key's places, and lends only that.
            let has_one_place = hold.limit != Limit::EXCLUSIVE && hold.limit != Limit::SHARED;
            let limit = if has_one_place {
                Limit::EXCLUSIVE
            } else {
                request.limit
            };
            let record = ClaimRecord {
                keys,
                limit,
                ..request.clone()
            };
            parts.push(Part {
                loan: Some(loan.clone()),
                record,
            });
        }
        if !rest.is_empty() {
            parts.push(Part {
                loan: None,
                record: ClaimRecord {
                    keys: rest,
                    ..request.clone()
                },
            });
        }
        Ok(parts)
    }
}

/// A hold on one key, as a snapshot would show it.
fn describe(hold: &ClaimRecord, key: &Key) -> KeyInfo {
    let record = ClaimRecord {
        keys: vec![key.clone()],
        ..hold.clone()
    };
    let mut replay = Replay::default();
    replay.push(0, record);
    replay.snapshot().remove(0)
}

/// One request that borrows, on a thread of its own from its submission to its release.
struct Errand {
    borrower: Borrower,
    request: BackendRequest,
    listener: Listener,
    claims: Claims,
    sender: Sender<News>,
    news: Receiver<News>,
    last_part: usize,
}

impl Errand {
    fn run(mut self) {
        if let Continue(loans) = self.acquire() {
            self.watch(&loans);
        }
    }

    /// Takes every part, and returns the loans that it holds under. It breaks once the request is over.
    fn acquire(&mut self) -> ControlFlow<(), Vec<Offer>> {
        loop {
            let parts = match self.borrower.split(&self.request.record) {
                Ok(parts) => parts,
                Err(lender) if self.request.is_try() => {
                    return self.end(BackendEvent::Busy(vec![lender]));
                }
                Err(lender) => {
                    return self.end(BackendEvent::Failed(BackendError::deadlock(lender)));
                }
            };
            let mut fence = None;
            for part in &parts {
                fence = fence.max(self.take(part)?);
            }
            let loans: Vec<Offer> = parts.into_iter().filter_map(|part| part.loan).collect();
            if loans.iter().all(|loan| loan.folder.is_open()) {
                (self.listener)(BackendEvent::Granted { fence });
                return Continue(loans);
            }
            // A loan has closed meanwhile, so its keys must be asked for as an outsider would.
            self.release_parts();
        }
    }

    /// Waits until one part is granted, or its loan turns out to be closed. Returns the part's fence.
    fn take(&mut self, part: &Part) -> ControlFlow<(), Option<u64>> {
        self.last_part += 1;
        self.submit(part)?;
        let is_closed = || {
            part.loan
                .as_ref()
                .is_some_and(|loan| !loan.folder.is_open())
        };
        loop {
            let Ok(News::Event(number, event)) = self.news.recv() else {
                return Break(());
            };
            match event {
                _ if number != self.last_part => {}
                _ if is_closed() => return Continue(None),
                BackendEvent::Granted { fence } => {
                    return match &part.loan {
                        Some(loan) => Continue(loan.terms.fence),
                        None => Continue(fence),
                    };
                }
                BackendEvent::Busy(_) if !self.request.is_try() => (self.listener)(event),
                _ => return self.end(event),
            }
        }
    }

    fn submit(&self, part: &Part) -> ControlFlow<()> {
        let backend: &dyn Backend = match &part.loan {
            Some(loan) => &*loan.directory,
            None => &*self.borrower.outside,
        };
        let sender = self.sender.clone();
        let number = self.last_part;
        let listener = Arc::new(move |event| drop(sender.send(News::Event(number, event))));
        let request = BackendRequest::new(part.record.clone(), self.request.timeout);
        let claim = match backend.submit(request, listener) {
            Ok(claim) => claim,
            Err(error) => return self.end(BackendEvent::Failed(error)),
        };
        match &mut *lock(&self.claims) {
            Some(claims) => claims.push(PartClaim {
                claim,
                keys: part.record.keys.clone(),
            }),
            None => return Break(()),
        }
        Continue(())
    }

    /// Reports a loss, of a part or of a lender, until the request is released.
    fn watch(&self, loans: &[Offer]) {
        loop {
            match self.news.recv_timeout(CHECK_EVERY) {
                Ok(News::Event(number, lost @ BackendEvent::Lost(_)))
                    if number == self.last_part =>
                {
                    return (self.listener)(lost);
                }
                Ok(News::Released) | Err(RecvTimeoutError::Disconnected) => return,
                Ok(News::Event(..)) | Err(RecvTimeoutError::Timeout) => {}
            }
            if loans.iter().any(|loan| loan.folder.is_lost()) {
                let why = "the keylatch run that lent it no longer holds it";
                return (self.listener)(BackendEvent::Lost(why.into()));
            }
        }
    }

    fn end<T>(&self, last_event: BackendEvent) -> ControlFlow<(), T> {
        self.release_parts();
        (self.listener)(last_event);
        Break(())
    }

    fn release_parts(&self) {
        if let Some(claims) = &mut *lock(&self.claims) {
            claims.clear();
        }
    }
}

/// A claim that has a part with each lender of its keys.
struct BorrowedClaim {
    claims: Claims,
    sender: Sender<News>,
}

impl BackendClaim for BorrowedClaim {
    fn keep_only(&self, keys: &[Key]) {
        let Some(claims) = &mut *lock(&self.claims) else {
            return;
        };
        for part in claims.iter_mut() {
            part.keys.retain(|key| keys.contains(key));
        }
        claims.retain(|part| !part.keys.is_empty());
        for part in claims {
            part.claim.keep_only(&part.keys);
        }
    }
}

impl Drop for BorrowedClaim {
    fn drop(&mut self) {
        drop(lock(&self.claims).take());
        let _ = self.sender.send(News::Released);
    }
}
