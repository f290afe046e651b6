//! One request that borrows, from its submission to its release.
//!
//! It can need several loans, and keys that nobody lends. It takes these parts one after another, the
//! innermost loan first. Every borrower uses that order, so no two wait for each other.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::folder::Sources;
use super::lookout::Lookout;
use super::offer::{Offer, Part, split};
use crate::backend::interface::{
    Backend, BackendClaim, BackendError, BackendErrorKind, BackendEvent, BackendRequest, Listener,
};
use crate::key::Key;
use crate::platform::lock;
use crate::state::{CycleStep, KeyInfo};

/// How often a borrower that holds looks whether its lender still does.
const CHECK_EVERY: Duration = Duration::from_millis(50);

/// Gives the name of the directory or the store that a backend locks in. It may block for a moment.
pub(in crate::backend) type NamePlace = Box<dyn Fn() -> Result<String, BackendError> + Send + Sync>;

/// Where a table's errands get their keys.
pub(super) struct Suppliers {
    /// The place itself, for the keys that nobody lends.
    pub outside: Arc<dyn Backend>,
    pub name_place: NamePlace,
    pub lookout: Lookout,
    pub offers: Vec<Arc<Offer>>,
    /// Where the keys of the last errand that was granted came from.
    pub last_sources: Mutex<Sources>,
}

/// What an errand's thread shares with the owner of the request.
pub(super) struct Progress {
    listener: Listener,
    sender: Sender<News>,
    /// The parts that have been submitted. `None` once the request is released.
    claims: Mutex<Option<Vec<PartClaim>>>,
    /// The number of its last part once all are granted, and zero until then.
    granted_with: AtomicUsize,
}

/// A part that has been submitted, and the keys that it still has.
struct PartClaim {
    claim: Box<dyn BackendClaim>,
    offer: Option<Arc<Offer>>,
    keys: Vec<Key>,
}

/// What an errand hears from its parts, or from its owner.
enum News {
    /// An event of the part with this number.
    Event(usize, BackendEvent),
    Released,
}

/// The thread's side of a request.
struct Errand {
    suppliers: Arc<Suppliers>,
    request: BackendRequest,
    progress: Arc<Progress>,
    news: Receiver<News>,
    last_part: usize,
}

/// A claim that has a part with each lender of its keys. Dropping it releases them.
pub(super) struct BorrowedClaim(pub Arc<Progress>);

/// Starts a thread that takes the request's keys, and then watches for their loss.
pub(super) fn start(
    suppliers: Arc<Suppliers>,
    request: BackendRequest,
    listener: Listener,
) -> Result<BorrowedClaim, BackendError> {
    let (sender, news) = channel();
    let progress = Arc::new(Progress {
        listener,
        sender,
        claims: Mutex::new(Some(Vec::new())),
        granted_with: AtomicUsize::new(0),
    });
    let errand = Errand {
        suppliers,
        request,
        progress: progress.clone(),
        news,
        last_part: 0,
    };
    let thread = std::thread::Builder::new().name("keylatch".into());
    thread.spawn(move || errand.run()).map_err(|error| {
        let why = format!("cannot start a thread: {error}");
        BackendError::new(BackendErrorKind::Refused, why)
    })?;
    Ok(BorrowedClaim(progress))
}

impl Errand {
    fn run(mut self) {
        let last_event = match self.acquire() {
            Continue(()) => self.wait_for_loss(),
            Break(last_event) => {
                self.release_parts();
                last_event
            }
        };
        if let Some(event) = last_event {
            (self.progress.listener)(event);
        }
    }

    /// Takes every part. It breaks with the request's last event, or with none if it was released.
    fn acquire(&mut self) -> ControlFlow<Option<BackendEvent>> {
        let place = match (self.suppliers.name_place)() {
            Ok(place) => place,
            Err(error) => return Break(Some(BackendEvent::Failed(error))),
        };
        loop {
            let parts = match split(&self.request.record, &self.suppliers.offers, &place) {
                Ok(parts) => parts,
                Err(lender) => return Break(Some(self.too_strict_for(lender))),
            };
            let mut sources = Sources::default();
            for part in &parts {
                let fence = self.take(part)?;
                add_source(&mut sources, part, fence);
            }
            if parts.iter().all(is_available) {
                self.grant(sources);
                return Continue(());
            }
            // A loan has closed meanwhile, so its keys must be asked for as an outsider would.
            self.release_parts();
        }
    }

    fn too_strict_for(&self, mut lender: KeyInfo) -> BackendEvent {
        if self.request.is_try() {
            return BackendEvent::Busy(vec![lender]);
        }
        let step = CycleStep {
            claim: lender.holders.remove(0),
            key: lender.key,
            holding: true,
        };
        BackendEvent::Failed(BackendError::deadlock(vec![step]))
    }

