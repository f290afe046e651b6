//! Who holds, given the live claims in order of arrival.
//!
//! A claim's standing depends only on earlier ones, and those can only go away or shrink. So every
//! process reaches the same answer, a claim that holds goes on holding, and a process that has not yet
//! heard of a release grants later but never wrongly.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::interface::ClaimRecord;
use crate::callback::Callback;
use crate::id_map::{IdMap, take};
use crate::key::{Key, KeyHasher, random_seed};
use crate::platform::SHARDS;
use crate::state::{
    Actor, HashedKey, HoldOptions, KeyInfo, LockedShards, Owner, Shard, Ticket, WaitOptions,
    Wakeups,
};

/// A backend's list of claims, run through the state machine. Each change costs what it would in memory.
pub struct Replay<Id> {
    shards: Box<[Shard; SHARDS]>,
    hasher: KeyHasher,
    claims: BTreeMap<Id, Replayed>,
    /// The state machine knows a claim by a number, which is its owner and its callback's token.
    ids: IdMap<u64, Id>,
    last_number: u64,
    unheard: Callback,
}

/// A backend's claim, and its place in the private table.
struct Replayed {
    record: ClaimRecord,
    ticket: Ticket,
    number: u64,
    holds: bool,
}

impl<Id: Ord + Clone> Default for Replay<Id> {
    fn default() -> Self {
        let hasher = KeyHasher::new(random_seed());
        let unheard = Callback::to(Arc::new(|| ()));
        Self {
            shards: Default::default(),
            hasher,
            claims: BTreeMap::new(),
            ids: IdMap::default(),
            last_number: 0,
            unheard,
        }
    }
}

impl<Id: Ord + Clone> Replay<Id> {
    /// Adds a claim that came after all those here, under a new id. Returns whether it holds.
    pub fn push(&mut self, id: Id, mut record: ClaimRecord) -> bool {
        let mut seen = HashSet::new();
        record.keys.retain(|key| seen.insert(key.clone()));
        self.last_number += 1;
        let number = self.last_number;
        let keys = self.hashed(&record.keys);
        let owner = Owner::new(None, Actor::new(number));
        let hold = HoldOptions {
            limit: record.limit,
            owner,
            ..HoldOptions::PLAIN
        };
        let callback = &Callback {
            token: number,
            ..self.unheard.clone()
        };
        let wait = WaitOptions {
            suspends: &[],
            timeout: None,
            callback,
        };
        let mut holds = true;
        let (ticket, _) = with_shards(&mut self.shards, |shards| {
            if let Some(ticket) = shards.try_hold(&keys, &hold) {
                return ticket;
            }
            holds = false;
            shards.enqueue(&keys, &hold, &wait, false)
        });
        let claim = Replayed {
            record,
            ticket,
            number,
            holds,
        };
        self.ids.insert(number, id.clone());
        self.claims.insert(id, claim);
        holds
    }

    /// Removes a claim. Returns those that hold as a result.
    pub fn remove(&mut self, id: &Id) -> Vec<Id> {
        let Some(Replayed { ticket, number, .. }) = self.claims.remove(id) else {
            return Vec::new();
        };
        take(&mut self.ids, &number);
        self.leave(&ticket)
    }

    /// Takes a holder off all its keys but these. Returns the claims that hold as a result.
    pub fn keep_only(&mut self, id: &Id, keys: &[Key]) -> Vec<Id> {
        let Some(claim) = self.claims.get_mut(id).filter(|claim| claim.holds) else {
            return Vec::new();
        };
        let keys: HashSet<_> = keys.iter().collect();
        let mut kept = Vec::new();
        let mut freed = Vec::new();
        for (claim_id, key) in claim.ticket.claims().iter().zip(&claim.record.keys) {
            if keys.contains(key) {
                kept.push(*claim_id);
            } else {
                freed.push(*claim_id);
            }
        }
        claim.ticket = Ticket::new(&kept, &[]);
        claim.record.keys.retain(|key| keys.contains(key));
        self.leave(&Ticket::new(&freed, &[]))
    }

    /// Whether the claim is here and holds.
    pub fn holds(&self, id: &Id) -> bool {
        self.claims.get(id).is_some_and(|claim| claim.holds)
    }

    /// The claim, if it is here.
    pub fn get(&self, id: &Id) -> Option<&ClaimRecord> {
        Some(&self.claims.get(id)?.record)
    }

    /// Changes the time from which a claim's age is counted.
    pub fn set_since(&mut self, id: &Id, since: std::time::SystemTime) {
        if let Some(claim) = self.claims.get_mut(id) {
            claim.record.since = since;
        }
    }

    /// In order.
    pub fn ids(&self) -> impl Iterator<Item = &Id> {
        self.claims.keys()
    }

    /// The first few claims ahead of a waiter, on each of its keys.
    pub fn ahead_of(&mut self, id: &Id) -> Vec<KeyInfo> {
        let Some(claim) = self.claims.get(id) else {
            return Vec::new();
        };
        let (keys, _) = with_shards(&mut self.shards, |shards| {
            shards.claims_ahead(&claim.ticket)
        });
        self.described(keys)
    }

    /// The first few claims on each of `keys`.
    pub fn claims_on(&mut self, keys: &[Key]) -> Vec<KeyInfo> {
        let hashed = self.hashed(keys);
        let (keys, _) = with_shards(&mut self.shards, |shards| {
            shards.claims_on(&hashed, &HoldOptions::PLAIN)
        });
        self.described(keys)
    }

    /// Every key that is held or waited for, in no order.
    pub fn snapshot(&mut self) -> Vec<KeyInfo> {
        let (keys, _) = with_shards(&mut self.shards, |shards| shards.snapshot());
        self.described(keys)
    }

    fn hashed<'a>(&self, keys: &'a [Key]) -> Vec<HashedKey<'a>> {
        let hashed = |key: &'a Key| HashedKey {
            hash: self.hasher.hash(key.as_bytes()),
            key: key.as_bytes(),
        };
        keys.iter().map(hashed).collect()
    }

    fn leave(&mut self, ticket: &Ticket) -> Vec<Id> {
        let (_, wakeups) = with_shards(&mut self.shards, |shards| shards.leave(ticket));
        let mut granted = Vec::new();
        for callback in wakeups.iter() {
            let id = &self.ids[&callback.token];
            if let Some(claim) = self.claims.get_mut(id) {
                claim.holds = true;
            }
            granted.push(id.clone());
        }
        granted
    }

    fn described(&self, mut keys: Vec<KeyInfo>) -> Vec<KeyInfo> {
        for claim in keys.iter_mut().flat_map(KeyInfo::claims_mut) {
            let number = std::mem::take(&mut claim.owner).task.map_or(0, Actor::get);
            let record = &self.claims[&self.ids[&number]].record;
            claim.label.clone_from(&record.label);
            claim.call_site.clone_from(&record.call_site);
            claim.pid = Some(record.pid);
            claim.host.clone_from(&record.host);
            claim.job.clone_from(&record.job);
            claim.age = record.since.elapsed().unwrap_or_default();
            claim.request = (record.keys.len() > 1).then_some(number);
        }
        keys
    }
}

fn with_shards<R>(
    shards: &mut [Shard; SHARDS],
    change: impl FnOnce(&mut LockedShards) -> R,
) -> (R, Wakeups) {
    let mut shards = shards.each_mut().map(Some);
    let mut locked = LockedShards::new(&mut shards, 0, 0);
    let outcome = change(&mut locked);
    (outcome, locked.wakeups)
}
