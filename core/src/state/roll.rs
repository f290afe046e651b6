//! Claims in order of arrival, which anyone can leave cheaply.

use std::collections::VecDeque;

use super::claim::{Claim, Stage};
use crate::wait::Callback;

/// A claim and, on one claim of each waiting request, whom to tell of the grant.
pub(super) type Row = (Claim, Option<Callback>);

/// Sorted by id. A claim that leaves from the middle is only marked, so that nothing moves; the
/// marked ones are swept once they outnumber the rest, which bounds the cost for each and the memory.
#[derive(Default)]
pub(super) struct Roll {
    /// The first row is never marked.
    rows: VecDeque<Row>,
    len: usize,
}

impl Roll {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn first(&self) -> Option<&Claim> {
        Some(&self.rows.front()?.0)
    }

    /// The next claim from position `at` on. It leaves `at` just past that claim.
    pub fn next(&self, at: &mut usize) -> Option<&Claim> {
        loop {
            let (claim, _) = self.rows.get(*at)?;
            *at += 1;
            if claim.stage != Stage::Left {
                return Some(claim);
            }
        }
    }

    #[inline]
    pub fn push(&mut self, row: Row) {
        debug_assert!(self.rows.back().is_none_or(|(last, _)| last.id < row.0.id));
        self.rows.push_back(row);
        self.len += 1;
    }

    pub fn get(&self, id: u64) -> Option<&Claim> {
        Some(&self.rows.get(self.index(id)?)?.0)
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut Claim> {
        let index = self.index(id)?;
        Some(&mut self.rows.get_mut(index)?.0)
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Row> {
        let row = self.rows.pop_front()?;
        self.len -= 1;
        if self.rows.len() > self.len || self.is_too_roomy() {
            self.tidy();
        }
        Some(row)
    }

    pub fn remove(&mut self, id: u64) -> Option<Row> {
        let index = self.index(id)?;
        let (claim, callback) = self.rows.get_mut(index)?;
        let row = (Claim { terms: claim.terms.take(), ..*claim }, callback.take());
        claim.stage = Stage::Left;
        self.len -= 1;
        self.tidy();
        Some(row)
    }

    #[inline]
    fn is_too_roomy(&self) -> bool {
        self.rows.capacity() > 8 * self.len + 64
    }

    fn tidy(&mut self) {
        if self.rows.len() > 2 * self.len + 8 || self.is_too_roomy() {
            let mut old = std::mem::replace(&mut self.rows, VecDeque::with_capacity(self.len));
            while let Some(row) = old.pop_front() {
                if row.0.stage != Stage::Left {
                    self.rows.push_back(row);
                }
            }
        }
        while self.first().is_some_and(|first| first.stage == Stage::Left) {
            self.rows.pop_front();
        }
    }

    fn index(&self, id: u64) -> Option<usize> {
        // Ids rise by one at least, so this is the last place it can be, and mostly where it is.
        let mut high = id.checked_sub(self.first()?.id)?.min(self.rows.len() as u64 - 1) as usize;
        let (mut low, mut guess) = (0, high);
        loop {
            let (claim, _) = self.rows.get(guess)?;
            match claim.id.cmp(&id) {
                std::cmp::Ordering::Equal => return (claim.stage != Stage::Left).then_some(guess),
                std::cmp::Ordering::Less => low = guess + 1,
                std::cmp::Ordering::Greater => high = guess.checked_sub(1)?,
            }
            guess = (low <= high).then(|| low.midpoint(high))?;
        }
    }
}
