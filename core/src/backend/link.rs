//! Ties a table's requests to a backend's claims: take the keys here first, then there.
//!
//! Taking them here first gives every backend this process's queue order, deadlock detection and
//! borrowing. The backend's claim keeps each key for as long as the request's claim on it lasts in the
//! table, which a borrower can make longer than the request itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::interface::{
    Backend, BackendClaim, BackendError, BackendErrorKind, BackendEvent, BackendRequest, Listener,
};
use crate::callback::{Callback, Notify};
use crate::id_map::{IdMap, take};
use crate::key::Key;
use crate::platform::Mutex;
use crate::state::{ClaimId, KeyInfo, Ticket};

/// Joins a table to its backend: each hold in the table gets a claim there.
pub(crate) struct BackendLink {
    backend: Arc<dyn Backend>,
    /// By each of the request's direct claims.
    holds: Mutex<IdMap<u64, Arc<BackendHold>>>,
}

/// How far a request has come in the backend.
#[derive(Clone, Default)]
pub(crate) enum Answer {
    /// It still waits in this process.
    #[default]
    NotSubmitted,
    Awaited,
    /// Who was in the way, and when.
    Busy(Arc<[KeyInfo]>, Instant),
    Granted(HoldStatus),
    Failed(BackendError),
}

/// What a backend says of a hold.
#[derive(Debug, Clone, Default)]
pub struct HoldStatus {
    pub fence: Option<u64>,
    /// Why the hold may have passed to someone else, if it may.
    pub lost: Option<String>,
}

/// What a backend says of a hold, even after its release.
#[derive(Default)]
pub struct Receipt {
    at_release: HoldStatus,
    answers: Vec<Arc<Mutex<Answers>>>,
}

impl Receipt {
    /// A release that finds its claim gone is a loss. That is known after the next flush.
    pub fn status(&self) -> HoldStatus {
        let mut status = self.at_release.clone();
        for answers in &self.answers {
            if let Answer::Granted(latest) = &answers.lock().latest {
                status.lost = status.lost.or_else(|| latest.lost.clone());
            }
        }
        status
    }
}

/// One request's claim in the backend.
pub(crate) struct BackendHold {
    backend: Arc<dyn Backend>,
    /// Locked while the claim is submitted, so that a release cannot overtake that.
    submission: Mutex<Submission>,
    answers: Arc<Mutex<Answers>>,
}

/// The table's grant and the request come in either order. Whoever brings the second submits.
#[derive(Default)]
struct Submission {
    is_granted_here: bool,
    request: Option<BackendRequest>,
    /// The keys that are still claimed in the table.
    keys: IdMap<u64, Key>,
    claim: Option<Arc<dyn BackendClaim>>,
}

/// What the backend last said of a claim, and whom to tell when it says more.
struct Answers {
    latest: Answer,
    /// The request's own, and then any that watch for a loss.
    callbacks: Vec<Callback>,
    /// The same for each request that borrows from it, by that request's first claim.
    borrowers: IdMap<u64, Vec<Callback>>,
}

