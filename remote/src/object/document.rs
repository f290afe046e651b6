//! The object's content. This is a stored format, which `docs/formats.md` describes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::store::{Call, MAX_CLAIMS, Record, Reply, StoredClaim, VERSION};

/// The server gives times in whole seconds, so an event may be this much later than its time says.
pub const PRECISION_MS: u64 = 1000;

/// Every session and its claims.
///
/// Times are the server's, in milliseconds. A writer cannot know the time of its own write, so it leaves
/// that to the next one, which has read it as `Last-Modified`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Document {
    version: u64,
    /// An ETag is a hash of the content, which must therefore never repeat.
    nonce: String,
    last_ticket: u64,
    pub sessions: BTreeMap<String, Session>,
}

/// One process, and its claims by their ids.
#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    pub sequence: u64,
    pub lease_ms: u64,
    renewed: Option<u64>,
    claims: BTreeMap<u64, Claim>,
}

/// One claim, as the object stores it.
#[derive(Clone, Serialize, Deserialize)]
struct Claim {
    ticket: u64,
    since: Option<u64>,
    record: Record,
}

impl Session {
    pub fn has_expired_by(&self, server_ms: u64) -> bool {
        self.renewed
            .is_some_and(|renewed| renewed + PRECISION_MS + self.lease_ms <= server_ms)
    }

    pub fn claim_count(&self) -> usize {
        self.claims.len()
    }
}

impl Document {
    pub fn empty() -> Self {
        let nonce = format!("{:016x}", fastrand::u64(..));
        Self {
            version: VERSION,
            nonce,
            last_ticket: 0,
            sessions: BTreeMap::new(),
        }
    }

    /// Whether no session has written to it since it was created.
    pub fn is_new(&self) -> bool {
        self.sessions.is_empty() && !self.nonce.contains('-')
    }

    /// Fills in the times that its writer left open.
    pub fn stamp(&mut self, modified_ms: u64) {
        // With the time in the ticket, fences still rise after the object is deleted or restored.
        // A deleted object may have given tickets in the second in which this one was created, so a
        // new object starts with the next second. Its first writer waits until that has begun.
        let earliest_ms = if self.is_new() {
            modified_ms + PRECISION_MS
        } else {
            modified_ms
        };
        self.last_ticket = self.last_ticket.max(earliest_ms * 1000);
        for session in self.sessions.values_mut() {
            session.renewed.get_or_insert(modified_ms);
            for claim in session.claims.values_mut() {
                claim.since.get_or_insert(modified_ms);
            }
        }
    }

    /// Makes a call's changes. Returns the parts of the reply that only a write has: `is_full` and
    /// `own_ids`.
    pub fn apply(&mut self, call: &Call) -> Reply {
        let random = fastrand::u64(..);
        self.nonce = format!("{}-{}-{random:016x}", call.session, call.sequence);
        if call.is_first {
            let new = Session {
                sequence: 0,
                lease_ms: call.lease_ms,
                renewed: None,
                claims: BTreeMap::new(),
            };
            self.sessions.entry(call.session.clone()).or_insert(new);
        }
        let all_claims: usize = self.sessions.values().map(Session::claim_count).sum();
        let Some(session) = self.sessions.get_mut(&call.session) else {
            return Reply::default();
        };
        let others_claims = all_claims - session.claim_count();
        session.sequence = call.sequence;
        session.renewed = None;
        for id in &call.release {
            session.claims.remove(id);
        }
        for (id, record) in &call.shrink {
            if let Some(claim) = session.claims.get_mut(id) {
                claim.record = record.clone();
            }
        }
        // A call that is repeated has added its claims already.
        let mut new = Vec::from_iter(&call.add);
        new.retain(|(id, _)| !session.claims.contains_key(id));
        let is_full = others_claims + session.claim_count() + new.len() > MAX_CLAIMS;
        if is_full {
            new.clear();
        }
        for (id, record) in new {
            self.last_ticket += 1;
            let claim = Claim {
                ticket: self.last_ticket,
                since: None,
                record: record.clone(),
            };
            session.claims.insert(*id, claim);
        }
        let is_unexpected = !call.expects(session.claims.keys());
        let own_ids = is_unexpected.then(|| session.claims.keys().copied().collect());
        Reply {
            is_full,
            own_ids,
            ..Reply::default()
        }
    }

    /// Removes claims against their sessions' will.
    pub fn remove(&mut self, tickets: &[u64]) {
        self.nonce = format!("removal-{:016x}", fastrand::u64(..));
        for session in self.sessions.values_mut() {
            session
                .claims
                .retain(|_, claim| !tickets.contains(&claim.ticket));
        }
    }

    /// All claims, in the order of their tickets. `now_ms` is only for their ages.
    pub fn claims(&self, now_ms: u64) -> Vec<StoredClaim> {
        let mut all = Vec::new();
        for (session_id, session) in &self.sessions {
            for (id, claim) in &session.claims {
                all.push(StoredClaim {
                    ticket: claim.ticket,
                    session: session_id.clone(),
                    id: *id,
                    age_ms: now_ms.saturating_sub(claim.since.unwrap_or(now_ms)),
                    record: claim.record.clone(),
                });
            }
        }
        all.sort_by_key(|claim| claim.ticket);
        all
    }
}
