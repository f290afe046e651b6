//! Holding a change's keys against other processes, once the schedule has given it its turn.
//!
//! A key is held only around work. A change that has to wait for another process gives its slot back
//! meanwhile, and a change that is then granted and finds no slot gives its keys back.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use keylatch::raw::lock;
use keylatch::{Error, Guard, KeyInfo, Locks};
use tokio::time::{sleep, timeout};

use super::failure::Failure;
use super::tally::Tally;
use super::turns::Ticket;
use crate::say::{debug, note};
use crate::schedule::Keys;

/// How long granted keys are kept while their change waits for a slot.
const SLOT_PATIENCE: Duration = Duration::from_millis(100);
/// How long a slot is kept while the store has not answered.
const ANSWER_PATIENCE: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const REPORT_AFTER: Duration = Duration::from_secs(5);
const REPORT_EVERY: Duration = Duration::from_secs(60);

/// How often keys with different limits are tried each at its own. After that they all queue as one
/// request, at the smallest limit, which cannot be passed over for ever.
const MOST_ROUNDS: usize = 8;

/// The holds of one change. There is one for each limit among its keys.
pub type Guards = Vec<Guard<'static>>;

/// The lock directory or the store, as changes use it.
pub struct Holds {
    /// `None` if keys are held only within this command.
    locks: Option<Locks>,
    /// Whether the user has asked for locks. If not, a place that breaks is left out.
    is_asked_for: bool,
    tally: Tally,
    /// When the user was last told who holds a key.
    reported: Mutex<HashMap<String, Instant>>,
}

/// One change's request for its keys.
struct Asking<'a> {
    locks: &'a Locks,
    ticket: &'a Ticket,
    label: &'a str,
}

/// The keys of a change that have one limit.
struct Group {
    keys: Vec<String>,
    limit: usize,
}

impl Holds {
    pub fn new(locks: Option<Locks>, is_asked_for: bool, tally: Tally) -> Self {
        Self {
            locks,
            is_asked_for,
            tally,
            reported: Mutex::default(),
        }
    }

    /// Waits until the change has its slot and its keys. There is no timeout, and an outage is waited
    /// out: a refusal between the halves of a replacement would leave the object destroyed.
    pub async fn take(&self, ticket: &Ticket, label: &str) -> Result<Guards, Failure> {
        loop {
            ticket.admitted().await;
            let keys = ticket.keys();
            let guards = self.hold(ticket, &keys, label).await?;
            ticket.ask_again();
            let Some(guards) = guards else { continue };
            let has_slot = timeout(SLOT_PATIENCE, ticket.admitted()).await.is_ok();
            // A conflict may have taught other keys meanwhile.
            if has_slot && ticket.keys() == keys {
                return Ok(guards);
            }
            debug(format_args!("{label} lets its keys go, and will ask again"));
        }
    }

    /// Holds the keys. `None` if the place failed, and may work when it is asked again.
    async fn hold(
        &self,
        ticket: &Ticket,
        keys: &Keys,
        label: &str,
    ) -> Result<Option<Guards>, Failure> {
        let Some(locks) = self.locks.as_ref().filter(|_| !keys.is_empty()) else {
            return Ok(Some(Guards::new()));
        };
        let asking = Asking {
            locks,
            ticket,
            label,
        };
        let outcome = tokio::select! {
            outcome = asking.hold_all(keys) => outcome,
            never = self.report_long_wait(&asking, keys) => never,
        };
        match outcome {
            Ok(guards) => Ok(Some(guards)),
            Err(error @ Error::Unavailable(_)) if !self.is_asked_for => {
                self.tally.say_once(format!(
                    "warning: locking only within this command: {error}"
                ));
                Ok(Some(Guards::new()))
            }
            Err(error @ (Error::Unavailable(_) | Error::Backend(_))) => {
                self.report_outage(&error);
                ticket.free_slot();
                sleep(RETRY_AFTER).await;
                Ok(None)
            }
            Err(error) => Err(Failure::CannotHold(error)),
        }
    }

