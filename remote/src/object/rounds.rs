//! When each shard is visited next. Shards do not wait for each other, so a busy one holds up no other key.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::layout::Shard;
use super::storage::MOST_AT_ONCE;
use super::visit::Visitor;

/// However many shards a process waits in, its polls are about this far apart at the least.
const POLL_SPACING: Duration = Duration::from_millis(5);

/// The visitors of one session.
#[derive(Default)]
pub struct Rounds {
    /// Each with the time of its next visit.
    resting: HashMap<Shard, (Duration, Visitor)>,
    due: BTreeSet<(Duration, Shard)>,
    away: HashSet<Shard>,
}

impl Rounds {
    /// Has a shard visited as soon as may be. One whose visit is under way is planned when that ends.
    pub fn hasten(&mut self, shard: Shard, ttl: Duration) {
        if self.away.contains(&shard) {
            return;
        }
        let (at, visitor) = match self.resting.remove(&shard) {
            Some(resting) => resting,
            None => (Duration::ZERO, Visitor::new(shard, ttl)),
        };
        self.due.remove(&(at, shard));
        self.rest(visitor, Duration::ZERO);
    }

    /// When a visit is due for which there is room.
    pub fn next_time(&self) -> Option<Duration> {
        let (at, _) = self.due.first()?;
        (self.away.len() < MOST_AT_ONCE).then_some(*at)
    }

    pub fn take_due(&mut self, now: Duration) -> Option<Visitor> {
        self.next_time().filter(|at| *at <= now)?;
        let (_, shard) = self.due.pop_first()?;
        let (_, visitor) = self.resting.remove(&shard)?;
        self.away.insert(shard);
        Some(visitor)
    }

    /// Takes a visitor back, to go again after a pause. With none, its shard is forgotten.
    pub fn put_back(&mut self, visitor: Visitor, pause: Option<Duration>, now: Duration) {
        self.away.remove(&visitor.shard);
        let least = POLL_SPACING * self.resting.len() as u32;
        match pause {
            Some(Duration::ZERO) => self.rest(visitor, Duration::ZERO),
            Some(pause) => self.rest(visitor, now + pause.max(least)),
            None => {}
        }
    }

    fn rest(&mut self, visitor: Visitor, until: Duration) {
        let at = until.max(visitor.not_before);
        self.due.insert((at, visitor.shard));
        self.resting.insert(visitor.shard, (at, visitor));
    }
}