    /// Waits until one part is granted, or its loan turns out to be closed. Returns the grant's fence.
    fn take(&mut self, part: &Part) -> ControlFlow<Option<BackendEvent>, Option<u64>> {
        self.last_part += 1;
        self.submit(part)?;
        loop {
            let Ok(News::Event(number, event)) = self.news.recv() else {
                return Break(None);
            };
            match event {
                _ if number != self.last_part => {}
                _ if !is_available(part) => return Continue(None),
                BackendEvent::Granted { fence } => return Continue(fence),
                BackendEvent::Busy(_) if !self.request.is_try() => (self.progress.listener)(event),
                _ => return Break(Some(event)),
            }
        }
    }

    fn submit(&self, part: &Part) -> ControlFlow<Option<BackendEvent>> {
        let backend = match &part.offer {
            Some(offer) => &offer.directory,
            None => &self.suppliers.outside,
        };
        let progress = self.progress.clone();
        let number = self.last_part;
        let listener = Arc::new(move |event| progress.receive(number, event));
        let request = BackendRequest::new(part.record.clone(), self.request.timeout);
        let claim = match self.suppliers.lookout.submit(backend, request, listener) {
            Ok(claim) => claim,
            Err(error) => return Break(Some(BackendEvent::Failed(error))),
        };
        let Some(claims) = &mut *lock(&self.progress.claims) else {
            return Break(None);
        };
        claims.push(PartClaim {
            claim,
            offer: part.offer.clone(),
            keys: part.record.keys.clone(),
        });
        Continue(())
    }

    fn grant(&self, sources: Sources) {
        // Keys from several grants have no fence in common. The higher one would be above that of the
        // lent key's next holder, and the lower one below that of the other key's last holder.
        let keys = &self.request.record.keys;
        let mut fences = keys.iter().map(|key| sources.fences.get(key).copied());
        let first = fences.next().flatten();
        let fence = first.filter(|_| fences.all(|fence| fence == first));
        *lock(&self.suppliers.last_sources) = sources;
        self.progress.granted_with.store(self.last_part, SeqCst);
        (self.progress.listener)(BackendEvent::Granted { fence });
    }

    /// `None` if the request is released first.
    fn wait_for_loss(&self) -> Option<BackendEvent> {
        loop {
            match self.news.recv_timeout(CHECK_EVERY) {
                Ok(News::Event(number, lost @ BackendEvent::Lost(_)))
                    if number == self.last_part =>
                {
                    return Some(lost);
                }
                Ok(News::Released) | Err(RecvTimeoutError::Disconnected) => return None,
                Ok(News::Event(..)) | Err(RecvTimeoutError::Timeout) => {}
            }
            if let Some(why) = self.progress.loss() {
                return Some(BackendEvent::Lost(why));
            }
        }
    }

    fn release_parts(&self) {
        if let Some(claims) = &mut *lock(&self.progress.claims) {
            claims.clear();
        }
    }
}

fn is_available(part: &Part) -> bool {
    part.offer.as_ref().is_none_or(|offer| offer.is_open())
}

/// A lent key has its lender's fence, and any other key that of its own grant.
fn add_source(sources: &mut Sources, part: &Part, own_fence: Option<u64>) {
    for key in &part.record.keys {
        let fence = match &part.offer {
            Some(offer) => offer.lent.sources.fences.get(key).copied(),
            None => own_fence,
        };
        if part.offer.is_some() {
            sources.lent_fences.extend(fence);
        }
        sources
            .fences
            .extend(fence.map(|fence| (key.clone(), fence)));
    }
    for folder in part.offer.iter().flat_map(|offer| offer.folders()) {
        if !sources.loans.contains(folder) {
            sources.loans.push(folder.clone());
        }
    }
}

impl Progress {
    /// Once the request holds, its events skip the thread. A release can find a loss, and that must be
    /// known when the flush returns.
    fn receive(&self, part: usize, event: BackendEvent) {
        if self.granted_with.load(SeqCst) == part {
            (self.listener)(event);
        } else {
            let _ = self.sender.send(News::Event(part, event));
        }
    }

    fn loss(&self) -> Option<String> {
        if self.granted_with.load(SeqCst) == 0 {
            return None;
        }
        let loss_of = |part: &PartClaim| match &part.offer {
            Some(offer) => offer.loss(),
            None => part.claim.loss(),
        };
        lock(&self.claims).iter().flatten().find_map(loss_of)
    }

    /// Releases the keys without their owner, who hears of it as a loss.
    pub fn take_away(&self, why: &str) {
        if lock(&self.claims).is_some() {
            (self.listener)(BackendEvent::Lost(why.into()));
            self.release();
        }
    }

    fn release(&self) {
        let claims = lock(&self.claims).take();
        drop(claims);
        let _ = self.sender.send(News::Released);
    }
}

impl BackendClaim for BorrowedClaim {
    fn keep_only(&self, keys: &[Key]) {
        let Some(claims) = &mut *lock(&self.0.claims) else {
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

    fn loss(&self) -> Option<String> {
        self.0.loss()
    }
}

impl Drop for BorrowedClaim {
    fn drop(&mut self) {
        self.0.release();
    }
}
