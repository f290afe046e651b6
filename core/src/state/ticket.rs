//! Where a claim is, and the ticket that takes a request's claims off again.

use std::num::NonZeroU64;
use std::slice;

use crate::platform::SHARDS;

/// The shard that a key with this hash lives in.
#[allow(clippy::modulo_one, reason = "a platform may have one shard")]
pub(crate) fn shard_of(hash: u64) -> usize {
    (hash >> 48) as usize % SHARDS
}

/// The address of one claim. A shard never repeats a number, so a stale id finds nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ClaimId {
    pub hash: u64,
    pub key: u64,
    pub claim: u64,
}

impl ClaimId {
    /// A number for its key that no other shard uses.
    pub fn unique_key(self) -> u64 {
        self.key * SHARDS as u64 + shard_of(self.hash) as u64
    }

    /// An actor that stands for the claim itself, whoever owns it. No host's actors have this bit.
    pub fn actor(self) -> NonZeroU64 {
        NonZeroU64::new(1 << 61 | self.unique()).unwrap_or(NonZeroU64::MAX)
    }

    /// A number for the claim that no other shard uses.
    pub fn unique(self) -> u64 {
        self.claim * SHARDS as u64 + shard_of(self.hash) as u64
    }
}

/// Proof of a request, waiting or granted. It cannot be copied, so it is handed back only once.
#[derive(Debug)]
#[must_use = "the keys stay claimed until the ticket is handed back"]
pub struct Ticket(Claims);

/// The claims that a ticket stands for.
#[derive(Debug)]
enum Claims {
    One(ClaimId),
    /// The request's own claims, then the claims of outer holds that it re-entered.
    Many {
        all: Box<[ClaimId]>,
        own: usize,
    },
}

impl Ticket {
    pub(crate) fn one(id: ClaimId) -> Self {
        Self(Claims::One(id))
    }

    /// The first `own` of these are the request's own.
    pub(crate) fn new(all: &[ClaimId], own: usize) -> Self {
        match (all, own) {
            ([id], 1) => Self::one(*id),
            _ => Self(Claims::Many {
                all: all.into(),
                own,
            }),
        }
    }

    /// A request that re-enters these actors shares this hold, from any thread or task.
    pub fn claim_actors(&self) -> Vec<NonZeroU64> {
        self.all().iter().map(|id| id.actor()).collect()
    }

    /// Its claim, if it has one of its own and no other.
    pub(crate) fn only(&self) -> Option<ClaimId> {
        match self.0 {
            Claims::One(id) => Some(id),
            Claims::Many { .. } => None,
        }
    }

    pub(crate) fn all(&self) -> &[ClaimId] {
        match &self.0 {
            Claims::One(id) => slice::from_ref(id),
            Claims::Many { all, .. } => all,
        }
    }

    pub(crate) fn own(&self) -> &[ClaimId] {
        match &self.0 {
            Claims::One(id) => slice::from_ref(id),
            Claims::Many { all, own } => &all[..*own],
        }
    }

    pub(crate) fn reentered(&self) -> &[ClaimId] {
        &self.all()[self.own().len()..]
    }
}
