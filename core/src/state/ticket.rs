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
pub struct ClaimId {
    pub(crate) hash: u64,
    pub(crate) key: u64,
    pub(crate) claim: u64,
}

impl ClaimId {
    /// Where its loan is kept. The upper half is the key's, so a key and its loans share a shard.
    pub(crate) fn hash_of_loan(self) -> u64 {
        const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
        self.hash ^ (self.claim.wrapping_mul(SPREAD) >> 32)
    }

    /// False if it is neither on the key with this hash nor in one of that key's loans.
    pub(crate) fn may_be_on(self, hash: u64) -> bool {
        self.hash >> 32 == hash >> 32
    }

    /// A number for its key that no other shard uses.
    pub(crate) fn unique_key(self) -> u64 {
        self.key * SHARDS as u64 + shard_of(self.hash) as u64
    }

    /// An actor that stands for the claim itself, whoever owns it. No host's actors have this bit.
    pub(crate) fn actor(self) -> NonZeroU64 {
        NonZeroU64::new(1 << 61 | self.unique()).unwrap_or(NonZeroU64::MAX)
    }

    /// A number for the claim that no other shard uses.
    pub(crate) fn unique(self) -> u64 {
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
    Many {
        /// The borrowed ones come last.
        claims: Box<[ClaimId]>,
        /// For each borrowed claim, the claim that holds the key itself.
        first_lenders: Box<[ClaimId]>,
    },
}

impl Ticket {
    pub(crate) fn one(id: ClaimId) -> Self {
        Self(Claims::One(id))
    }

    pub(crate) fn new(claims: &[ClaimId], first_lenders: &[ClaimId]) -> Self {
        match (claims, first_lenders) {
            ([id], []) => Self::one(*id),
            _ => Self(Claims::Many {
                claims: claims.into(),
                first_lenders: first_lenders.into(),
            }),
        }
    }

    /// Its claim, if it has only one, which is not borrowed.
    pub(crate) fn only(&self) -> Option<ClaimId> {
        match self.0 {
            Claims::One(id) => Some(id),
            Claims::Many { .. } => None,
        }
    }

    /// One for each key. They name this hold to a request that is made within it.
    pub fn claims(&self) -> &[ClaimId] {
        match &self.0 {
            Claims::One(id) => slice::from_ref(id),
            Claims::Many { claims, .. } => claims,
        }
    }

    /// The claims that are on the keys themselves, and so are all that a backend sees.
    pub(crate) fn direct(&self) -> &[ClaimId] {
        &self.claims()[..self.claims().len() - self.first_lenders().len()]
    }

    pub(crate) fn borrowed(&self) -> &[ClaimId] {
        &self.claims()[self.direct().len()..]
    }

    pub(crate) fn first_lenders(&self) -> &[ClaimId] {
        match &self.0 {
            Claims::One(_) => &[],
            Claims::Many { first_lenders, .. } => first_lenders,
        }
    }
}
