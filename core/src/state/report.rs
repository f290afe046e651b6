//! Reading the state, for snapshots and error messages.

use std::time::Duration;

use super::board::Board;
use super::claim::{Actor, Claim, Limit, Nanos, Owner, Place, Ticket};
use super::line::Line;
use super::request::Hashed;
use crate::Key;

/// A key that is held or waited for.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct KeyInfo {
    /// The key.
    pub key: Key,
    /// In the order they were granted.
    pub holders: Vec<ClaimInfo>,
    /// In the order they will be granted.
    pub waiters: Vec<ClaimInfo>,
}

/// A holder or a waiter.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ClaimInfo {
    pub(crate) label: Option<Box<[u8]>>,
    /// The most holders that it accepts; `None` if it is shared.
    pub limit: Option<u32>,
    /// Who has to run for it to be released.
    pub owner: Owner,
    /// Its process, if it is a claim in a lock directory.
    pub pid: Option<u32>,
    /// How long it has held, or waited. It may be a few milliseconds over.
    pub age: Duration,
}

impl ClaimInfo {
    pub(super) fn of(claim: &Claim, now: Nanos) -> Self {
        Self {
            label: claim.terms.as_ref().and_then(|terms| terms.label.clone()),
            limit: (claim.limit != Limit::SHARED).then_some(claim.limit.get()),
            owner: claim.owner,
            pid: None,
            age: Duration::from_nanos(now.saturating_sub(claim.since)),
        }
    }

    /// The label that the request was given.
    pub fn label(&self) -> Option<&str> {
        str::from_utf8(self.label.as_deref()?).ok()
    }

    #[doc(hidden)]
    pub fn label_bytes(&self) -> Option<&[u8]> {
        self.label.as_deref()
    }
}

/// An error names this many holders of a key at most, so that a crowd does not make it slow.
const NAMED: usize = 8;

impl Board<'_, '_> {
    /// Every live key, in no order. The board must have every shard.
    pub fn snapshot(&self) -> Vec<KeyInfo> {
        let mut keys = Vec::new();
        for shard in self.all_shards() {
            shard.lines().for_each(|line| self.describe(line, false, 0, &mut keys));
        }
        keys
    }

    /// Who is in the way on each of `keys`, and ahead of each of the claims at `places`.
    pub fn blockers(&self, keys: &[Hashed], places: &[Place]) -> Vec<KeyInfo> {
        let mut blockers = Vec::new();
        for line in keys.iter().filter_map(|key| self.shard(key.hash).find(*key)) {
            self.describe(line, true, 0, &mut blockers);
        }
        for place in places {
            if let Some(line) = self.line(*place) {
                self.describe(line, true, place.claim, &mut blockers);
            }
        }
        blockers
    }

    /// The key of the claim at `place`, if that is still there.
    pub fn key_at(&self, place: Place) -> Option<Key> {
        self.claim(place).and(self.line(place)).map(|line| Key::new(&line.key))
    }

    /// Whether all of a request's claims are holders.
    pub fn is_held(&self, ticket: &Ticket) -> bool {
        ticket
            .places()
            .iter()
            .all(|place| self.claim(*place).is_some_and(|claim| !claim.is_waiting()))
    }

    /// Whether a waiter of `thread` stands behind a claim of another thread, on any key.
    pub fn waits_for_others(&self, thread: Actor) -> bool {
        let is_ours = |claim: &Claim| claim.owner.thread == Some(thread);
        let lines = self.all_shards().flat_map(|shard| shard.lines());
        lines.into_iter().any(|line| {
            let mut behind = line.claims().skip_while(|claim| is_ours(claim));
            behind.any(|claim| is_ours(claim) && claim.is_waiting())
        })
    }

    /// Adds the line's claims up to the one numbered `stop_at`, if there are any.
    fn describe(&self, line: &Line, briefly: bool, stop_at: u64, keys: &mut Vec<KeyInfo>) {
        let mut info =
            KeyInfo { key: Key::new(&line.key), holders: Vec::new(), waiters: Vec::new() };
        for claim in line.claims() {
            if claim.id == stop_at
                || (briefly && (info.holders.len() == NAMED || !info.waiters.is_empty()))
            {
                break;
            }
            let list = if claim.is_waiting() { &mut info.waiters } else { &mut info.holders };
            list.push(ClaimInfo::of(claim, self.now));
        }
        if info.holders.len() + info.waiters.len() > 0 {
            keys.push(info);
        }
    }
}
