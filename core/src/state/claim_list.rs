//! Claims in order of arrival, which anyone can leave cheaply.

use std::collections::VecDeque;

use super::claim::{Claim, Stage};
use crate::callback::Callback;
use crate::id_map::is_sparse;

/// A claim and, on one claim of each waiting request, whom to tell of the grant.
pub(super) type ClaimEntry = (Claim, Option<Callback>);

/// Sorted by id. A claim that leaves from the middle is only marked, so that nothing moves. The
/// marked ones are removed once they outnumber the rest, which bounds the cost and the memory.
#[derive(Default)]
pub(super) struct ClaimList {
    /// The first entry is never marked.
    entries: VecDeque<ClaimEntry>,
    len: usize,
}

impl ClaimList {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn first(&self) -> Option<&Claim> {
        Some(&self.entries.front()?.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Claim> {
        let claims = self.entries.iter().map(|(claim, _)| claim);
        claims.filter(|claim| claim.stage != Stage::Left)
    }

    pub fn push(&mut self, entry: ClaimEntry) {
        debug_assert!(
            self.entries
                .back()
                .is_none_or(|(last, _)| last.id < entry.0.id)
        );
        self.entries.push_back(entry);
        self.len += 1;
    }

    pub fn get(&self, id: u64) -> Option<&Claim> {
        Some(&self.entries[self.index(id)?].0)
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut Claim> {
        let index = self.index(id)?;
        Some(&mut self.entries[index].0)
    }

    pub fn remove(&mut self, id: u64) -> Option<ClaimEntry> {
        let index = self.index(id)?;
        let (claim, callback) = &mut self.entries[index];
        let removed = Claim {
            details: claim.details.take(),
            ..*claim
        };
        let entry = (removed, callback.take());
        claim.stage = Stage::Left;
        self.len -= 1;
        if self.entries.len() > 2 * self.len + 8 || is_sparse(self.len, self.entries.capacity()) {
            self.entries.retain(|(claim, _)| claim.stage != Stage::Left);
            self.entries.shrink_to_fit();
        }
        while self.first().is_some_and(|first| first.stage == Stage::Left) {
            self.entries.pop_front();
        }
        Some(entry)
    }

    fn index(&self, id: u64) -> Option<usize> {
        if self.first()?.id == id {
            return Some(0);
        }
        let index = self
            .entries
            .binary_search_by_key(&id, |(claim, _)| claim.id)
            .ok()?;
        let (claim, _) = &self.entries[index];
        (claim.stage != Stage::Left).then_some(index)
    }
}
