//! The claims on the keys of one shard. This is a stored format.
//!
//! A claim has an entry in the queue of each of its keys. The entry's record is as in PostgreSQL, with that
//! queue's keys only. While a claim with several entries waits, they have `"waits": true`, and nobody
//! passes them. `keylatch unlock` adds `"ended_by"`, and the entry then counts only as a note to its session.
//!
//! A queue's tickets equal its shard's number modulo 1,021, so no two claims have the same. When an entry
//! moves back to another queue's ticket, `last_ticket` rises to that.
//!
//! A ticket is at least the server's time in microseconds, so fences rise even after the objects are
//! deleted. That clock has whole seconds. So tickets start with the second after the marker was made, and a
//! client waits until that has begun. If only one queue is deleted, its fences rise past those that are two
//! seconds old.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::SystemTime;

use keylatch::backend::{BackendError, ClaimRecord, Limit, Replay};
use keylatch::{Key, KeyInfo};
use serde::{Deserialize, Serialize};

use super::layout::Shard;
use super::storage::Document;
use crate::store::{MAX_CLAIMS, Record, StoredClaim};

/// A queue of up to this many bytes has no claim, so a listing shows which ones are worth reading.
pub const LARGEST_EMPTY: u64 = 128;

/// No key is this byte, since it is not UTF-8. In a replay it stands for the keys of other shards.
const ELSEWHERE: &[u8] = &[0xff];

/// One object's claims, by session and id.
#[derive(Default, Serialize, Deserialize)]
pub struct Queue {
    last_ticket: u64,
    sessions: BTreeMap<String, BTreeMap<u64, Entry>>,
    /// Whether it differs from the object.
    #[serde(skip)]
    pub is_changed: bool,
}

/// The part of a claim that is about this shard's keys.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub ticket: u64,
    since: Option<u64>,
    /// The claim waits for keys of some shard, so nobody may pass it in this one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    waits: bool,
    /// Who ran `keylatch unlock`. The entry is then only a note to its session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_by: Option<String>,
    record: Record,
}

/// What can change in an entry.
#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    pub ticket: u64,
    pub key_count: usize,
    pub waits: bool,
}

/// Whether an entry has its turn in its shard.
#[derive(Clone)]
pub enum Standing {
    Holds,
    Behind(Vec<KeyInfo>),
}

/// What a queue means for one session.
#[derive(Default)]
pub struct Outlook {
    /// For each of the session's claims, by id.
    pub standings: BTreeMap<u64, Standing>,
    /// The other sessions whose death would matter now: those that hold a key in its way, or are the
    /// first to wait for one. The rest count once they have moved up.
    pub in_way: BTreeSet<String>,
}

impl Document for Queue {
    fn stamp(&mut self, modified_ms: u64) {
        for entry in self.sessions.values_mut().flat_map(BTreeMap::values_mut) {
            entry.since.get_or_insert(modified_ms);
        }
    }
}

impl Queue {
    pub fn entry(&self, session: &str, id: u64) -> Option<&Entry> {
        self.sessions.get(session)?.get(&id)
    }

    /// Adds an entry at the end, with a ticket above `floor`. Returns whether there was room.
    pub fn add(&mut self, session: &str, id: u64, record: Record, at: Shard, floor: u64) -> bool {
        if self.sessions.values().map(BTreeMap::len).sum::<usize>() >= MAX_CLAIMS {
            return false;
        }
        self.last_ticket = at.ticket_after(self.last_ticket.max(floor));
        let entry = Entry {
            ticket: self.last_ticket,
            since: None,
            waits: false,
            ended_by: None,
            record,
        };
        let entries = self.sessions.entry(session.into()).or_default();
        entries.insert(id, entry);
        self.is_changed = true;
        true
    }

    /// Gives an entry these keys, and moves it back to `ticket` unless it is there or further back.
    /// Returns its ticket.
    pub fn update(&mut self, session: &str, id: u64, keys: &[Key], ticket: u64) -> Option<u64> {
        let entry = self.sessions.get_mut(session)?.get_mut(&id)?;
        if entry.record.keys.len() != keys.len() {
            entry.record.set_keys(keys);
            self.is_changed = true;
        }
        if entry.ticket < ticket {
            entry.ticket = ticket;
            self.last_ticket = self.last_ticket.max(ticket);
            self.is_changed = true;
        }
        Some(entry.ticket)
    }

    /// Says whether an entry's claim waits. A claim that is behind it may hold already, and must go
    /// on holding. So an entry that leaves room for others is marked only while it is the last.
    pub fn mark(&mut self, session: &str, id: u64, waits: bool) {
        let Some(own) = self.entry(session, id).filter(|own| own.waits != waits) else {
            return;
        };
        let follows = |(_, _, other): (&str, u64, &Entry)| {
            let is_own_key = |key| own.record.keys.contains(key);
            other.ticket > own.ticket && other.record.keys.iter().any(is_own_key)
        };
        if waits && own.record.limit > 1 && self.entries().any(follows) {
            return;
        }
        let entries = self.sessions.get_mut(session);
        if let Some(own) = entries.and_then(|entries| entries.get_mut(&id)) {
            own.waits = waits;
            self.is_changed = true;
        }
    }

    pub fn remove(&mut self, session: &str, id: u64) {
        let Some(entries) = self.sessions.get_mut(session) else {
            return;
        };
        self.is_changed |= entries.remove(&id).is_some();
        if entries.is_empty() {
            self.sessions.remove(session);
        }
    }

    pub fn remove_session(&mut self, session: &str) {
        self.is_changed |= self.sessions.remove(session).is_some();
    }

