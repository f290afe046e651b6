//! All claims of one table in a bucket, and which shards they need. It does no I/O, and time comes in as
//! an argument.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use keylatch::Key;
use keylatch::backend::{
    BackendError, BackendEvent, BackendRequest, ClaimRecord, Limit, Listener, Replay,
};
use keylatch::raw::answer_time;

use super::claim::{Claim, LastWrite, Site, Stage};
use super::layout::Shard;
use super::queue::{Queue, Shape, Standing};
use crate::retry::{StoreFailure, Verdict};
use crate::store::check_size;

/// The claims of one table, by id.
#[derive(Default)]
pub struct Claims {
    claims: BTreeMap<u64, Claim>,
    by_shard: BTreeMap<Shard, BTreeSet<u64>>,
    /// Those that the app has not given up. The lease is renewed for their sake.
    live: BTreeSet<u64>,
    /// Those that have had no answer yet.
    unanswered: BTreeSet<u64>,
    /// For each of those that has a timeout, when it fails.
    answer_by: BTreeMap<u64, Duration>,
    /// Those that have given up keys which a queue may still show, each with the number of that release.
    leaving: BTreeMap<u64, u64>,
    latest: Mark,
    /// The shards that should be visited at once.
    urgent: BTreeSet<Shard>,
}

/// All requests and releases up to some moment.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    id: u64,
    release: u64,
}

/// What a shard needs next.
pub enum Need {
    /// A claim cannot go on without a visit.
    Visit,
    /// A claim has waited there since this time.
    Poll(Duration),
    /// A look now and then, in case a claim has been removed.
    Check,
}

/// What a queue has of each claim once an edit is stored.
pub type Edit = Vec<(u64, Option<Shape>)>;

impl Claims {
    pub fn is_empty(&self) -> bool {
        self.claims.is_empty()
    }

    pub fn has_live(&self) -> bool {
        !self.live.is_empty()
    }

    pub fn mark(&self) -> Mark {
        self.latest
    }

    /// The number of the oldest release that is not stored yet.
    fn oldest_release(&self) -> Option<u64> {
        self.leaving.values().copied().min()
    }

    /// A test for whether the releases up to a mark are stored.
    pub fn has_released(&self) -> impl Fn(Mark) -> bool + use<> {
        let oldest = self.oldest_release();
        move |mark| oldest.is_none_or(|oldest| oldest > mark.release)
    }

    pub fn has_answered(&self, mark: Mark) -> bool {
        self.unanswered.first().is_none_or(|id| *id > mark.id)
    }

    pub fn take_urgent(&mut self) -> BTreeSet<Shard> {
        std::mem::take(&mut self.urgent)
    }

    pub fn submit(&mut self, id: u64, request: BackendRequest, listener: Listener, now: Duration) {
        if let Err(error) = check_size(&request) {
            return listener(BackendEvent::Failed(error));
        }
        if request.record.keys.is_empty() {
            return listener(BackendEvent::Granted { fence: None });
        }
        if let Some(timeout) = request.timeout {
            self.answer_by.insert(id, now + answer_time(timeout));
        }
        self.latest.id = self.latest.id.max(id);
        self.live.insert(id);
        self.unanswered.insert(id);
        self.insert(id, Claim::new(request, listener, now));
    }

    fn insert(&mut self, id: u64, claim: Claim) {
        for shard in claim.shards() {
            self.by_shard.entry(shard).or_default().insert(id);
            self.urgent.insert(shard);
        }
        self.claims.insert(id, claim);
    }

    pub fn keep_only(&mut self, id: u64, keys: &[Key]) {
        let keys = HashSet::<&Key>::from_iter(keys);
        let is_past_waiting = |claim: &Claim| claim.stage != Stage::Waiting;
        if self.claims.get(&id).is_some_and(is_past_waiting) {
            self.give_up(id, |key| keys.contains(key));
        }
    }

