//! The holders of one key, and the admission rule.

use super::claim::{Claim, Limit};
use super::claim_list::ClaimList;

/// In the order they were granted.
#[derive(Default)]
pub(super) enum Holders {
    #[default]
    None,
    One(Claim),
    /// From the second holder on, until the last has left.
    Many(Box<SharedHolders>),
}

/// The holders of a key that has several.
#[derive(Default)]
pub(super) struct SharedHolders {
    claims: ClaimList,
    /// The holders' limits, the smallest first.
    limits: Vec<LimitInUse>,
    /// How many holders have a lease.
    leases: usize,
}

/// A limit, and how many holders have it.
struct LimitInUse {
    limit: Limit,
    holders: u32,
}

impl Holders {
    /// The admission rule: with the newcomer, the holders number no more than their smallest limit.
    pub fn admit(&self, limit: Limit) -> bool {
        let (holders, smallest) = match self {
            Self::None => return true,
            Self::One(sole) => (1, sole.limit),
            Self::Many(shared) => (shared.claims.len(), shared.limits[0].limit),
        };
        holders < smallest.min(limit).get() as usize
    }

    pub fn add(&mut self, claim: Claim) {
        let mut shared = match std::mem::take(self) {
            Self::None => {
                *self = Self::One(claim);
                return;
            }
            Self::One(sole) => {
                let mut shared = Box::<SharedHolders>::default();
                shared.add(sole);
                shared
            }
            Self::Many(shared) => shared,
        };
        shared.add(claim);
        *self = Self::Many(shared);
    }

    pub fn remove(&mut self, id: u64) -> Option<Claim> {
        self.get(id)?;
        match std::mem::take(self) {
            Self::None => None,
            Self::One(sole) => Some(sole),
            Self::Many(mut shared) => {
                let claim = shared.remove(id);
                if shared.claims.len() > 0 {
                    *self = Self::Many(shared);
                }
                claim
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::None)
    }

    pub fn get(&self, id: u64) -> Option<&Claim> {
        match self {
            Self::One(sole) if sole.id == id => Some(sole),
            Self::Many(shared) => shared.claims.get(id),
            _ => None,
        }
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut Claim> {
        match self {
            Self::One(sole) if sole.id == id => Some(sole),
            Self::Many(shared) => shared.claims.get_mut(id),
            _ => None,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Claim> {
        let (sole, shared) = match self {
            Self::None => (None, None),
            Self::One(sole) => (Some(sole), None),
            Self::Many(shared) => (None, Some(shared.claims.iter())),
        };
        sole.into_iter().chain(shared.into_iter().flatten())
    }

    /// The holders with a lease. It reads no others if there is none.
    pub fn leased(&self) -> impl Iterator<Item = &Claim> {
        let has_none = matches!(self, Self::Many(shared) if shared.leases == 0);
        self.iter()
            .take_while(move |_| !has_none)
            .filter(|holder| holder.lease().is_some())
    }
}

impl SharedHolders {
    fn add(&mut self, claim: Claim) {
        let limit = claim.limit;
        let index = self.position_of(limit);
        match self.limits.get_mut(index) {
            Some(entry) if entry.limit == limit => entry.holders += 1,
            _ => self.limits.insert(index, LimitInUse { limit, holders: 1 }),
        }
        self.leases += usize::from(claim.lease().is_some());
        self.claims.push((claim, None));
    }

    fn remove(&mut self, id: u64) -> Option<Claim> {
        let (claim, _) = self.claims.remove(id)?;
        let index = self.position_of(claim.limit);
        self.limits[index].holders -= 1;
        if self.limits[index].holders == 0 {
            self.limits.remove(index);
        }
        self.leases -= usize::from(claim.lease().is_some());
        Some(claim)
    }

    /// Where `limit` is among the limits, or where it belongs.
    fn position_of(&self, limit: Limit) -> usize {
        self.limits.partition_point(|entry| entry.limit < limit)
    }
}