impl BackendLink {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self {
            backend,
            holds: Mutex::default(),
        }
    }

    /// Give the table this in place of `callback`, which then hears from the backend.
    pub fn new_hold(&self, callback: &Callback) -> Arc<BackendHold> {
        let answers = Answers {
            latest: Answer::NotSubmitted,
            callbacks: vec![callback.clone()],
            borrowers: IdMap::default(),
        };
        let answers = Arc::new(Mutex::new(answers));
        Arc::new(BackendHold {
            backend: self.backend.clone(),
            submission: Mutex::default(),
            answers,
        })
    }

    /// Has `callback` run if a hold that the request borrows is lost. After an error the ticket must
    /// leave.
    pub fn join_lenders(&self, ticket: &Ticket, callback: &Callback) -> Result<(), BackendError> {
        for lender in self.lenders_of(ticket) {
            let mut answers = lender.answers.lock();
            if !matches!(answers.latest, Answer::Granted(_)) {
                let why = "cannot borrow from a request that still waits for another process";
                return Err(BackendError::new(BackendErrorKind::Refused, why));
            }
            let callbacks = answers.borrowers.entry(number_of(ticket)).or_default();
            callbacks.push(callback.clone());
        }
        Ok(())
    }

    /// Call once the table has accepted the request. Its keys are those of the ticket's direct claims.
    pub fn register(&self, hold: &Arc<BackendHold>, ticket: &Ticket, request: BackendRequest) {
        let ids = ticket.direct().iter().map(|id| id.unique());
        self.holds
            .lock()
            .extend(ids.clone().map(|id| (id, hold.clone())));
        hold.submit_when_ready(|submission| {
            submission.keys = ids.zip(request.record.keys.clone()).collect();
            submission.request = Some(request);
        });
    }

    /// A request has left. Releases, in the backend, the keys of claims that have gone from the table.
    pub fn release(&self, ticket: &Ticket, gone: &[ClaimId]) {
        for lender in self.lenders_of(ticket) {
            // They are dropped after the lock is released.
            let _callbacks = take(&mut lender.answers.lock().borrowers, &number_of(ticket));
        }
        // The claims that have gone from each hold, by the hold's address.
        let mut changed: HashMap<_, (Arc<BackendHold>, Vec<u64>)> = HashMap::new();
        let mut holds = self.holds.lock();
        for id in gone.iter().map(|id| id.unique()) {
            if let Some(hold) = take(&mut holds, &id) {
                let address = Arc::as_ptr(&hold);
                let (_, ids) = changed.entry(address).or_insert((hold, Vec::new()));
                ids.push(id);
            }
        }
        drop(holds);
        for (hold, ids) in changed.into_values() {
            hold.release(&ids);
        }
    }

    /// `None` if the request needs nothing of the backend.
    pub fn answer(&self, ticket: &Ticket) -> Option<Answer> {
        let hold = self.hold_for(*ticket.direct().first()?);
        let answer = hold.map(|hold| hold.answers.lock().latest.clone());
        Some(answer.unwrap_or_default())
    }

    /// A request is lost with any hold that it borrows. If its keys come from grants with different
    /// fences it has none, since no one number is right for all of them.
    pub fn status(&self, ticket: &Ticket) -> HoldStatus {
        let holds = self
            .own_hold(ticket)
            .into_iter()
            .chain(self.lenders_of(ticket));
        let combine = |one: HoldStatus, other: HoldStatus| HoldStatus {
            fence: one.fence.filter(|_| one.fence == other.fence),
            lost: one.lost.or(other.lost),
        };
        holds
            .filter_map(|hold| hold.status())
            .reduce(combine)
            .unwrap_or_default()
    }

    pub fn receipt(&self, ticket: &Ticket) -> Receipt {
        let holds = self
            .own_hold(ticket)
            .into_iter()
            .chain(self.lenders_of(ticket));
        Receipt {
            at_release: self.status(ticket),
            answers: holds.map(|hold| hold.answers.clone()).collect(),
        }
    }

    /// Why a hold that the request borrows is lost, if one is.
    pub fn loss_of_lenders(&self, ticket: &Ticket) -> Option<String> {
        self.lenders_of(ticket)
            .find_map(|lender| lender.status()?.lost)
    }

    /// Runs `callback` if the hold is lost from now on.
    pub fn watch(&self, ticket: &Ticket, callback: &Callback) {
        if let Some(hold) = self.own_hold(ticket) {
            hold.answers.lock().callbacks.push(callback.clone());
        }
        // It holds, so its lenders have been granted.
        let _ = self.join_lenders(ticket, callback);
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    fn hold_for(&self, id: ClaimId) -> Option<Arc<BackendHold>> {
        self.holds.lock().get(&id.unique()).cloned()
    }

    fn own_hold(&self, ticket: &Ticket) -> Option<Arc<BackendHold>> {
        self.hold_for(*ticket.direct().first()?)
    }

    fn lenders_of(&self, ticket: &Ticket) -> impl Iterator<Item = Arc<BackendHold>> {
        let ids = ticket.first_lenders().iter();
        ids.filter_map(|id| self.hold_for(*id))
    }
}

