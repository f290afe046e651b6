//! One process's claims in a store, and its lease. It does no I/O, and time comes in as an argument.
//!
//! The store keeps a session for nine tenths of the `ttl` after it applied the session's last call. The
//! session counts as lost here at two thirds of the `ttl` after that call was *sent*. So a holder that is
//! cut off hears before anyone else can be granted, and a dead one's keys are free within the `ttl`.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use keylatch::Key;
use keylatch::backend::{
    BackendError, BackendErrorKind, BackendEvent, BackendRequest, ClaimRecord, Limit, Listener,
    Replay,
};

use crate::store::{Call, MAX_CLAIMS, Record, Reply, refused, unreachable};

/// However short a caller's timeout, the store gets this long to say whether the keys are free.
const LEAST_ANSWER_TIME: Duration = Duration::from_secs(2);
const TRY_ANSWER_TIME: Duration = Duration::from_secs(10);
const MOST_ANSWER_TIME: Duration = Duration::from_secs(25);

/// In bytes of keys.
const MAX_REQUEST: usize = 1 << 20;

pub struct Session {
    ttl: Duration,
    host: String,
    id: String,
    sequence: u64,
    /// When the last acknowledged call that renewed the lease was sent.
    renewed: Option<Duration>,
    claims: BTreeMap<u64, Claim>,
    /// The claims that the next call must add or shrink, and those that it must release.
    unsent: BTreeSet<u64>,
    released: BTreeSet<u64>,
    /// The claims that are not granted yet.
    watched: BTreeSet<u64>,
    /// The claims that the store had after the last acknowledged call.
    stored: BTreeSet<u64>,
    /// When to write although nothing has changed: to remove a dead session, or after a pause.
    write_at: Option<Duration>,
    last_error: Option<BackendError>,
    /// Whether a claim has failed for want of an answer, with no reply since.
    is_silent: bool,
}

struct Claim {
    request: BackendRequest,
    listener: Listener,
    submitted: Duration,
    is_answered: bool,
    /// Whether a call that adds it has gone out, acknowledged or not.
    was_sent: bool,
}

fn new_id() -> String {
    let random = || RandomState::new().hash_one((std::time::SystemTime::now(), std::process::id()));
    format!("{:016x}{:016x}", random(), random())
}