    /// Never returns. It tells the user who is in the way, from time to time.
    async fn report_long_wait<T>(&self, asking: &Asking<'_>, keys: &Keys) -> T {
        sleep(ANSWER_PATIENCE).await;
        asking.ticket.free_slot();
        sleep(REPORT_AFTER - ANSWER_PATIENCE).await;
        loop {
            let due: Vec<&String> = keys.keys().filter(|key| self.is_due(key)).collect();
            if !due.is_empty() {
                self.report_holders(asking, &due).await;
            }
            sleep(REPORT_EVERY).await;
        }
    }

    async fn report_holders(&self, asking: &Asking<'_>, keys: &[&String]) {
        let locks = asking.locks.clone();
        let snapshot = match tokio::task::spawn_blocking(move || locks.try_snapshot()).await {
            Ok(Ok(snapshot)) => snapshot,
            Ok(Err(error)) => return self.report_outage(&error),
            Err(_) => return,
        };
        let label = asking.label.escape_debug();
        for entry in snapshot {
            if keys.contains(&&entry.key.to_string()) {
                note(format_args!("{label} is waiting for {entry}"));
            }
        }
    }

    fn report_outage(&self, error: &Error) {
        if self.is_due("") {
            note(format_args!(
                "changes wait until their keys can be held again: {error}"
            ));
        }
    }

    /// Whether it is time to speak of a key again. No key is empty, so that stands for the place itself.
    fn is_due(&self, key: &str) -> bool {
        let mut reported = lock(&self.reported);
        let is_due = reported
            .get(key)
            .is_none_or(|last| last.elapsed() >= REPORT_EVERY);
        if is_due {
            reported.insert(key.into(), Instant::now());
        }
        is_due
    }
}

impl Asking<'_> {
    /// Holds all the keys, each at its own limit.
    ///
    /// A request has one limit, so keys with different limits need several. To wait for one while
    /// holding another could deadlock. So it waits for one group, only tries the others, and lets go
    /// of all if one of those is busy. It then waits for that one.
    async fn hold_all(&self, keys: &Keys) -> Result<Guards, Error> {
        let mut groups = groups_of(keys);
        for _ in 0..MOST_ROUNDS {
            let mut guards = vec![self.wait_for(&groups[0]).await?];
            while let Some(group) = groups.get(guards.len()) {
                let Some(guard) = self.try_for(group).await? else {
                    break;
                };
                guards.push(guard);
            }
            if guards.len() == groups.len() {
                return Ok(guards);
            }
            groups.swap(0, guards.len());
        }
        let limit = keys.values().copied().min().unwrap_or(1);
        let keys = keys.keys().cloned().collect();
        let guard = self.wait_for(&Group { keys, limit }).await?;
        Ok(vec![guard])
    }

    async fn wait_for(&self, group: &Group) -> Result<Guard<'static>, Error> {
        let Self { ticket, label, .. } = *self;
        let when_busy = |_: Duration, _: &[KeyInfo]| {
            debug(format_args!(
                "{label} waits for another process, on {:?}",
                group.keys
            ));
            ticket.free_slot();
        };
        let request = self.request(group).on_slow(Duration::ZERO, &when_busy);
        let guard = request.lock_async().await?;
        Ok(guard.into_owned())
    }

    fn request<'k>(&'k self, group: &'k Group) -> keylatch::Request<'k, 'k> {
        let request = self.locks.request(&group.keys);
        request.limit(group.limit).label(self.label)
    }

    async fn try_for(&self, group: &Group) -> Result<Option<Guard<'static>>, Error> {
        let request = self.request(group).timeout(Duration::ZERO);
        match request.lock_async().await {
            Ok(guard) => Ok(Some(guard.into_owned())),
            Err(Error::Timeout { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// Groups keys by their limits. The strictest group comes first, since it is the likeliest to be busy.
fn groups_of(keys: &Keys) -> Vec<Group> {
    let mut by_limit = BTreeMap::<usize, Vec<String>>::new();
    for (key, limit) in keys {
        by_limit.entry(*limit).or_default().push(key.clone());
    }
    by_limit
        .into_iter()
        .map(|(limit, keys)| Group { keys, limit })
        .collect()
}