    pub fn release(&mut self, id: u64) {
        if !self.live.remove(&id) {
            return;
        }
        self.note_answered(id);
        if let Some(claim) = self.claims.get_mut(&id)
            && claim.stage == Stage::Waiting
        {
            claim.stage = Stage::Over;
        }
        self.give_up(id, |_| false);
    }

    pub fn release_all(&mut self) {
        for id in self.live.clone() {
            self.release(id);
        }
    }

    fn give_up(&mut self, id: u64, kept: impl Fn(&Key) -> bool) {
        let Some(claim) = self.claims.get_mut(&id) else {
            return;
        };
        let moot = claim.keep(kept);
        self.urgent
            .extend(claim.shards().filter(|shard| claim.needs(*shard)));
        for shard in moot {
            self.unlist(id, shard);
        }
        self.latest.release += 1;
        self.leaving.entry(id).or_insert(self.latest.release);
        self.tidy(id);
    }

    fn unlist(&mut self, id: u64, shard: Shard) {
        let ids = self.by_shard.entry(shard).or_default();
        ids.remove(&id);
        if ids.is_empty() {
            self.by_shard.remove(&shard);
        }
    }

    /// Notes that a claim's releases are stored, if they are, and forgets it once nothing is left of it.
    fn tidy(&mut self, id: u64) {
        let Some(claim) = self.claims.get(&id) else {
            return;
        };
        if self.leaving.contains_key(&id) && claim.is_all_stored() {
            self.leaving.remove(&id);
        }
        if claim.is_gone() {
            self.claims.remove(&id);
            self.live.remove(&id);
        }
    }

    fn note_answered(&mut self, id: u64) {
        self.unanswered.remove(&id);
        self.answer_by.remove(&id);
    }

    /// Ends a wait.
    fn end(&mut self, id: u64, last_event: BackendEvent) {
        if let Some(claim) = self.claims.get(&id) {
            claim.tell(last_event);
        }
        self.release(id);
    }

    fn ids_at(&self, shard: Shard) -> Vec<u64> {
        Vec::from_iter(self.by_shard.get(&shard).into_iter().flatten().copied())
    }

    fn claims_at(&self, shard: Shard) -> impl Iterator<Item = &Claim> {
        let ids = self.by_shard.get(&shard).into_iter().flatten();
        ids.filter_map(|id| self.claims.get(id))
    }

    fn waiter(&mut self, id: u64) -> Option<&mut Claim> {
        let claim = self.claims.get_mut(&id)?;
        (claim.stage == Stage::Waiting).then_some(claim)
    }

    /// `None` if no claim has anything to do with the shard.
    pub fn need(&self, shard: Shard) -> Option<Need> {
        self.by_shard.get(&shard)?;
        if self.claims_at(shard).any(|claim| claim.needs(shard)) {
            return Some(Need::Visit);
        }
        let waits_here = |claim: &&Claim| claim.blocked_at == Some(shard);
        let oldest = self.claims_at(shard).find(waits_here);
        Some(oldest.map_or(Need::Check, |claim| Need::Poll(claim.submitted)))
    }

    /// Whether there are only changes to make to entries that the shard is known to have.
    pub fn only_amends(&self, shard: Shard) -> bool {
        self.claims_at(shard).any(|claim| claim.needs(shard))
            && !self.claims_at(shard).any(|claim| claim.is_new_to(shard))
    }

    /// Takes a queue that was just read, which may have lost some entries.
    pub fn check(&mut self, queue: &Queue, site: Site, last_write: LastWrite) {
        for id in self.ids_at(site.shard) {
            if let Some(claim) = self.claims.get_mut(&id) {
                claim.check(id, queue, site, last_write);
            }
        }
    }

