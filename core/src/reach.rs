//! The seam for locks that reach beyond the process: take the key here first, then outside.
//!
//! Taking it here first gives a wider lock this process's queue order, deadlock detection and
//! re-entry. The outside claim lasts as long as any of the request's claims in the table.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use crate::state::{Ask, Entry, Limit, Patience, Place, Refusal, Ticket};
use crate::table::Table;
use crate::wait::{Callback, Notify};
use crate::{Key, KeyInfo};

/// A request, as the outside sees it.
#[derive(Clone)]
pub(crate) struct Want {
    pub keys: Vec<Key>,
    pub limit: Limit,
    pub label: Option<Box<[u8]>>,
}

/// A lock with a wider reach. Its errors are text for the user.
pub(crate) trait Reach: Send + Sync {
    /// Holds at once or not at all. It may block briefly to find out.
    fn try_claim(&self, want: &Want) -> Result<Option<Box<dyn Claim>>, String>;
    /// Never blocks. `callback` runs when the outcome is known, unless it is known at once.
    fn claim(&self, want: &Want, callback: Callback) -> (Box<dyn Claim>, bool);
    fn snapshot(&self) -> Vec<KeyInfo>;
}

/// A hold or a wait outside the process. Dropping it ends either.
pub(crate) trait Claim: Send + Sync {
    /// `None` while it waits.
    fn outcome(&self) -> Option<Result<(), String>>;
    fn ahead(&self) -> Vec<KeyInfo>;
}

pub(crate) struct Seam {
    reach: Arc<dyn Reach>,
    stays: Mutex<HashMap<Place, Arc<Stay>>>,
}

/// One request's business outside.
struct Stay {
    reach: Arc<dyn Reach>,
    /// Known as soon as the table has answered.
    want: OnceLock<Want>,
    /// Made once the table has granted.
    claim: OnceLock<Box<dyn Claim>>,
    /// Told of the outcome outside, which can come before `claim` is set.
    callback: Option<Callback>,
}

/// Hears of the table's grant in the caller's place.
struct Relay(Weak<Stay>);

impl Notify for Relay {
    fn granted(&self, _: u64) {
        let settled = self.0.upgrade().filter(|stay| stay.go_outside());
        // The request may leave as soon as it hears, and must then be the last to have its claim.
        let callback = settled.and_then(|stay| stay.callback.clone());
        callback.iter().for_each(Callback::run);
    }
}

impl Stay {
    /// Returns whether the outcome is known already.
    fn go_outside(&self) -> bool {
        let Some(callback) = self.callback.clone() else { return false };
        let mut settled = false;
        self.claim.get_or_init(|| {
            let claim;
            (claim, settled) = self.reach.claim(self.want.wait(), callback);
            claim
        });
        settled
    }
}

impl Seam {
    pub fn new(reach: Arc<dyn Reach>) -> Self {
        Self { reach, stays: Mutex::default() }
    }

    pub fn try_hold(
        &self,
        table: &Table,
        keys: &[&[u8]],
        ask: &Ask,
    ) -> Result<Option<Ticket>, Refusal> {
        let Some(ticket) = table.try_hold_here(keys, ask) else { return Ok(None) };
        let stay = self.stay(None);
        let claimed = self.file(table, &ticket, ask, &stay).and_then(|want| match want {
            Some(want) => {
                Ok(self.reach.try_claim(want)?.is_some_and(|claim| stay.claim.set(claim).is_ok()))
            }
            None => Ok(true),
        });
        drop(stay);
        if claimed == Ok(true) {
            return Ok(Some(ticket));
        }
        table.leave(ticket);
        claimed.map(|_| None).map_err(Refusal::Unavailable)
    }

