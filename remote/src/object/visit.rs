//! One visit to one shard: read its queue, bring this session's entries up to date, and see who holds.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::claim::{LastWrite, Site};
use super::layout::{Name, Shard};
use super::queue::Queue;
use super::session::{Session, Table};
use super::storage::{MOST_AT_ONCE, Objects, Race, Version};
use crate::retry::{Cause, Retries, StoreFailure, Verdict};

/// An entry of this age gets its session checked even if it is in nobody's way, so that none stays for ever.
const OLD_MS: u64 = 3_600_000;

/// After many lost races, tries are spread over up to this many times as long as one takes.
const WIDEST_SPREAD: u32 = 8;

/// What a session remembers of one shard between visits.
pub struct Visitor {
    pub shard: Shard,
    /// No visit may start before this, after a failure or a lost race.
    pub not_before: Duration,
    /// The queue as it was last read or written.
    known: Option<Version<Queue>>,
    last_write: LastWrite,
    lost_races: u32,
    retries: Retries,
}

impl Visitor {
    pub fn new(shard: Shard, ttl: Duration) -> Self {
        Self {
            shard,
            not_before: Duration::ZERO,
            known: None,
            last_write: LastWrite::Known,
            lost_races: 0,
            retries: Retries::after_answer(ttl),
        }
    }

    /// Tickets are above `floor`. Returns what a failure means, if there was one.
    pub async fn visit<O: Objects>(
        &mut self,
        table: &Table<O>,
        session: &Session,
        floor: u64,
    ) -> Option<Verdict> {
        let began = table.storage.now();
        let site = Site {
            session: &session.id,
            shard: self.shard,
            floor: floor.max(table.storage.server_ms() * 1000),
        };
        let outcome = self.try_visit(table, session, site).await;
        let now = table.storage.now();
        let (error, verdict) = match outcome {
            Ok(Race::Won) => {
                self.retries.succeeded();
                self.lost_races = 0;
                return None;
            }
            Ok(Race::Lost) => {
                // The first lost race may only mean that what was known was old.
                let spread = (now - began) * self.lost_races.min(WIDEST_SPREAD);
                self.not_before = now + spread.mul_f64(fastrand::f64());
                self.lost_races += 1;
                let name = Name::Queue(self.shard);
                (table.keeps_changing(name).error, Verdict::KeepWaiting)
            }
            Err(failure) => {
                let verdict = self.retries.failed(failure.cause, began, now);
                self.not_before = now + self.retries.pause_left(now);
                (failure.error, verdict)
            }
        };
        (table.claims.borrow_mut()).failed(Some(self.shard), &error, &verdict);
        Some(verdict)
    }

    async fn try_visit<O: Objects>(
        &mut self,
        table: &Table<O>,
        session: &Session,
        site: Site<'_>,
    ) -> Result<Race, StoreFailure> {
        let mut version = self.current(table, site).await?;
        loop {
            let edit = table.claims.borrow_mut().edit(&mut version.document, site);
            if self.save(table, &mut version).await? == Race::Lost {
                return Ok(Race::Lost);
            }
            table.claims.borrow_mut().note_stored(self.shard, edit);

            let queue = &mut version.document;
            let outlook = queue.outlook(&session.id)?;
            let mut suspects = outlook.in_way;
            suspects.extend(queue.sessions_since(table.storage.server_ms().saturating_sub(OLD_MS)));
            suspects.remove(&session.id);
            remove_the_dead(table, queue, suspects).await?;
            if queue.is_changed {
                continue;
            }
            // This process may have been stopped meanwhile. Its waiters then queue again.
            if !session.has_lapsed(table.storage.now()) {
                (table.claims.borrow_mut()).note_standings(self.shard, outlook.standings);
            }
            self.known = Some(version);
            return Ok(Race::Won);
        }
    }

    /// A change to an entry goes by the queue as it is known, which saves a round trip. A new claim reads first, or
    /// the last writer would be the quickest and win every race.
    async fn current<O: Objects>(
        &mut self,
        table: &Table<O>,
        site: Site<'_>,
    ) -> Result<Version<Queue>, StoreFailure> {
        if let Some(known) = self.known.take()
            && table.claims.borrow().only_amends(self.shard)
        {
            return Ok(known);
        }
        let version: Version<Queue> = table.storage.read(Name::Queue(self.shard)).await?;
        (table.claims.borrow_mut()).check(&version.document, site, self.last_write);
        Ok(version)
    }

    /// Writes the queue if it has changed. A write that had no answer may still arrive, but not once the
    /// object has another tag. So that calls for a write too.
    async fn save<O: Objects>(
        &mut self,
        table: &Table<O>,
        version: &mut Version<Queue>,
    ) -> Result<Race, StoreFailure> {
        let is_changed = std::mem::take(&mut version.document.is_changed);
        if !is_changed && self.last_write == LastWrite::Known {
            return Ok(Race::Won);
        }
        let outcome = table.storage.write(Name::Queue(self.shard), version).await;
        match &outcome {
            Ok(_) => self.last_write = LastWrite::Known,
            Err(failure) if failure.cause == Cause::Refusal => {}
            Err(_) => self.last_write = LastWrite::InDoubt,
        }
        outcome
    }
}

async fn remove_the_dead<O: Objects>(
    table: &Table<O>,
    queue: &mut Queue,
    suspects: BTreeSet<String>,
) -> Result<(), StoreFailure> {
    let if_dead = async |session: String| {
        let is_dead = table.lookout.is_dead(&table.storage, &session).await?;
        Ok::<_, StoreFailure>(is_dead.then_some(session))
    };
    let mut findings = stream::iter(suspects)
        .map(if_dead)
        .buffer_unordered(MOST_AT_ONCE);
    while let Some(finding) = findings.try_next().await? {
        if let Some(dead) = finding {
            queue.remove_session(&dead);
        }
    }
    Ok(())
}
