//! Every sending of a change in this command, and which of them overlapped.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::facts::Facts;

/// A long change can overlap with thousands of others. This many are enough to tell a parent.
const MOST_RIVALS: usize = 64;

/// Names a sending.
pub type SendingId = usize;

/// What has come of a sending.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    AtWork,
    Worked,
    Failed,
}

/// One trip of one change to its provider.
pub struct Sending {
    pub provider: usize,
    pub facts: Arc<Facts>,
    pub is_resend: bool,
    pub outcome: Outcome,
    /// The siblings that were at work at the same time. They are known once it has ended.
    pub rivals: Vec<SendingId>,
    /// How many sendings had ended when this one began, and when it ended.
    began: usize,
    ended: usize,
}

/// The sendings of one command.
#[derive(Default)]
pub struct History {
    sendings: Vec<Sending>,
    at_work: BTreeSet<SendingId>,
    /// In the order in which they ended.
    ended: Vec<SendingId>,
}

impl std::ops::Index<SendingId> for History {
    type Output = Sending;

    fn index(&self, id: SendingId) -> &Sending {
        &self.sendings[id]
    }
}

impl History {
    pub fn begin(&mut self, provider: usize, facts: Arc<Facts>, is_resend: bool) -> SendingId {
        let id = self.sendings.len();
        self.sendings.push(Sending {
            provider,
            facts,
            is_resend,
            outcome: Outcome::AtWork,
            rivals: Vec::new(),
            began: self.ended.len(),
            ended: usize::MAX,
        });
        self.at_work.insert(id);
        id
    }

    pub fn end(&mut self, id: SendingId, outcome: Outcome) {
        self.at_work.remove(&id);
        let rivals = self.find_rivals(id);
        let sending = &mut self.sendings[id];
        sending.rivals = rivals;
        sending.outcome = outcome;
        sending.ended = self.ended.len();
        self.ended.push(id);
    }

    pub fn has_rival_that(&self, id: SendingId, outcome: Outcome) -> bool {
        let mut rivals = self[id].rivals.iter();
        rivals.any(|rival| self[*rival].outcome == outcome)
    }

    pub fn is_any_at_work(&self, ids: &[SendingId]) -> bool {
        ids.iter().any(|id| self[*id].outcome == Outcome::AtWork)
    }

    /// Whether two of these sendings have worked side by side.
    pub fn has_peaceful_pair(&self, ids: &[SendingId]) -> bool {
        let mut worked = ids.to_vec();
        worked.retain(|id| self[*id].outcome == Outcome::Worked);
        let has_company = |(at, id): (usize, &SendingId)| {
            worked[..at]
                .iter()
                .any(|other| self.overlapped(*id, *other))
        };
        worked.iter().enumerate().any(has_company)
    }

    fn overlapped(&self, one: SendingId, other: SendingId) -> bool {
        self[one].began <= self[other].ended && self[other].began <= self[one].ended
    }

    fn find_rivals(&self, id: SendingId) -> Vec<SendingId> {
        let own = &self[id];
        let mut overlapping = Vec::from_iter(self.at_work.iter().copied());
        overlapping.extend(&self.ended[own.began..]);
        // One that has failed is the least likely to have been in the way.
        overlapping.sort_by_key(|other| self[*other].outcome == Outcome::Failed);
        let is_sibling = |other: &SendingId| {
            let other = &self[*other];
            other.provider == own.provider && other.facts.is_sibling_of(&own.facts)
        };
        let siblings = overlapping.into_iter().filter(is_sibling);
        siblings.take(MOST_RIVALS).collect()
    }
}
