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
    /// The holders' limits, smallest first, and how many holders have each.
    limits: Vec<(Limit, u32)>,
    leases: usize,
}

impl Holders {
    /// The admission rule: with the newcomer, the holders number no more than their smallest limit.
    pub fn admit(&self, limit: Limit) -> bool {
        let (holders, smallest) = match self {
            Self::None => return true,
            Self::One(sole) => (1, sole.limit),
            Self::Many(shared) => (shared.claims.len(), shared.limits[0].0),
        };
        holders < smallest.min(limit).get() as usize
    }

    pub fn add(&mut self, claim: Claim) {
        let mut shared = match std::mem::take(self) {
            Self::None => return *self = Self::One(claim),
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
        let mut at = 0;
        std::iter::from_fn(move || match self {
            Self::One(sole) if std::mem::replace(&mut at, 1) == 0 => Some(sole),
            Self::Many(shared) => shared.claims.next(&mut at),
            _ => None,
        })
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
        let index = self.limits.partition_point(|entry| entry.0 < claim.limit);
        match self.limits.get_mut(index) {
            Some((limit, count)) if *limit == claim.limit => *count += 1,
            _ => self.limits.insert(index, (claim.limit, 1)),
        }
        self.leases += usize::from(claim.lease().is_some());
        self.claims.push((claim, None));
    }

    fn remove(&mut self, id: u64) -> Option<Claim> {
        let (claim, _) = self.claims.remove(id)?;
        let index = self.limits.partition_point(|entry| entry.0 < claim.limit);
        self.limits[index].1 -= 1;
        if self.limits[index].1 == 0 {
            self.limits.remove(index);
        }
        self.leases -= usize::from(claim.lease().is_some());
        Some(claim)
    }
}
