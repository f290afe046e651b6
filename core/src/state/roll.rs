//! Claims in order of arrival, which anyone can leave cheaply.

use super::claim::Claim;

/// Sorted by id. A claim that leaves is only marked, so that nothing moves; the marked ones are
/// swept once they outnumber the rest, which keeps the cost for each and the memory bounded.
#[derive(Default)]
pub(super) struct Roll {
    claims: Vec<Claim>,
    /// Everything before this has left. Neither this claim nor the last one has.
    first: usize,
    len: usize,
}

impl Roll {
    pub fn len(&self) -> usize {
        self.len
    }

    /// It starts with a claim that is there, and may go on with some that have left.
    pub fn as_slice(&self) -> &[Claim] {
        self.claims.get(self.first..).unwrap_or_default()
    }

    pub fn push(&mut self, claim: Claim) {
        debug_assert!(self.claims.last().is_none_or(|last| last.id < claim.id));
        self.claims.push(claim);
        self.len += 1;
    }

    pub fn get(&self, id: u64) -> Option<&Claim> {
        self.claims.get(self.index(id)?)
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut Claim> {
        let index = self.index(id)?;
        self.claims.get_mut(index)
    }

    pub fn remove(&mut self, id: u64) -> Option<Claim> {
        let slot = self.get_mut(id)?;
        let claim = Claim { terms: slot.terms.take(), wait: slot.wait.take(), ..*slot };
        slot.has_left = true;
        self.len -= 1;
        while self.claims.last().is_some_and(|last| last.has_left) {
            self.claims.pop();
        }
        if self.claims.len() > 2 * self.len + 8 || self.claims.capacity() > 8 * self.len + 64 {
            let mut old = std::mem::take(&mut self.claims).into_iter();
            self.claims.extend(old.by_ref().filter(|claim| !claim.has_left));
            self.first = 0;
        }
        self.first = self.first.min(self.claims.len());
        while self.claims.get(self.first).is_some_and(|first| first.has_left) {
            self.first += 1;
        }
        Some(claim)
    }

    fn index(&self, id: u64) -> Option<usize> {
        let claims = self.as_slice();
        // Ids rise by one at least, so this is the last place it can be, and mostly where it is.
        let furthest = id.checked_sub(claims.first()?.id)?.min(claims.len() as u64 - 1) as usize;
        let index = match claims[furthest].id {
            last if last <= id => furthest,
            _ => claims.partition_point(|claim| claim.id < id),
        };
        (claims[index].id == id && !claims[index].has_left).then_some(self.first + index)
    }
}
