//! Failing a wait that leads back to the waiter's own lender, and so could never end.
//!
//! That happens to a request that cannot borrow a lent key, and to one that queues behind someone who
//! waits for a lent key. Both show in the place's own list of claims, however its name is spelled.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::cycle;
use super::folder::{Folder, Lender};
use super::offer::Offer;
use crate::backend::interface::{
    Backend, BackendClaim, BackendError, BackendErrorKind, BackendEvent, BackendRequest,
    ClaimRecord, Listener,
};
use crate::platform::lock;
use crate::state::{ClaimInfo, CycleStep, KeyInfo};

/// A look reads every claim in the place, so the pause between two grows with the wait.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// In a bucket, a request that still waits for a key in another object looks like a holder.
const DOUBT_A_PLAIN_WAIT_AFTER: Duration = Duration::from_secs(2);

/// A `keylatch run` that this process runs inside of.
pub(super) struct Parent {
    lender: Lender,
    /// `None` if its loan is out of this process's reach.
    offer: Option<Arc<Offer>>,
}

impl Parent {
    /// `None` if the loan is known to be over.
    pub fn new(folder: &Folder, offer: Option<Arc<Offer>>) -> Option<Self> {
        let lender = folder.lender()?;
        (offer.is_some() || folder.is_out_of_reach()).then_some(Self { lender, offer })
    }

    fn may_still_lend(&self) -> bool {
        self.offer.as_ref().is_none_or(|offer| offer.is_open())
    }

    fn why_it_cannot_lend(&self) -> &'static str {
        match self.offer {
            Some(_) => "the two name the place differently; give both the same URL or directory",
            None => {
                "its loan is out of this process's reach; run both as one user, in one file system"
            }
        }
    }
}

/// The parents that this process's waits are checked against.
pub(super) struct Lookout(pub Arc<[Parent]>);

/// One request that may have to wait.
struct Wait {
    place: Weak<dyn Backend>,
    parents: Arc<[Parent]>,
    record: ClaimRecord,
    listener: Listener,
    since: Instant,
    next_look: Mutex<Instant>,
}

impl Lookout {
    /// Submits a request to `place`, and fails it if its wait turns out to be stuck.
    pub fn submit(
        &self,
        place: &Arc<dyn Backend>,
        request: BackendRequest,
        listener: Listener,
    ) -> Result<Box<dyn BackendClaim>, BackendError> {
        if self.0.is_empty() || request.is_try() {
            return place.submit(request, listener);
        }
        let now = Instant::now();
        let wait = Arc::new(Wait {
            place: Arc::downgrade(place),
            parents: self.0.clone(),
            record: request.record.clone(),
            listener,
            since: now,
            next_look: Mutex::new(now),
        });
        place.submit(request, Arc::new(move |event| wait.receive(event)))
    }
}

impl Wait {
    fn receive(self: &Arc<Self>, event: BackendEvent) {
        let is_worth_a_look = match &event {
            BackendEvent::Busy(ahead) if self.seems_plain(ahead) => {
                self.since.elapsed() >= DOUBT_A_PLAIN_WAIT_AFTER
            }
            BackendEvent::Busy(_) => true,
            _ => false,
        };
        (self.listener)(event);
        if is_worth_a_look {
            self.look_if_due();
        }
    }

    /// Whether it waits only for a stranger who holds, as most waits do.
    fn seems_plain(&self, ahead: &[KeyInfo]) -> bool {
        let is_parent = |claim| self.parents.iter().any(|each| each.lender.has_made(claim));
        ahead.iter().all(|entry| match &entry.holders[..] {
            [only] => entry.waiters.is_empty() && !is_parent(only),
            _ => false,
        })
    }

    fn look_if_due(self: &Arc<Self>) {
        let now = Instant::now();
        let mut next_look = lock(&self.next_look);
        if now < *next_look {
            return;
        }
        *next_look = now + SHORTEST_PAUSE.max(now - self.since);
        drop(next_look);
        let Some(place) = self.place.upgrade() else {
            return;
        };
        let wait = self.clone();
        place.query(Box::new(move |snapshot| {
            if let Some(error) = snapshot.ok().and_then(|keys| wait.deadlock_in(&keys)) {
                (wait.listener)(BackendEvent::Failed(error));
            }
        }));
    }

    fn deadlock_in(&self, snapshot: &[KeyInfo]) -> Option<BackendError> {
        let parents = Vec::from_iter(self.parents.iter().filter(|each| each.may_still_lend()));
        let parent_of = |claim: &ClaimInfo| parents.iter().find(|each| each.lender.has_made(claim));
        let innermost = parents.first()?.lender;
        let is_asker = |entry: &KeyInfo, claim: &ClaimInfo| {
            claim.pid == Some(self.record.pid)
                && innermost.shares_machine_with(claim)
                && claim.label == self.record.label
                && self.record.keys.contains(&entry.key)
        };
        let steps = cycle::find(snapshot, |claim| parent_of(claim).is_some(), is_asker)?;

        let CycleStep { key, claim, .. } = steps.last()?;
        if !self.record.keys.contains(key) {
            return Some(BackendError::deadlock(steps));
        }
        let why = parent_of(claim)?.why_it_cannot_lend();
        let message = format!(
            "cannot borrow {key:?} from the keylatch run that this runs inside of, {claim}: {why}"
        );
        Some(BackendError::new(BackendErrorKind::Refused, message))
    }
}
