//! One request of this process, as a part in each shard that has any of its keys. It does no I/O.
//!
//! Every part joins its queue at once, and gets a ticket there. Then all parts move back to the highest of
//! those tickets, and the claim holds when each has its turn. So every shard has the claims in one order,
//! and they cannot deadlock. A part only ever moves back, so it never gets ahead of a claim that holds.
//! And the ticket is a fence that rises for every one of the keys.

use std::collections::BTreeMap;
use std::time::Duration;

use keylatch::backend::{BackendError, BackendEvent, BackendRequest, Listener};
use keylatch::{Key, KeyInfo};

use super::layout::Shard;
use super::queue::{Queue, Shape, Standing};
use crate::store::{Record, full, why_gone};

/// A request, from when it is made until no queue has any of it.
pub struct Claim {
    pub request: BackendRequest,
    listener: Listener,
    pub submitted: Duration,
    pub stage: Stage,
    parts: BTreeMap<Shard, Part>,
    /// The highest ticket of its parts, once each has one.
    ticket: Option<u64>,
    /// The first shard in which it must wait, once all parts have that ticket. Only that one is polled.
    pub blocked_at: Option<Shard>,
    /// Why the last request for it failed.
    pub trouble: Option<BackendError>,
}

/// What its listener may still hear.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Waiting,
    /// It stays here after its release, which may yet find that it was lost.
    Granted,
    Over,
}

/// A claim's keys in one shard.
#[derive(Default)]
struct Part {
    /// Empty once they are given up.
    keys: Vec<Key>,
    /// Whether a write that adds it has gone out, acknowledged or not.
    was_sent: bool,
    stored: Option<Shape>,
    /// At the stored ticket.
    standing: Option<Standing>,
}

/// Whose entries to change, and where.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub session: &'a str,
    pub shard: Shard,
    /// New tickets are above this.
    pub floor: u64,
}

/// Whether a write has gone out whose outcome is not known.
#[derive(Clone, Copy, PartialEq)]
pub enum LastWrite {
    Known,
    InDoubt,
}

impl Claim {
    pub fn new(request: BackendRequest, listener: Listener, now: Duration) -> Self {
        let mut claim = Self {
            request,
            listener,
            submitted: now,
            stage: Stage::Waiting,
            parts: BTreeMap::new(),
            ticket: None,
            blocked_at: None,
            trouble: None,
        };
        claim.start_again();
        claim
    }

    /// Makes it a request that no queue has heard of.
    pub fn start_again(&mut self) {
        self.parts.clear();
        self.ticket = None;
        self.blocked_at = None;
        for key in &self.request.record.keys {
            let part = self.parts.entry(Shard::of(key.as_bytes())).or_default();
            part.keys.push(key.clone());
        }
    }

    pub fn tell(&self, event: BackendEvent) {
        (self.listener)(event);
    }

    pub fn shards(&self) -> impl Iterator<Item = Shard> {
        self.parts.keys().copied()
    }

    pub fn is_gone(&self) -> bool {
        self.parts.is_empty()
    }

    /// Gives up every key that is not `kept`. Returns the shards that never heard of it, and now need not.
    pub fn keep(&mut self, kept: impl Fn(&Key) -> bool) -> Vec<Shard> {
        for part in self.parts.values_mut() {
            part.keys.retain(&kept);
        }
        let is_moot = |_: &Shard, part: &mut Part| part.keys.is_empty() && !part.was_sent;
        let moot = self.parts.extract_if(.., is_moot);
        moot.map(|(shard, _)| shard).collect()
    }

    /// Whether a shard must be written, or read, before this claim can go on.
    pub fn needs(&self, shard: Shard) -> bool {
        self.parts.get(&shard).is_some_and(|part| {
            let is_unanswered = self.stage == Stage::Waiting && part.standing.is_none();
            is_unanswered || !self.is_stored(part)
        })
    }

    pub fn is_new_to(&self, shard: Shard) -> bool {
        let is_new = |part: &Part| part.stored.is_none();
        self.parts.get(&shard).is_some_and(is_new)
    }

    /// Whether every queue has it as it should be.
    pub fn is_all_stored(&self) -> bool {
        self.parts.values().all(|part| self.is_stored(part))
    }

    fn is_stored(&self, part: &Part) -> bool {
        part.stored.is_some_and(|stored| {
            stored.key_count == part.keys.len()
                && stored.waits == self.waits_visibly()
                && self.ticket.is_none_or(|ticket| ticket == stored.ticket)
        })
    }

    /// One shard cannot see that a claim waits in another, so its entries must say so.
    fn waits_visibly(&self) -> bool {
        self.blocked_at.is_some() && self.parts.len() > 1 && !self.request.is_try()
    }