impl Session {
    pub fn new(ttl: Duration) -> Self {
        let host = gethostname::gethostname().to_string_lossy().into_owned();
        let (claims, unsent, released, watched, stored) = Default::default();
        Self {
            ttl,
            host,
            id: new_id(),
            sequence: 0,
            renewed: None,
            claims,
            unsent,
            released,
            watched,
            stored,
            write_at: None,
            last_error: None,
            is_silent: false,
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn watched(&self) -> Vec<u64> {
        self.watched.iter().copied().collect()
    }

    /// How long the oldest waiter has waited, if there is one.
    pub fn longest_wait(&self, now: Duration) -> Option<Duration> {
        Some(now.saturating_sub(self.claims[self.watched.first()?].submitted))
    }

    pub fn submit(&mut self, id: u64, request: BackendRequest, listener: Listener, now: Duration) {
        if request.record.keys.iter().map(|key| key.as_bytes().len()).sum::<usize>() > MAX_REQUEST {
            return listener(BackendEvent::Failed(refused(
                "the keys of one request to a store can have 1 MiB in all",
            )));
        }
        let is_stale = self.renewed.is_some_and(|renewed| now > renewed + self.ttl / 3);
        if is_stale && self.claims.is_empty() && self.released.is_empty() {
            self.start_again();
        }
        self.claims.insert(
            id,
            Claim { request, listener, submitted: now, is_answered: false, was_sent: false },
        );
        self.unsent.insert(id);
        self.watched.insert(id);
    }

    pub fn keep_only(&mut self, id: u64, keys: Vec<Key>) {
        if let Some(claim) = self.claims.get_mut(&id).filter(|_| !self.watched.contains(&id)) {
            claim.request.record.keys = keys;
            self.unsent.insert(id);
        }
    }

    pub fn release(&mut self, id: u64) {
        self.end(id, None);
    }

    pub fn release_all(&mut self) {
        Vec::from_iter(self.claims.keys().copied()).into_iter().for_each(|id| self.release(id));
    }

    /// Whether there are releases that are worth waiting for before the process exits.
    pub fn can_flush(&self) -> bool {
        self.has_changes() && !self.is_silent
    }

    pub fn has_changes(&self) -> bool {
        !self.unsent.is_empty() || !self.released.is_empty()
    }

    /// When the next call is due. An idle session makes none.
    pub fn next_write(&self) -> Option<Duration> {
        if self.has_changes() {
            return Some(Duration::ZERO);
        }
        let heartbeat =
            self.renewed.filter(|_| !self.claims.is_empty()).map(|renewed| renewed + self.ttl / 6);
        heartbeat.into_iter().chain(self.write_at.filter(|_| !self.watched.is_empty())).min()
    }

    pub fn next_call(&mut self, now: Duration) -> Call {
        self.sequence += 1;
        let (mut add, mut shrink) = (Vec::new(), Vec::new());
        for id in &self.unsent {
            let Some(claim) = self.claims.get_mut(id) else { continue };
            claim.was_sent = true;
            if self.watched.contains(id) { &mut add } else { &mut shrink }
                .push((*id, Record::new(&claim.request.record, &self.host)));
        }
        let heartbeat_is_due = self.renewed.is_none_or(|renewed| now >= renewed + self.ttl / 6);
        Call {
            session: self.id.clone(),
            sequence: self.sequence,
            is_first: self.renewed.is_none(),
            lease_ms: (self.ttl * 9 / 10).as_millis() as u64,
            renews: heartbeat_is_due || !add.is_empty(),
            release: self.released.iter().copied().collect(),
            shrink,
            add,
            watched: self.watched(),
        }
    }

    pub fn written(&mut self, call: &Call, sent: Duration, reply: &Reply, now: Duration) {
        // The reply may have taken so long that the hold has been reported lost.
        self.check_deadlines(now);
        if call.session != self.id {
            return;
        }
        for id in &call.release {
            self.released.remove(id);
            self.stored.remove(id);
        }
        for (id, record) in call.add.iter().chain(&call.shrink) {
            // It may have shrunk again meanwhile.
            if self
                .claims
                .get(id)
                .is_none_or(|claim| claim.request.record.keys.len() == record.keys.len())
            {
                self.unsent.remove(id);
            }
        }
        for (id, _) in &call.add {
            match reply.is_full {
                true => self.end(
                    *id,
                    Some(BackendEvent::Failed(refused(format!(
                        "the store has {MAX_CLAIMS} claims, which is the most"
                    )))),
                ),
                false => drop(self.stored.insert(*id)),
            }
        }
        if call.renews {
            self.renewed = Some(sent);
        }
        match reply.own_claims {
            // A refused call may have been applied once before.
            Some(count) if count == self.stored.len() || reply.is_full => self.read(reply, now),
            _ => self.lose("the store no longer has this session"),
        }
    }

    /// Grants what the reply allows, and tells the other waiters who is in their way.
    pub fn read(&mut self, reply: &Reply, now: Duration) {
        self.check_deadlines(now);
        (self.last_error, self.is_silent) = (None, false);
        let pause = Some(reply.paused_ms).filter(|ms| *ms > 0);
        self.write_at = pause
            .into_iter()
            .chain(reply.expiry_in_ms)
            .min()
            .map(|ms| now + Duration::from_millis(ms + 1));
        let own = reply
            .claims
            .iter()
            .filter(|claim| claim.session == self.id && self.watched.contains(&claim.id));
        let own = Vec::from_iter(own.filter(|claim| self.stored.contains(&claim.id)));
        if own.is_empty() {
            return;
        }
        let mut replay = Replay::default();
        if pause.is_some() {
            let keys =
                own.iter().flat_map(|claim| self.claims[&claim.id].request.record.keys.clone());
            let mut unknown_holder = ClaimRecord::new(keys.collect(), Limit::EXCLUSIVE);
            unknown_holder.label =
                Some(b"any hold that the server forgot when it restarted"[..].into());
            unknown_holder.pid = 0;
            replay.push(0, unknown_holder);
        }
        for claim in &reply.claims {
            match claim.decode() {
                Ok(record) => drop(replay.push(claim.ticket, record)),
                Err(error) => return self.failed(error),
            }
        }
        for stored in own {
            let Some(claim) = self.claims.get_mut(&stored.id) else { continue };
            claim.is_answered = true;
            if replay.holds(&stored.ticket) {
                self.watched.remove(&stored.id);
                (claim.listener)(BackendEvent::Granted { fence: Some(stored.ticket) });
            } else if claim.request.is_try() {
                self.end(stored.id, Some(BackendEvent::Busy(replay.ahead_of(&stored.ticket))));
            } else {
                (claim.listener)(BackendEvent::Busy(replay.ahead_of(&stored.ticket)));
            }
        }
    }

    /// A store that may come back is tried again, for as long as each claim can afford.
    pub fn failed(&mut self, error: BackendError) {
        let is_final = error.kind() != BackendErrorKind::Unreachable;
        if is_final {
            self.fail_waiters(&error);
        }
        // With no lease there is no deadline to end the releases, which the store may never have needed.
        if self.claims.is_empty() && (is_final || self.renewed.is_none()) {
            self.start_again();
        }
        self.last_error = Some(error);
    }

    pub fn fail_waiters(&mut self, error: &BackendError) {
        self.watched()
            .into_iter()
            .for_each(|id| self.end(id, Some(BackendEvent::Failed(error.clone()))));
    }

    /// Reports what has run out of time. Returns when to call it again.
    pub fn check_deadlines(&mut self, now: Duration) -> Option<Duration> {
        let silence = || unreachable("the store did not answer in time");
        if self.lost_at().is_some_and(|lost_at| now >= lost_at) {
            match self.last_error.clone() {
                Some(error) => {
                    self.fail_waiters(&error);
                    self.lose(&format!("its lease could not be renewed in time: {error}"));
                }
                None => self.lose("its lease could not be renewed in time"),
            }
        }
        let unanswered = self.watched.iter().filter(|id| !self.claims[id].is_answered);
        let (late, due): (Vec<_>, Vec<_>) =
            unanswered.map(|id| (*id, self.claims[id].answer_by())).partition(|(_, by)| *by <= now);
        for (id, _) in late {
            self.is_silent = true;
            self.end(
                id,
                Some(BackendEvent::Failed(self.last_error.clone().unwrap_or_else(silence))),
            );
        }
        due.into_iter().map(|(_, by)| by).chain(self.lost_at()).min()
    }

    fn lost_at(&self) -> Option<Duration> {
        let is_idle = self.claims.is_empty() && self.released.is_empty();
        self.renewed.filter(|_| !is_idle).map(|renewed| renewed + self.ttl * 2 / 3)
    }

    /// Tells the holders, and leaves their claims to expire, which gives them time to stop. The waiters
    /// queue again in a new session.
    fn lose(&mut self, why: &str) {
        let holders =
            Vec::from_iter(self.claims.keys().filter(|id| !self.watched.contains(id)).copied());
        holders.into_iter().for_each(|id| self.end(id, Some(BackendEvent::Lost(why.into()))));
        self.start_again();
    }

    fn start_again(&mut self) {
        (self.id, self.renewed, self.write_at) = (new_id(), None, None);
        (self.released, self.stored, self.unsent) =
            (BTreeSet::new(), BTreeSet::new(), self.watched.clone());
        self.claims.values_mut().for_each(|claim| claim.was_sent = false);
    }

    fn end(&mut self, id: u64, last_event: Option<BackendEvent>) {
        let Some(claim) = self.claims.remove(&id) else { return };
        self.unsent.remove(&id);
        self.watched.remove(&id);
        self.released.extend(claim.was_sent.then_some(id));
        last_event.into_iter().for_each(|event| (claim.listener)(event));
    }
}

impl Claim {
    fn answer_by(&self) -> Duration {
        let patience = match self.request.timeout {
            Some(Duration::ZERO) => TRY_ANSWER_TIME,
            Some(timeout) => timeout.clamp(LEAST_ANSWER_TIME, MOST_ANSWER_TIME),
            None => MOST_ANSWER_TIME,
        };
        self.submitted + patience
    }
}
