//! One process's claims in a store. It does no I/O, and time comes in as an argument.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use keylatch::Key;
use keylatch::backend::{
    BackendError, BackendEvent, BackendRequest, ClaimRecord, Limit, Listener, Replay,
};
use keylatch::raw::answer_time;

use crate::engine::Publish;
use crate::lease::{Lease, why_lapsed};
use crate::retry::{StoreFailure, Verdict};
use crate::store::{
    Record, Reply, SessionCall, StoredClaim, check_size, full, new_session_id, why_gone,
};

/// The claims of one table, and what the store is known to have of them.
pub struct Session {
    id: String,
    lease: Lease,
    publish: Publish,
    /// The number of the last call.
    sequence: u64,
    claims: BTreeMap<u64, Claim>,
    /// The claims that the next call must add or shrink.
    unsent: BTreeSet<u64>,
    /// The claims that the next call must release.
    released: BTreeSet<u64>,
    /// The listeners of those that were holding. The release may find that they were lost.
    last_words: BTreeMap<u64, Listener>,
    /// The claims that are not granted yet.
    watched: BTreeSet<u64>,
    /// The claims that the store had after the last acknowledged call.
    stored: BTreeSet<u64>,
    /// For each timed claim that the store has not answered yet, when it fails.
    answer_by: BTreeMap<u64, Duration>,
    /// When to write although nothing has changed: to remove a dead session, or after a pause.
    write_at: Option<Duration>,
    /// When the store drops the session by itself, if it has heard none of the calls since the last add.
    expires_at: Duration,
    last_error: Option<BackendError>,
    /// Whether a claim has failed for want of an answer, with no reply since.
    is_silent: bool,
}

/// One request of this process, holding or waiting.
struct Claim {
    request: BackendRequest,
    listener: Listener,
    submitted: Duration,
    /// Whether a call that adds it has gone out, acknowledged or not.
    was_sent: bool,
}

