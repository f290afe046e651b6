//! Ties a table's requests to a backend's claims: take the keys here first, then there.
//!
//! Taking them here first gives every backend this process's queue order, deadlock detection and
//! re-entry. The backend's claim keeps each key for as long as the request's claim on it lasts in the
//! table, which a re-entry can make longer than the request itself.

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
    /// By each of the request's own claims.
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
        };
        let answers = Arc::new(Mutex::new(answers));
        Arc::new(BackendHold {
            backend: self.backend.clone(),
            submission: Mutex::default(),
            answers,
        })
    }

    /// Call once the table has accepted the request. Its keys are those of the ticket's own claims.
    /// After an error the ticket must leave.
    pub fn register(
        &self,
        hold: &Arc<BackendHold>,
        ticket: &Ticket,
        request: BackendRequest,
    ) -> Result<(), BackendError> {
        let is_granted = |id: &ClaimId| matches!(self.answer_for(*id), Answer::Granted(_));
        if !ticket.reentered().iter().all(is_granted) {
            let why = "cannot re-enter a request that still waits for another process";
            return Err(BackendError::new(BackendErrorKind::Refused, why));
        }
        if !ticket.own().is_empty() {
            let ids = ticket.own().iter().map(|id| id.unique());
            self.holds
                .lock()
                .extend(ids.clone().map(|id| (id, hold.clone())));
            hold.submit_when_ready(|submission| {
                submission.keys = ids.zip(request.record.keys.clone()).collect();
                submission.request = Some(request);
            });
        }
        Ok(())
    }

    /// Releases, in the backend, the keys of claims that have gone from the table.
    pub fn release(&self, gone: &[ClaimId]) {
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

    pub fn answer(&self, ticket: &Ticket) -> Answer {
        match ticket.own().first() {
            Some(id) => self.answer_for(*id),
            None => Answer::Granted(HoldStatus::default()),
        }
    }

    /// A request is lost with any hold that it re-entered, and has the highest of their fences.
    pub fn status(&self, ticket: &Ticket) -> HoldStatus {
        let mut all = HoldStatus::default();
        for id in ticket.own().first().into_iter().chain(ticket.reentered()) {
            if let Some(status) = self.hold_for(*id).and_then(|hold| hold.status()) {
                all.fence = all.fence.max(status.fence);
                all.lost = all.lost.or(status.lost);
            }
        }
        all
    }

    /// Runs `callback` if the hold is lost from now on.
    pub fn watch(&self, ticket: &Ticket, callback: &Callback) {
        let ids = ticket.own().first().into_iter().chain(ticket.reentered());
        for hold in ids.filter_map(|id| self.hold_for(*id)) {
            hold.answers.lock().callbacks.push(callback.clone());
        }
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    fn hold_for(&self, id: ClaimId) -> Option<Arc<BackendHold>> {
        self.holds.lock().get(&id.unique()).cloned()
    }

    fn answer_for(&self, id: ClaimId) -> Answer {
        self.hold_for(id)
            .map(|hold| hold.answers.lock().latest.clone())
            .unwrap_or_default()
    }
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
        let callbacks = locked.callbacks.clone();
        drop(locked);
        for callback in &callbacks {
            callback.run();
        }
    }
}