/// A number that stands for the whole request.
fn number_of(ticket: &Ticket) -> u64 {
    ticket.claims().first().map_or(0, |id| id.unique())
}

/// The table has granted the request.
impl Notify for BackendHold {
    fn notify(&self, _: u64) {
        self.submit_when_ready(|submission| submission.is_granted_here = true);
    }
}

impl BackendHold {
    /// `None` until it is granted. The claim is asked too, since the news of a loss can be late.
    fn status(&self) -> Option<HoldStatus> {
        let claim = self.submission.lock().claim.clone();
        let loss = claim.and_then(|claim| claim.loss());
        let Answer::Granted(status) = &mut self.answers.lock().latest else {
            return None;
        };
        if status.lost.is_none() {
            status.lost = loss;
        }
        Some(status.clone())
    }

    fn submit_when_ready(&self, change: impl FnOnce(&mut Submission)) {
        let mut submission = self.submission.lock();
        change(&mut submission);
        if !submission.is_granted_here {
            return;
        }
        let Some(request) = submission.request.take() else {
            return;
        };
        if request.record.keys.is_empty() {
            // It has borrowed all its keys, so the table's grant is all that it needs.
            drop(submission);
            return receive(&self.answers, BackendEvent::Granted { fence: None });
        }
        self.answers.lock().latest = Answer::Awaited;
        let answers = self.answers.clone();
        let listener: Listener = Arc::new(move |event| receive(&answers, event));
        match self.backend.submit(request, listener) {
            Ok(claim) => submission.claim = Some(claim.into()),
            Err(error) => {
                drop(submission);
                receive(&self.answers, BackendEvent::Failed(error));
            }
        }
    }

    fn release(&self, ids: &[u64]) {
        let mut submission = self.submission.lock();
        for id in ids {
            submission.keys.remove(id);
        }
        let kept = Vec::from_iter(submission.keys.values().cloned());
        if kept.is_empty() {
            let _request = submission.request.take();
            let _claim = submission.claim.take();
            drop(submission);
            // The backend may keep its listener for a while, and the host's objects need not last.
            let _callbacks = std::mem::take(&mut self.answers.lock().callbacks);
        } else if let Some(claim) = submission.claim.clone() {
            drop(submission);
            claim.keep_only(&kept);
        }
    }
}

fn receive(answers: &Mutex<Answers>, event: BackendEvent) {
    let mut locked = answers.lock();
    let is_update = matches!(
        (&locked.latest, &event),
        (Answer::Busy(..), BackendEvent::Busy(_))
    );
    match (&mut locked.latest, event) {
        (Answer::Granted(status), BackendEvent::Lost(why)) => {
            status.lost.get_or_insert(why);
        }
        (Answer::Granted(_) | Answer::Failed(_), _) => return,
        (latest, BackendEvent::Granted { fence }) => {
            *latest = Answer::Granted(HoldStatus { fence, lost: None })
        }
        (latest, BackendEvent::Busy(blockers)) => {
            *latest = Answer::Busy(blockers.into(), Instant::now())
        }
        (latest, BackendEvent::Failed(error)) => *latest = Answer::Failed(error),
        (latest, BackendEvent::Lost(why)) => {
            *latest = Answer::Failed(BackendError::new(BackendErrorKind::Unreachable, why))
        }
    }
    if !is_update {
        let mut callbacks = locked.callbacks.clone();
        callbacks.extend(locked.borrowers.values().flatten().cloned());
        drop(locked);
        for callback in &callbacks {
            callback.run();
        }
    }
}