    /// Makes a queue have every claim as it should be.
    pub fn edit(&mut self, queue: &mut Queue, site: Site) -> Edit {
        let mut edit = Vec::new();
        for id in self.ids_at(site.shard) {
            let Some(claim) = self.claims.get_mut(&id) else {
                continue;
            };
            match claim.edit(id, queue, site) {
                Ok(shape) => edit.push((id, shape)),
                Err(error) => self.end(id, BackendEvent::Failed(error)),
            }
        }
        edit
    }

    pub fn note_stored(&mut self, shard: Shard, edit: Edit) {
        for (id, shape) in edit {
            if let Some(claim) = self.claims.get_mut(&id) {
                claim.note_stored(shard, shape);
            }
            if shape.is_none() {
                self.unlist(id, shard);
            }
            self.tidy(id);
        }
    }

    /// Grants what a shard's queue allows, and tells the other waiters who is in their way.
    pub fn note_standings(&mut self, shard: Shard, standings: BTreeMap<u64, Standing>) {
        for (id, standing) in standings {
            let Some(claim) = self.waiter(id) else {
                continue;
            };
            let worth_visit = claim.note_standing(shard, standing);
            let answer = claim.answer();
            self.urgent.extend(worth_visit);
            if let Some(answer) = answer {
                self.answer(id, answer);
            }
        }
    }

    /// Tells every waiter that `holder` is in its way, whatever its keys are.
    pub fn hold_up_all(&mut self, holder: &ClaimRecord) {
        for id in self.live.clone() {
            let Some(claim) = self.waiter(id) else {
                continue;
            };
            let mut holder = holder.clone();
            holder.keys = claim.request.record.keys[..1].to_vec();
            holder.limit = Limit::EXCLUSIVE;
            let mut replay = Replay::default();
            replay.push((), holder);
            self.answer(id, BackendEvent::Busy(replay.snapshot()));
        }
    }

    fn answer(&mut self, id: u64, event: BackendEvent) {
        self.note_answered(id);
        let Some(claim) = self.waiter(id) else {
            return;
        };
        if matches!(event, BackendEvent::Granted { .. }) {
            claim.stage = Stage::Granted;
        } else if claim.request.is_try() {
            return self.end(id, event);
        }
        claim.tell(event);
    }

    /// Takes a failure that concerns one shard, or with `None` all. The holders go on for as long as
    /// their lease does.
    pub fn failed(&mut self, shard: Option<Shard>, error: &BackendError, verdict: &Verdict) {
        let ids = match shard {
            Some(shard) => self.ids_at(shard),
            None => Vec::from_iter(self.live.iter().copied()),
        };
        for id in ids {
            let Some(claim) = self.waiter(id) else {
                continue;
            };
            claim.trouble = Some(error.clone());
            if *verdict == Verdict::GiveUp {
                self.end(id, BackendEvent::Failed(error.clone()));
            }
        }
    }

    /// Fails the timed claims that have had no answer in time. Returns when to call it again.
    pub fn fail_overdue(&mut self, now: Duration) -> Option<Duration> {
        let late = Vec::from_iter(self.answer_by.extract_if(.., |_, by| *by <= now));
        for (id, _) in late {
            let trouble = self.waiter(id).and_then(|claim| claim.trouble.take());
            let error = trouble.unwrap_or_else(|| StoreFailure::silence().error);
            self.end(id, BackendEvent::Failed(error));
        }
        self.answer_by.values().copied().min()
    }

    /// Tells the holders, and leaves their entries to expire, which gives them time to stop. The waiters
    /// queue again in a new session.
    pub fn lose_session(&mut self, why: &str) {
        self.by_shard.clear();
        self.urgent.clear();
        self.leaving.clear();
        for (id, mut claim) in std::mem::take(&mut self.claims) {
            if claim.stage == Stage::Waiting {
                claim.start_again();
                self.insert(id, claim);
            } else if self.live.remove(&id) && claim.stage == Stage::Granted {
                claim.tell(BackendEvent::Lost(why.into()));
            }
        }
    }
}