    /// Ends claims against their sessions' will.
    pub fn end(&mut self, tickets: &[u64], by: &str) {
        for entry in self.sessions.values_mut().flat_map(BTreeMap::values_mut) {
            if tickets.contains(&entry.ticket) && entry.ended_by.is_none() {
                entry.ended_by = Some(by.into());
                self.is_changed = true;
            }
        }
    }

    /// The sessions that have had an entry here since before this time.
    pub fn sessions_since(&self, server_ms: u64) -> BTreeSet<String> {
        let is_old = |entry: &Entry| entry.since.is_some_and(|since| since < server_ms);
        let mut sessions = BTreeSet::new();
        for (session, entries) in &self.sessions {
            if entries.values().any(is_old) {
                sessions.insert(session.clone());
            }
        }
        sessions
    }

    /// The entries that have not been ended, each with its session and id.
    fn entries(&self) -> impl Iterator<Item = (&str, u64, &Entry)> {
        let all = self.sessions.iter().flat_map(|(session, entries)| {
            entries.iter().map(|(id, entry)| (&**session, *id, entry))
        });
        all.filter(|(_, _, entry)| entry.ended_by.is_none())
    }

    /// The claims in the order of their tickets, each with whether it has its turn in this shard.
    pub fn turns(&self) -> Result<Vec<(StoredClaim, Standing)>, BackendError> {
        let mut entries = Vec::from_iter(self.entries());
        entries.sort_by_key(|(_, _, entry)| entry.ticket);
        let now_ms = calendar_ms();
        let mut replay = Replay::default();
        let elsewhere = vec![Key::new(ELSEWHERE)];
        replay.push(0, ClaimRecord::new(elsewhere, Limit::EXCLUSIVE));
        let mut turns = Vec::new();
        for (session, id, entry) in entries {
            let claim = StoredClaim {
                ticket: entry.ticket,
                session: session.into(),
                id,
                age_ms: now_ms.saturating_sub(entry.since.unwrap_or(now_ms)),
                record: entry.record.clone(),
            };
            let standing = take_turn(&mut replay, &claim, entry.waits)?;
            turns.push((claim, standing));
        }
        Ok(turns)
    }

    pub fn outlook(&self, session: &str) -> Result<Outlook, BackendError> {
        let mut outlook = Outlook::default();
        let turns = self.turns()?;
        let mut first_waiters = HashMap::new();
        for (claim, standing) in &turns {
            if matches!(standing, Standing::Behind(_)) {
                for key in &claim.record.keys {
                    first_waiters.entry(key.clone()).or_insert(claim.ticket);
                }
            }
        }
        let mut wanted = BTreeSet::new();
        for (claim, standing) in turns.into_iter().rev() {
            let keys = claim.record.keys;
            let is_own = claim.session == session;
            let is_ahead = keys.iter().any(|key| wanted.contains(key));
            let waits = matches!(standing, Standing::Behind(_));
            let is_first = |key| first_waiters.get(key) == Some(&claim.ticket);
            if is_ahead && !is_own && (!waits || keys.iter().any(is_first)) {
                outlook.in_way.insert(claim.session);
            }
            if waits && (is_own || is_ahead) {
                wanted.extend(keys);
            }
            if is_own {
                outlook.standings.insert(claim.id, standing);
            }
        }
        Ok(outlook)
    }
}

/// Adds a claim to the end of a replay. One that `waits` is a waiter to those behind it, whatever its
/// own standing is.
fn take_turn(
    replay: &mut Replay<u64>,
    claim: &StoredClaim,
    waits: bool,
) -> Result<Standing, BackendError> {
    if !replay.push(claim.ticket, claim.decode()?) {
        return Ok(Standing::Behind(replay.ahead_of(&claim.ticket)));
    }
    if waits {
        let mut record = claim.decode()?;
        record.keys.push(Key::new(ELSEWHERE));
        replay.remove(&claim.ticket);
        replay.push(claim.ticket, record);
    }
    Ok(Standing::Holds)
}

/// This machine's time. It is good enough to report by.
pub fn calendar_ms() -> u64 {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    time.as_millis() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(queue: &mut Queue, session: &str, limit: Limit) {
        let record = Record::new(&ClaimRecord::new(vec![Key::new(b"")], limit));
        assert!(queue.add(session, 1, record, Shard::of(b""), 0));
    }

    fn holds(queue: &Queue, session: &str) -> bool {
        let outlook = queue.outlook(session).unwrap();
        matches!(outlook.standings[&1], Standing::Holds)
    }

    #[test]
    fn nobody_passes_a_claim_that_waits_elsewhere() {
        let mut queue = Queue::default();
        add(&mut queue, "first", Limit::SHARED);
        queue.mark("first", 1, true);
        add(&mut queue, "second", Limit::SHARED);
        assert!(holds(&queue, "first") && !holds(&queue, "second"));
        assert!(queue.outlook("second").unwrap().in_way.contains("first"));
        queue.mark("first", 1, false);
        assert!(holds(&queue, "second"));
        queue.mark("first", 1, true);
        assert!(holds(&queue, "second"), "a holder must go on holding");
    }

    #[test]
    fn a_claim_that_moves_back_raises_every_later_ticket() {
        let mut queue = Queue::default();
        add(&mut queue, "first", Limit::EXCLUSIVE);
        add(&mut queue, "second", Limit::EXCLUSIVE);
        queue.update("first", 1, &[Key::new(b"")], 1_000_000);
        add(&mut queue, "third", Limit::EXCLUSIVE);
        assert!(holds(&queue, "second") && !holds(&queue, "first"));
        assert!(queue.entry("third", 1).unwrap().ticket > 1_000_000);
    }
}
