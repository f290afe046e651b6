//! The other sessions that write to the object: how long each has been silent, and when to make way.
//!
//! The last writer knows the object, and can write again in one round trip. Everyone else needs two, and
//! would lose every race. So a writer pauses after its turn.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::document::Document;

/// A session that has written within this time may be trying to write now.
const ACTIVE_FOR: Duration = Duration::from_secs(2);
const MOST_RIVALS: u32 = 8;

/// A rival that has never won cannot be seen. So even a writer that seems alone leaves a gap after this
/// many writes in a row.
const LONGEST_RUN: u32 = 16;

/// What this process has seen of the sessions in the object.
#[derive(Default)]
pub struct Crowd {
    sightings: HashMap<String, Sighting>,
    has_looked: bool,
    last_write: Option<Instant>,
    round_trip: Duration,
    /// How many writes have followed each other with no gap.
    run: u32,
}

/// When another session's sequence number was last seen to change.
struct Sighting {
    sequence: u64,
    /// When that sequence number was first seen.
    since: Instant,
    /// Whether it was written while this process was watching.
    is_fresh: bool,
}

impl Crowd {
    pub fn observe(&mut self, document: &Document) {
        self.sightings.retain(|id, sighting| {
            let session = document.sessions.get(id);
            session.is_some_and(|session| session.sequence == sighting.sequence)
        });
        for (id, session) in &document.sessions {
            let sighting = Sighting {
                sequence: session.sequence,
                since: Instant::now(),
                is_fresh: self.has_looked,
            };
            self.sightings.entry(id.clone()).or_insert(sighting);
        }
        self.has_looked = true;
    }

    /// How long a session has been seen not to write. A lease later it has expired, whatever the server's
    /// clock says.
    pub fn silent_for(&self, id: &str, sequence: u64) -> Duration {
        match self.sightings.get(id) {
            Some(sighting) if sighting.sequence == sequence => sighting.since.elapsed(),
            _ => Duration::ZERO,
        }
    }

    /// How many other sessions are writing.
    pub fn rivals(&self, own: &str) -> u32 {
        let mut count = 0;
        for (id, sighting) in &self.sightings {
            if id != own && sighting.is_fresh && sighting.since.elapsed() < ACTIVE_FOR {
                count += 1;
            }
        }
        count.min(MOST_RIVALS)
    }

    /// Notes a write of this process that went out at `sent`, and has succeeded.
    pub fn wrote(&mut self, sent: Instant) {
        self.round_trip = sent.elapsed();
        let had_gap = self
            .last_write
            .is_none_or(|last| sent - last >= 3 * self.round_trip);
        self.run = if had_gap || self.run >= LONGEST_RUN {
            1
        } else {
            self.run + 1
        };
        self.last_write = Some(Instant::now());
    }

    /// How long to leave the object to the others before the next write.
    pub fn pause_before_write(&self, own: &str) -> Duration {
        let round_trips = match self.rivals(own) {
            0 if self.run >= LONGEST_RUN => 3,
            rivals => 2 * rivals,
        };
        let since = self.last_write.map_or(Duration::MAX, |last| last.elapsed());
        (round_trips * self.round_trip).saturating_sub(since)
    }
}
