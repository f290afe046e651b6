//! The object's content. This is a stored format, which `docs/formats.md` describes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::store::{Call, MAX_CLAIMS, Record, StoredClaim, VERSION};

/// The server gives times in whole seconds, so an event may be this much later than its time says.
pub const PRECISION_MS: u64 = 1000;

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

#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    pub sequence: u64,
    pub lease_ms: u64,
    renewed: Option<u64>,
    claims: BTreeMap<u64, Claim>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Claim {
    ticket: u64,
    since: Option<u64>,
    record: Record,
}

impl Session {
    pub fn has_expired_by(&self, server_ms: u64) -> bool {
        self.renewed.is_some_and(|renewed| renewed + PRECISION_MS + self.lease_ms <= server_ms)
    }

    pub fn claim_count(&self) -> usize {
        self.claims.len()
    }
}

impl Document {
    pub fn empty() -> Self {
        let nonce = format!("{:016x}", fastrand::u64(..));
        Self { version: VERSION, nonce, last_ticket: 0, sessions: BTreeMap::new() }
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
        let earliest_ms = if self.is_new() { modified_ms + PRECISION_MS } else { modified_ms };
        self.last_ticket = self.last_ticket.max(earliest_ms * 1000);
        for session in self.sessions.values_mut() {
            session.renewed.get_or_insert(modified_ms);
            session
                .claims
                .values_mut()
                .for_each(|claim| _ = claim.since.get_or_insert(modified_ms));
        }
    }

    /// Returns whether it was too full to add the call's claims.
    pub fn apply(&mut self, call: &Call) -> bool {
        self.nonce = format!("{}-{}-{:016x}", call.session, call.sequence, fastrand::u64(..));
        let is_full = self.sessions.values().map(Session::claim_count).sum::<usize>()
            + call.add.len()
            > MAX_CLAIMS;
        if call.is_first {
            let new = Session {
                sequence: 0,
                lease_ms: call.lease_ms,
                renewed: None,
                claims: BTreeMap::new(),
            };
            self.sessions.entry(call.session.clone()).or_insert(new);
        }
        let Some(session) = self.sessions.get_mut(&call.session) else { return is_full };
        (session.sequence, session.renewed) = (call.sequence, None);
        call.release.iter().for_each(|id| drop(session.claims.remove(id)));
        for (id, record) in &call.shrink {
            session.claims.entry(*id).and_modify(|claim| claim.record = record.clone());
        }
        for (id, record) in call.add.iter().filter(|_| !is_full) {
            self.last_ticket += 1;
            session.claims.entry(*id).or_insert(Claim {
                ticket: self.last_ticket,
                since: None,
                record: record.clone(),
            });
        }
        is_full
    }

    /// In order. `now_ms` is only for their ages.
    pub fn claims(&self, now_ms: u64) -> Vec<StoredClaim> {
        let mut all = Vec::new();
        for (session, Session { claims, .. }) in &self.sessions {
            all.extend(claims.iter().map(|(id, Claim { ticket, since, record })| {
                let age_ms = since.map_or(0, |since| now_ms.saturating_sub(since));
                StoredClaim {
                    ticket: *ticket,
                    session: session.clone(),
                    id: *id,
                    age_ms,
                    record: record.clone(),
                }
            }));
        }
        all.sort_by_key(|claim| claim.ticket);
        all
    }
}
