//! The holders of one key, and the admission rule.

use super::claim::{Claim, Limit};
use super::roll::Roll;
use crate::few::Few;

/// In the order they were granted.
#[derive(Default)]
pub(super) enum Holders {
    #[default]
    None,
    One(Claim),
    /// From the second holder on, until the last has left.
    Many(Box<Crowd>),
}

#[derive(Default)]
pub(super) struct Crowd {
    roll: Roll,
    /// The holders' limits, smallest first, and how many holders have each.
    limits: Few<(Limit, u32), 2>,
    leases: usize,
}

impl Holders {
    /// The admission rule: with the newcomer, the holders number no more than their smallest limit.
    #[inline]
    pub fn admit(&self, limit: Limit) -> bool {
        let (holders, smallest) = match self {
            Self::None => return true,
            Self::One(sole) => (1, sole.limit),
            Self::Many(crowd) => (crowd.roll.len(), crowd.limits[0].0),
        };
        holders < smallest.min(limit).get() as usize
    }

    #[inline(always)]
    pub fn seat(&mut self, claim: Claim) {
        match self {
            Self::None => *self = Self::One(claim),
            _ => self.seat_beside_others(claim),
        }
    }

    #[inline(never)]
    fn seat_beside_others(&mut self, claim: Claim) {
        let (mut crowd, sole) = match std::mem::take(self) {
            Self::None => (Box::default(), None),
            Self::One(sole) => (Box::default(), Some(sole)),
            Self::Many(crowd) => (crowd, None),
        };
        if let Some(sole) = sole {
            crowd.seat(sole);
        }
        crowd.seat(claim);
        *self = Self::Many(crowd);
    }

    pub fn unseat(&mut self, id: u64) -> Option<Claim> {
        self.get(id)?;
        match std::mem::take(self) {
            Self::None => None,
            Self::One(sole) => Some(sole),
            Self::Many(mut crowd) => {
                let claim = crowd.unseat(id);
                if crowd.roll.len() > 0 {
                    *self = Self::Many(crowd);
                }
                claim
            }
        }
    }

    /// The claim with this id, if it is the only holder and has no guests.
    #[inline(always)]
    pub fn sole(&self, id: u64) -> Option<&Claim> {
        match self {
            Self::One(sole) if sole.id == id && sole.guests == 0 => Some(sole),
            _ => None,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::None)
    }

    pub fn get(&self, id: u64) -> Option<&Claim> {
        match self {
            Self::One(sole) if sole.id == id => Some(sole),
            Self::Many(crowd) => crowd.roll.get(id),
            _ => None,
        }
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut Claim> {
        match self {
            Self::One(sole) if sole.id == id => Some(sole),
            Self::Many(crowd) => crowd.roll.get_mut(id),
            _ => None,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Claim> {
        let mut at = 0;
        std::iter::from_fn(move || match self {
            Self::One(sole) if std::mem::replace(&mut at, 1) == 0 => Some(sole),
            Self::Many(crowd) => crowd.roll.next(&mut at),
            _ => None,
        })
    }

    pub fn any_has_a_lease(&self) -> bool {
        match self {
            Self::None => false,
            Self::One(sole) => sole.lease().is_some(),
            Self::Many(crowd) => crowd.leases > 0,
        }
    }
}

impl Crowd {
    fn seat(&mut self, claim: Claim) {
        let index = self.limits.partition_point(|entry| entry.0 < claim.limit);
        match self.limits.get_mut(index) {
            Some((limit, count)) if *limit == claim.limit => *count += 1,
            _ => self.limits.insert(index, (claim.limit, 1)),
        }
        self.leases += usize::from(claim.lease().is_some());
        self.roll.push((claim, None));
    }

    fn unseat(&mut self, id: u64) -> Option<Claim> {
        let (claim, _) = self.roll.remove(id)?;
        let index = self.limits.partition_point(|entry| entry.0 < claim.limit);
        self.limits[index].1 -= 1;
        if self.limits[index].1 == 0 {
            self.limits.remove(index);
        }
        self.leases -= usize::from(claim.lease().is_some());
        Some(claim)
    }
}