    /// Takes a queue that was just read, which may have lost this claim's entry.
    pub fn check(&mut self, id: u64, queue: &Queue, site: Site, last_write: LastWrite) {
        let Some(part) = self.parts.get_mut(&site.shard) else {
            return;
        };
        let entry = queue.entry(site.session, id);
        let ended_by = entry.and_then(|entry| entry.ended_by.as_deref());
        if part.stored.is_none() || (entry.is_some() && ended_by.is_none()) {
            return;
        }
        part.stored = None;
        part.standing = None;
        if self.stage == Stage::Waiting {
            self.ticket = None;
            self.blocked_at = None;
            return;
        }
        let may_be_own_doing =
            part.keys.is_empty() && entry.is_none() && last_write == LastWrite::InDoubt;
        part.keys.clear();
        if self.stage == Stage::Granted && !may_be_own_doing {
            self.stage = Stage::Over;
            self.tell(BackendEvent::Lost(why_gone(ended_by)));
        }
    }

    /// Makes a queue have this claim as it should be. Returns what it then has.
    pub fn edit(
        &mut self,
        id: u64,
        queue: &mut Queue,
        site: Site,
    ) -> Result<Option<Shape>, BackendError> {
        let waits = self.waits_visibly();
        let part = self.parts.get_mut(&site.shard);
        let Some(part) = part.filter(|part| !part.keys.is_empty()) else {
            queue.remove(site.session, id);
            return Ok(None);
        };
        let entry = queue.entry(site.session, id);
        if entry.is_none_or(|entry| entry.ended_by.is_some()) {
            let record = Record::with_keys(&self.request.record, &part.keys);
            if !queue.add(site.session, id, record, site.shard, site.floor) {
                return Err(full());
            }
            part.was_sent = true;
        }
        let ticket = queue.update(site.session, id, &part.keys, self.ticket.unwrap_or(0));
        queue.mark(site.session, id, waits);
        Ok(ticket.map(|ticket| Shape {
            ticket,
            key_count: part.keys.len(),
            waits,
        }))
    }

    /// Takes what [`Self::edit`] returned, once the object has it.
    pub fn note_stored(&mut self, shard: Shard, shape: Option<Shape>) {
        self.trouble = None;
        let (Some(part), Some(shape)) = (self.parts.get_mut(&shard), shape) else {
            self.parts.remove(&shard);
            return;
        };
        let before = part.stored.replace(shape);
        if before.is_none_or(|before| before.ticket != shape.ticket) {
            part.standing = None;
        }
    }

    /// Takes a waiter's standing in one shard. Returns the shards that are worth a visit as a result.
    pub fn note_standing(&mut self, shard: Shard, standing: Standing) -> Vec<Shard> {
        if let Some(part) = self.parts.get_mut(&shard) {
            part.standing = Some(standing);
        }
        let before = (self.ticket, self.blocked_at);
        self.ticket = self.highest_ticket();
        self.blocked_at = self.first_blocked();
        if before == (self.ticket, self.blocked_at) {
            return Vec::new();
        }
        // What has freed one shard has often freed the others.
        let has_moved_on = before.1.is_some();
        let is_worth_visit = |(shard, part): &(&Shard, &Part)| {
            self.needs(**shard) || (has_moved_on && part.ahead().is_some())
        };
        let worth = self.parts.iter().filter(is_worth_visit);
        worth.map(|(shard, _)| *shard).collect()
    }

    fn highest_ticket(&self) -> Option<u64> {
        let mut highest = 0;
        for part in self.parts.values() {
            highest = highest.max(part.stored?.ticket);
        }
        Some(highest)
    }

    fn first_blocked(&self) -> Option<Shard> {
        let ticket = self.ticket?;
        let is_in_place = |part: &Part| part.stored.is_some_and(|shape| shape.ticket == ticket);
        if !self.parts.values().all(is_in_place) {
            return None;
        }
        let (shard, _) = self.parts.iter().find(|(_, part)| part.ahead().is_some())?;
        Some(*shard)
    }

    /// A grant, or who is in the way. `None` until a waiter has its place in every queue.
    pub fn answer(&self) -> Option<BackendEvent> {
        let is_settled = |part: &Part| part.standing.is_some() && self.is_stored(part);
        if !self.parts.values().all(is_settled) {
            return None;
        }
        if self.blocked_at.is_none() {
            return Some(BackendEvent::Granted { fence: self.ticket });
        }
        let ahead = self.parts.values().filter_map(Part::ahead).flatten();
        Some(BackendEvent::Busy(ahead.cloned().collect()))
    }
}

impl Part {
    fn ahead(&self) -> Option<&[KeyInfo]> {
        match &self.standing {
            Some(Standing::Behind(ahead)) => Some(ahead),
            _ => None,
        }
    }
}