impl Session {
    pub fn new(ttl: Duration, publish: Publish) -> Self {
        Self {
            id: new_session_id(),
            lease: Lease::new(ttl),
            publish,
            sequence: 0,
            claims: BTreeMap::new(),
            unsent: BTreeSet::new(),
            released: BTreeSet::new(),
            last_words: BTreeMap::new(),
            watched: BTreeSet::new(),
            stored: BTreeSet::new(),
            answer_by: BTreeMap::new(),
            write_at: None,
            expires_at: Duration::ZERO,
            last_error: None,
            is_silent: false,
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Why the last call failed, unless one has succeeded since.
    pub fn last_error(&self) -> Option<&BackendError> {
        self.last_error.as_ref()
    }

    pub fn watched(&self) -> Vec<u64> {
        self.watched.iter().copied().collect()
    }

    /// How long the oldest waiter has waited, if there is one.
    pub fn longest_wait(&self, now: Duration) -> Option<Duration> {
        let oldest = &self.claims[self.watched.first()?];
        Some(now.saturating_sub(oldest.submitted))
    }

    pub fn submit(&mut self, id: u64, request: BackendRequest, listener: Listener, now: Duration) {
        if let Err(error) = check_size(&request) {
            return listener(BackendEvent::Failed(error));
        }
        if self.is_idle() && self.lease.is_stale(now) {
            self.start_again();
        }
        if let Some(timeout) = request.timeout {
            self.answer_by.insert(id, now + answer_time(timeout));
        }
        let claim = Claim {
            request,
            listener,
            submitted: now,
            was_sent: false,
        };
        self.claims.insert(id, claim);
        self.unsent.insert(id);
        self.watched.insert(id);
    }

    pub fn keep_only(&mut self, id: u64, keys: Vec<Key>) {
        if self.watched.contains(&id) {
            return;
        }
        if let Some(claim) = self.claims.get_mut(&id) {
            claim.request.record.keys = keys;
            self.unsent.insert(id);
        }
    }

    pub fn release(&mut self, id: u64) {
        let was_waiting = self.watched.contains(&id);
        if let Some(holder) = self.remove(id).filter(|_| !was_waiting) {
            self.last_words.insert(id, holder.listener);
        }
    }

    pub fn release_all(&mut self) {
        for id in Vec::from_iter(self.claims.keys().copied()) {
            self.remove(id);
        }
    }

    /// Whether there are changes that are worth waiting for.
    pub fn can_flush(&self) -> bool {
        self.has_changes() && !self.is_silent
    }

    pub fn has_changes(&self) -> bool {
        !self.unsent.is_empty() || !self.released.is_empty()
    }

    /// The number that the next call will have.
    pub fn next_sequence(&self) -> u64 {
        self.sequence + 1
    }

    /// When the next call is due. An idle session makes none.
    pub fn next_write(&self) -> Option<Duration> {
        if self.has_changes() {
            return Some(Duration::ZERO);
        }
        let mut times = Vec::new();
        if !self.claims.is_empty() {
            times.extend(self.lease.heartbeat_at());
        }
        if !self.watched.is_empty() {
            times.extend(self.write_at);
        }
        times.into_iter().min()
    }

    pub fn next_call(&mut self, now: Duration) -> SessionCall {
        self.sequence += 1;
        let mut add = Vec::new();
        let mut shrink = Vec::new();
        for id in &self.unsent {
            let Some(claim) = self.claims.get_mut(id) else {
                continue;
            };
            claim.was_sent = true;
            let record = Record::new(&claim.request.record);
            if self.watched.contains(id) {
                add.push((*id, record));
                self.expires_at = now + self.lease.time_in_store();
            } else {
                shrink.push((*id, record));
            }
        }
        let heartbeat_is_due = self.lease.heartbeat_at().is_none_or(|due| now >= due);
        SessionCall {
            session: self.id.clone(),
            sequence: self.sequence,
            expected_claims: self.claims.len(),
            expected_id_sum: self.claims.keys().sum(),
            is_first: !self.lease.has_begun(),
            lease_ms: self.lease.time_in_store().as_millis() as u64,
            renews: heartbeat_is_due || !add.is_empty(),
            release: self.released.iter().copied().collect(),
            shrink,
            add,
            watched: self.watched(),
        }
    }

    /// Takes the reply to a write that went out at `sent`.
    pub fn written(&mut self, call: &SessionCall, sent: Duration, reply: &Reply, now: Duration) {
        // The reply may have taken so long that the holds have been reported lost.
        self.check_deadlines(now);
        if call.session != self.id {
            return;
        }
        self.note_stored(call, reply);
        match (&reply.own_ids, reply.own_claims) {
            (Some(ids), Some(_)) => self.agree_with(&ids.iter().copied().collect(), reply),
            (None, Some(count)) if count == self.stored.len() || reply.is_full => {}
            _ => return self.lose("the store no longer has this session"),
        }
        if call.renews {
            self.lease.renew(sent);
        }
        self.read(reply, now);
    }

    fn note_stored(&mut self, call: &SessionCall, reply: &Reply) {
        for id in &call.release {
            self.released.remove(id);
            self.stored.remove(id);
            let listener = self.last_words.remove(id);
            if let (Some(listener), Some(who)) = (listener, reply.ended_by.get(id)) {
                listener(BackendEvent::Lost(why_gone(Some(who))));
            }
        }
        for (id, record) in call.add.iter().chain(&call.shrink) {
            let has_shrunk_since =
                |claim: &Claim| claim.request.record.keys.len() < record.keys.len();
            if !self.claims.get(id).is_some_and(has_shrunk_since) {
                self.unsent.remove(id);
            }
        }
        for (id, _) in &call.add {
            if reply.is_full {
                self.end(*id, BackendEvent::Failed(full()));
            } else {
                self.stored.insert(*id);
            }
        }
    }

    /// Takes the store's word for which claims it has. They differ from those expected after a crash, a
    /// failover or `keylatch unlock`.
    fn agree_with(&mut self, in_store: &BTreeSet<u64>, reply: &Reply) {
        for id in &self.stored - in_store {
            if self.watched.contains(&id) {
                self.unsent.insert(id);
            } else {
                let ended_by = reply.ended_by.get(&id).map(String::as_str);
                self.end(id, BackendEvent::Lost(why_gone(ended_by)));
            }
        }
        for id in in_store.iter().filter(|id| !self.claims.contains_key(id)) {
            self.released.insert(*id);
        }
        self.stored.clone_from(in_store);
    }

    /// Grants what the reply allows, and tells the other waiters who is in their way.
    pub fn read(&mut self, reply: &Reply, now: Duration) {
        self.check_deadlines(now);
        self.last_error = None;
        self.is_silent = false;
        self.plan_write(reply, now);
        let is_own_waiter = |claim: &&StoredClaim| {
            claim.session == self.id
                && self.watched.contains(&claim.id)
                && self.stored.contains(&claim.id)
        };
        let waiters = Vec::from_iter(reply.claims.iter().filter(is_own_waiter));
        if waiters.is_empty() {
            return;
        }
        let mut replay = Replay::default();
        if reply.paused_ms > 0 {
            replay.push(0, self.unknown_holder(&waiters));
        }
        for claim in &reply.claims {
            match claim.decode() {
                Ok(record) => replay.push(claim.ticket, record),
                Err(error) => return self.failed(error, &Verdict::GiveUp),
            };
        }
        for waiter in waiters {
            self.answer(waiter, &mut replay);
        }
    }

    /// Plans a write for when a pause ends, or a session in the way expires.
    fn plan_write(&mut self, reply: &Reply, now: Duration) {
        let just_after = |ms: u64| now + Duration::from_millis(ms + 1);
        let mut times = Vec::from_iter(reply.expiry_in_ms.map(just_after));
        if reply.paused_ms > 0 {
            times.push(just_after(reply.paused_ms));
        }
        // A partial reply says nothing of the older waiters, so their plan stands.
        if reply.is_partial {
            times.extend(self.write_at);
        }
        self.write_at = times.into_iter().min();
    }

    /// A made-up claim that stands in the way of every waiter while the store grants nothing.
    fn unknown_holder(&self, waiters: &[&StoredClaim]) -> ClaimRecord {
        let keys_of = |waiter: &&StoredClaim| self.claims[&waiter.id].request.record.keys.clone();
        let mut holder =
            ClaimRecord::new(waiters.iter().flat_map(keys_of).collect(), Limit::EXCLUSIVE);
        holder.label = Some(b"any hold that the server lost in a crash or a failover"[..].into());
        holder.pid = 0;
        holder
    }

    fn answer(&mut self, waiter: &StoredClaim, replay: &mut Replay<u64>) {
        let Some(claim) = self.claims.get(&waiter.id) else {
            return;
        };
        self.answer_by.remove(&waiter.id);
        if replay.holds(&waiter.ticket) {
            self.watched.remove(&waiter.id);
            let fence = Some(waiter.ticket);
            return (claim.listener)(BackendEvent::Granted { fence });
        }
        let busy = BackendEvent::Busy(replay.ahead_of(&waiter.ticket));
        if claim.request.is_try() {
            self.end(waiter.id, busy);
        } else {
            (claim.listener)(busy);
        }
    }

    /// Takes a call that has failed. The holders go on for as long as their lease does.
    pub fn failed(&mut self, error: BackendError, verdict: &Verdict) {
        if *verdict == Verdict::GiveUp {
            for id in self.watched() {
                self.end(id, BackendEvent::Failed(error.clone()));
            }
            if self.claims.is_empty() {
                self.start_again();
            }
        }
        self.last_error = Some(error);
    }

    /// Reports what has run out of time, and publishes the deadline. Returns when to call it again.
    pub fn check_deadlines(&mut self, now: Duration) -> Option<Duration> {
        if self.lost_at().is_some_and(|lost_at| now >= lost_at) {
            self.lose(&why_lapsed(self.last_error.as_ref()));
        }
        let late = Vec::from_iter(self.answer_by.extract_if(.., |_, by| *by <= now));
        for (id, _) in late {
            // A store that gives errors may still take the release.
            self.is_silent = self.last_error.is_none();
            let error = match &self.last_error {
                Some(error) => error.clone(),
                None => StoreFailure::silence().error,
            };
            self.end(id, BackendEvent::Failed(error));
        }
        (self.publish)(self.lease.lost_at().filter(|_| !self.claims.is_empty()));
        self.answer_by.values().copied().chain(self.lost_at()).min()
    }

    fn is_idle(&self) -> bool {
        self.claims.is_empty() && self.released.is_empty()
    }

    /// When to give up on this session's id.
    fn lost_at(&self) -> Option<Duration> {
        if self.is_idle() {
            return None;
        }
        if self.claims.is_empty() && !self.lease.has_begun() {
            // The store may have applied a first call that had no reply, so its release is worth trying.
            return Some(self.expires_at);
        }
        self.lease.lost_at()
    }

    /// Tells the holders, and leaves their claims to expire, which gives them time to stop. The waiters
    /// queue again in a new session.
    fn lose(&mut self, why: &str) {
        let holders = self.claims.keys().filter(|id| !self.watched.contains(id));
        for id in Vec::from_iter(holders.copied()) {
            self.end(id, BackendEvent::Lost(why.into()));
        }
        self.start_again();
    }

    fn start_again(&mut self) {
        self.id = new_session_id();
        self.lease.end();
        self.write_at = None;
        self.released.clear();
        self.last_words.clear();
        self.stored.clear();
        self.unsent.clone_from(&self.watched);
        for claim in self.claims.values_mut() {
            claim.was_sent = false;
        }
    }

    fn end(&mut self, id: u64, last_event: BackendEvent) {
        if let Some(claim) = self.remove(id) {
            (claim.listener)(last_event);
        }
    }

    fn remove(&mut self, id: u64) -> Option<Claim> {
        let claim = self.claims.remove(&id)?;
        self.unsent.remove(&id);
        self.watched.remove(&id);
        self.answer_by.remove(&id);
        if claim.was_sent {
            self.released.insert(id);
        }
        Some(claim)
    }
}
