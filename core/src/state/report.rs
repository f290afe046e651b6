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
    /// How long it has held, or waited. A hold's age may be a few milliseconds over.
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

impl Board<'_> {
    /// Every live key, in no order. The board must have every shard.
    pub fn snapshot(&self) -> Vec<KeyInfo> {
        let lines = self.all_shards().flat_map(|shard| shard.lines());
        lines.map(|line| self.describe(line, usize::MAX, usize::MAX, 0)).collect()
    }

    /// Who is in the way on each of `keys`, leaving out the claims of `ticket` itself.
    pub fn blockers(&self, keys: &[Hashed], ticket: Option<&Ticket>) -> Vec<KeyInfo> {
        let mut blockers = Vec::new();
        let mut describe = |line: &Line, own: u64| {
            let info = self.describe(line, NAMED, 1, own);
            if info.holders.len() + info.waiters.len() > 0 {
                blockers.push(info);
            }
        };
        for line in keys.iter().filter_map(|key| self.shard(key.hash).find(*key)) {
            describe(line, 0);
        }
        for place in ticket.map_or(&[][..], |ticket| ticket.split().0) {
            self.line(*place).into_iter().for_each(|line| describe(line, place.claim));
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
            .places
            .iter()
            .all(|place| self.claim(*place).is_some_and(|claim| claim.wait.is_none()))
    }

    /// Whether a waiter of `thread` stands behind a claim of another thread, on any key.
    pub fn waits_for_others(&self, thread: Actor) -> bool {
        let is_ours = |claim: &Claim| claim.owner.thread == Some(thread);
        let lines = self.all_shards().flat_map(|shard| shard.lines());
        lines.into_iter().any(|line| {
            let mut behind = line.claims().skip_while(|claim| is_ours(claim));
            behind.any(|claim| is_ours(claim) && claim.wait.is_some())
        })
    }

    fn describe(&self, line: &Line, holders: usize, waiters: usize, stop_at: u64) -> KeyInfo {
        let list = |claims: &mut dyn Iterator<Item = &Claim>, most: usize| {
            let claims = claims.take_while(|claim| claim.id != stop_at).take(most);
            claims.map(|claim| ClaimInfo::of(claim, self.now)).collect()
        };
        KeyInfo {
            key: Key::new(&line.key),
            holders: list(&mut line.holders(), holders),
            waiters: list(&mut line.waiters(), waiters),
        }
    }
}