    pub fn request(
        &self,
        table: &Table,
        keys: &[&[u8]],
        ask: &Ask,
        patience: &Patience,
    ) -> Result<Entry, Refusal> {
        let stay = self.stay(Some(patience.callback.clone()));
        let callback = &Callback::to(Arc::new(Relay(Arc::downgrade(&stay))));
        let (ticket, granted) =
            match table.request_here(keys, ask, &Patience { callback, ..*patience })? {
                Entry::Held(ticket) => (ticket, true),
                Entry::Waiting(ticket) => (ticket, false),
            };
        let held = self.file(table, &ticket, ask, &stay).and_then(|want| match want {
            Some(_) if granted && stay.go_outside() => self.confirm(&ticket).map(|()| true),
            want => Ok(want.is_none()),
        });
        drop(stay);
        match held {
            Ok(true) => Ok(Entry::Held(ticket)),
            Ok(false) => Ok(Entry::Waiting(ticket)),
            Err(why) => {
                table.leave(ticket);
                Err(Refusal::Unavailable(why))
            }
        }
    }

    /// Whether a request that has been told of its outcome really holds.
    pub fn confirm(&self, ticket: &Ticket) -> Result<(), String> {
        self.stay_of(ticket).and_then(|stay| stay.claim.wait().outcome()).unwrap_or(Ok(()))
    }

    /// Who is in the way outside, once the table has granted.
    pub fn ahead(&self, ticket: &Ticket) -> Option<Vec<KeyInfo>> {
        Some(self.stay_of(ticket)?.claim.get()?.ahead())
    }

    /// The outside's claims, followed by those that still wait in this process.
    pub fn snapshot(&self, here: Vec<KeyInfo>) -> Vec<KeyInfo> {
        let mut keys: HashMap<_, _> =
            self.reach.snapshot().into_iter().map(|entry| (entry.key.clone(), entry)).collect();
        for KeyInfo { key, waiters, .. } in
            here.into_iter().filter(|entry| !entry.waiters.is_empty())
        {
            let new = || KeyInfo { key: key.clone(), holders: Vec::new(), waiters: Vec::new() };
            keys.entry(key.clone()).or_insert_with(new).waiters.extend(waiters);
        }
        keys.into_values().collect()
    }

    /// Ends the outside claims whose claims in the table are all gone.
    pub fn left(&self, gone: impl Iterator<Item = Place>) {
        let ended: Vec<_> = gone.filter_map(|place| self.stays().remove(&place)).collect();
        drop(ended);
    }

    pub fn forget_all(&self) {
        std::mem::forget(std::mem::take(&mut *self.stays()));
    }

    fn stay(&self, callback: Option<Callback>) -> Arc<Stay> {
        Arc::new(Stay {
            reach: self.reach.clone(),
            want: OnceLock::new(),
            claim: OnceLock::new(),
            callback,
        })
    }

    /// Ties `stay` to the ticket's own claims. Returns what it wants outside, if anything.
    fn file<'a>(
        &self,
        table: &Table,
        ticket: &Ticket,
        ask: &Ask,
        stay: &'a Arc<Stay>,
    ) -> Result<Option<&'a Want>, String> {
        let (own, reentered) = ticket.split();
        let want =
            Want { keys: table.keys_at(own), limit: ask.limit, label: ask.label.map(Box::from) };
        let want = stay.want.get_or_init(|| want);
        let mut stays = self.stays();
        stays.extend(own.iter().map(|place| (*place, stay.clone())));
        let is_held =
            |place| stays.get(place).and_then(|host| host.claim.get()?.outcome()) == Some(Ok(()));
        if !reentered.iter().all(is_held) {
            return Err("cannot re-enter a request that still waits for another process".into());
        }
        Ok((!own.is_empty()).then_some(want))
    }

    fn stay_of(&self, ticket: &Ticket) -> Option<Arc<Stay>> {
        self.stays().get(ticket.split().0.first()?).cloned()
    }

    fn stays(&self) -> MutexGuard<'_, HashMap<Place, Arc<Stay>>> {
        self.stays.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
