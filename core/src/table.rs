//! The state machine behind locks, one for each shard.
//!
//! Every change first locks all the shards that it may touch, in rising order, so changes are
//! atomic and the shard locks cannot deadlock. Most need one. A change takes them all when it may
//! grant a request for several keys, or has to look for a deadlock.
//!
//! No foreign code runs under a shard lock: callbacks are run and dropped after it is released.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::Key;
use crate::clock;
use crate::few::Few;
use crate::hash::KeyHasher;
use crate::map::Map;
use crate::reach::Seam;
use crate::state::{
    Actor, Ask, Board, Busy, Entry, Hashed, KeyInfo, Nanos, Owner, Patience, Place, Refusal,
    Revoked, SHARDS, Shard, Ticket, Wakeups, shard_of,
};
use crate::sync::{Mutex, MutexGuard};
use crate::wait::Callback;

/// What holds for every key of a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Settings {
    pub max_waiters: usize,
    pub detect_deadlocks: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { max_waiters: usize::MAX, detect_deadlocks: true }
    }
}

/// Keeps each shard's lock off its neighbours' cache lines.
#[derive(Default)]
#[cfg_attr(not(target_family = "wasm"), repr(align(64)))]
struct Slot(Mutex<Shard>);

/// Keys are bytes here, and callers have checked their sizes.
pub struct Table {
    slots: [Slot; SHARDS],
    hasher: KeyHasher,
    /// A lease must never run out early, so a table that has seen one reads the exact time.
    has_leases: AtomicBool,
    settings: Settings,
    seam: Option<Box<Seam>>,
}

/// A set of shards, one bit each.
type Mask = u32;
const EVERY_SHARD: Mask = Mask::MAX;

fn mask(hashes: impl Iterator<Item = u64>) -> Mask {
    hashes.fold(0, |mask, hash| mask | 1 << shard_of(hash))
}

fn mask_of(ticket: &Ticket) -> Mask {
    mask(ticket.places().iter().map(|place| place.hash))
}

impl Table {
    #[cfg(not(target_family = "wasm"))]
    pub fn new(settings: Settings) -> Self {
        use std::hash::{BuildHasher, RandomState};
        // Loom replays a test many times, and needs the keys in the same shards each time.
        let seed = |part: u64| if cfg!(loom) { part } else { RandomState::new().hash_one(part) };
        Self::with_seed(settings, [seed(0), seed(1)])
    }

    /// The seed must be secret, or keys can be chosen to collide.
    pub fn with_seed(settings: Settings, seed: [u64; 2]) -> Self {
        let hasher = KeyHasher::new(seed);
        Self {
            slots: Default::default(),
            hasher,
            settings,
            seam: None,
            has_leases: AtomicBool::new(false),
        }
    }

    pub fn settings(&self) -> Settings {
        self.settings
    }

    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn reaching(self, seam: Seam) -> Self {
        Self { seam: Some(Box::new(seam)), ..self }
    }

    #[inline]
    fn seam(&self) -> Option<&Seam> {
        self.seam.as_deref().filter(|_| cfg!(not(target_family = "wasm")))
    }

    /// The fast path: holds the keys if that needs no wait and no I/O. On `None`, go on with
    /// [`Table::request`], or with [`Table::try_outside`] if the caller will not wait.
    #[inline(always)]
    pub fn try_hold(&self, keys: &[&[u8]], ask: &Ask) -> Option<Ticket> {
        if self.seam().is_none() { self.try_hold_here(keys, ask) } else { None }
    }

    /// The try that [`Table::try_hold`] leaves undone on a table that reaches beyond the process.
    pub fn try_outside(&self, keys: &[&[u8]], ask: &Ask) -> Result<Option<Ticket>, Refusal> {
        self.seam().map_or(Ok(None), |seam| seam.try_hold(self, keys, ask))
    }

    /// Holds the keys or joins their queues. After the callback, call [`Table::confirm`].
    #[inline(always)]
    pub fn request(
        &self,
        keys: &[&[u8]],
        ask: &Ask,
        patience: &Patience,
    ) -> Result<Entry, Refusal> {
        let is_plain = ask.is_plain() && self.suspended_by(patience).is_empty();
        let ([key], true, None) = (keys, is_plain, self.seam()) else {
            return self.request_any(keys, ask, patience);
        };
        let (key, now) = (self.hash(key), clock::roughly_now());
        let mut shard = self.shard(key.hash);
        match shard.hold_plain(key, ask, now) {
            Ok(place) => Ok(Entry::Held(Ticket::one(place))),
            Err(busy) => shard
                .queue_plain(busy, ask, patience, self.settings.max_waiters, now)
                .map(|place| Entry::Waiting(Ticket::one(place)))
                .ok_or_else(|| Refusal::QueueFull(Key::new(key.key))),
        }
    }

    /// [`Table::request`] without its short way, for a caller that would rather be small.
    #[inline(never)]
    pub fn request_any(
        &self,
        keys: &[&[u8]],
        ask: &Ask,
        patience: &Patience,
    ) -> Result<Entry, Refusal> {
        match self.seam() {
            Some(seam) => seam.request(self, keys, ask, patience),
            None => self.request_here(keys, ask, patience),
        }
    }

    /// Whether a wait ended in a grant. Outside the process it can also end in a failure, and then
    /// the ticket must be handed back.
    #[inline]
    pub fn confirm(&self, ticket: &Ticket) -> Result<(), Refusal> {
        self.seam().map_or(Ok(()), |seam| seam.confirm(ticket).map_err(Refusal::Unavailable))
    }

    #[inline(always)]
    pub(crate) fn try_hold_here(&self, keys: &[&[u8]], ask: &Ask) -> Option<Ticket> {
        // The WASM build has room for one copy of the short way, and that is in `request`.
        let is_plain = ask.is_plain() && cfg!(not(target_family = "wasm"));
        let ([key], true) = (keys, is_plain) else { return self.try_hold_slow(keys, ask) };
        let (key, now) = (self.hash(key), clock::roughly_now());
        self.shard(key.hash).hold_plain(key, ask, now).ok().map(Ticket::one)
    }

    #[inline(never)]
    fn try_hold_slow(&self, keys: &[&[u8]], ask: &Ask) -> Option<Ticket> {
        self.note_lease(ask);
        let (keys, shards) = self.hash_all(keys);
        self.with_board(shards, |board| board.try_hold(&keys, ask)).0
    }

    pub(crate) fn request_here(
        &self,
        keys: &[&[u8]],
        ask: &Ask,
        patience: &Patience,
    ) -> Result<Entry, Refusal> {
        let patience = &Patience { suspends: self.suspended_by(patience), ..*patience };
        let (keys, shards) = self.hash_all(keys);
        self.note_lease(ask);
        let shards = if patience.suspends.is_empty() { shards } else { EVERY_SHARD };
        let (entry, wakeups) = self.with_board(shards, |board| match board.try_hold(&keys, ask) {
            Some(ticket) => Ok(Entry::Held(ticket)),
            None => {
                board.enqueue(&keys, ask, patience, self.settings.max_waiters).map(Entry::Waiting)
            }
        });
        wakeups.run();
        entry
    }

    /// Releases a hold or withdraws a wait, and wakes whoever is granted as a result.
    #[inline(always)]
    pub fn leave(&self, ticket: Ticket) {
        self.leave_and(ticket, |wakeups| wakeups.for_each(Callback::run));
    }

    /// Like [`Table::leave`], but leaves any waking to `wake`, which runs with no shard locked.
    /// Returns whether the claims were all still there.
    #[inline(always)]
    pub fn leave_and(&self, ticket: Ticket, wake: impl FnOnce(&Wakeups)) -> bool {
        let mut contested = None;
        if let Some(place) = ticket.only().filter(|_| self.seam().is_none()) {
            let mut shard = self.shard(place.hash);
            match shard.leave_plain(place) {
                Ok(()) => return true,
                Err(busy) => contested = busy.map(|busy| (shard, busy, place)),
            }
        }
        self.leave_in_company(ticket, contested, wake)
    }

    #[inline(never)]
    fn leave_in_company(
        &self,
        ticket: Ticket,
        contested: Option<(MutexGuard<'_, Shard>, Busy, Place)>,
        wake: impl FnOnce(&Wakeups),
    ) -> bool {
        let (mut whole, mut wakeups) = (true, Wakeups::default());
        let handed_over = contested.and_then(|(mut shard, busy, place)| {
            shard.hand_over(busy, place, self.now(), &mut wakeups)
        });
        if handed_over.is_none() {
            (whole, wakeups) = self.leave_slow(ticket);
        }
        wake(&wakeups);
        whole
    }

    #[inline(never)]
    fn leave_slow(&self, ticket: Ticket) -> (bool, Wakeups) {
        let leave =
            |board: &mut Board| (!board.reaches_further(&ticket)).then(|| board.leave(&ticket));
        let left = match self.with_board(mask_of(&ticket), leave) {
            (Some(whole), wakeups) => (whole, wakeups),
            (None, _) => self.with_board(EVERY_SHARD, |board| board.leave(&ticket)),
        };
        if let Some(seam) = self.seam() {
            // A claim that others have re-entered is still there.
            seam.left(
                ticket.places().iter().copied().filter(|place| self.keys_at(&[*place]).is_empty()),
            );
        }
        left
    }

    /// The keys of those claims that are still there.
    pub(crate) fn keys_at(&self, places: &[Place]) -> Vec<Key> {
        let keys =
            |board: &mut Board| places.iter().filter_map(|place| board.key_at(*place)).collect();
        self.with_board(mask(places.iter().map(|place| place.hash)), keys).0
    }

    /// Changes who must run for a granted request to be released.
    pub fn assign(&self, ticket: &Ticket, owner: Owner) {
        self.with_board(mask_of(ticket), |board| board.assign(ticket, owner)).1.run();
    }

    /// Takes away the holds in a waiter's way that have outlived their leases.
    pub fn expire(&self, waiter: &Ticket) -> (Revoked, Wakeups) {
        self.with_board(EVERY_SHARD, |board| board.expire(waiter))
    }

    /// How long until a waiter should call [`Table::expire`]; `None` for never.
    pub fn next_expiry(&self, waiter: &Ticket) -> Option<Nanos> {
        self.read(mask_of(waiter), |board| board.next_expiry(waiter))
    }

    /// Takes `key` from its holders, ahead of its queue.
    pub fn steal(&self, key: &[u8], ask: &Ask) -> ((Ticket, Revoked), Wakeups) {
        let key = self.hash(key);
        self.with_board(EVERY_SHARD, |board| board.steal(key, ask))
    }

    pub fn is_locked(&self, key: &[u8]) -> bool {
        if self.seam().is_some() {
            return self.claims_on(&[key]).iter().any(|entry| !entry.holders.is_empty());
        }
        let key = self.hash(key);
        self.shard(key.hash).is_held(key)
    }

    /// Whether a request is granted, and none of its keys has been taken away.
    pub fn is_held(&self, ticket: &Ticket) -> bool {
        self.read(mask_of(ticket), |board| board.is_held(ticket))
    }

    /// Whether a waiter of `thread` stands behind a claim of another thread.
    pub fn waits_for_others(&self, thread: Actor) -> bool {
        self.read(EVERY_SHARD, |board| board.waits_for_others(thread))
    }

    /// Every live key at one instant, in no order.
    pub fn snapshot(&self) -> Vec<KeyInfo> {
        let here = self.read(EVERY_SHARD, |board| board.snapshot());
        match self.seam() {
            Some(seam) => seam.snapshot(here),
            None => here,
        }
    }

    /// The first few claims on each of `keys`.
    pub fn claims_on(&self, keys: &[&[u8]]) -> Vec<KeyInfo> {
        if self.seam().is_some() {
            return self
                .snapshot()
                .into_iter()
                .filter(|entry| keys.contains(&entry.key.as_bytes()))
                .collect();
        }
        let (keys, shards) = self.hash_all(keys);
        self.read(shards, |board| board.blockers(&keys, &[]))
    }

    /// The first few claims ahead of a waiter, on each of its keys.
    pub fn claims_ahead(&self, waiter: &Ticket) -> Vec<KeyInfo> {
        let outside = self.seam().and_then(|seam| seam.ahead(waiter));
        outside.unwrap_or_else(|| {
            self.read(mask_of(waiter), |board| board.blockers(&[], waiter.split().0))
        })
    }

    /// Empties the table in a forked child. The callbacks belong to threads that exist only in the
    /// parent, so they are neither run nor dropped.
    pub fn forget_all(&self) {
        self.slots.iter().for_each(|slot| std::mem::forget(slot.0.lock().reset()));
        self.seam().into_iter().for_each(Seam::forget_all);
    }

    #[inline]
    fn hash<'a>(&self, key: &'a [u8]) -> Hashed<'a> {
        Hashed { hash: self.hasher.hash(key), key }
    }

    /// Hashes keys, drops repeats, and finds their shards.
    fn hash_all<'a>(&self, keys: &[&'a [u8]]) -> (Few<Hashed<'a>, 4>, Mask) {
        let mut hashed = Few::<Hashed, 4>::new();
        // Indexes into `hashed`, once there are too many to search.
        let mut seen = Map::<usize>::default();
        for key in keys.iter().map(|key| self.hash(key)) {
            let listed = &hashed[..hashed.len().min(8)];
            if !listed.contains(&key)
                && seen.find(key.hash, |index| hashed[*index] == key).is_none()
            {
                if hashed.len() >= 8 {
                    seen.add(key.hash, hashed.len());
                }
                hashed.push(key);
            }
        }
        let shards = mask(hashed.iter().map(|key| key.hash));
        (hashed, shards)
    }

    #[inline]
    fn shard(&self, hash: u64) -> MutexGuard<'_, Shard> {
        self.slots[shard_of(hash)].0.lock()
    }

    /// Runs `change` with `shards` locked. The wakeups outlive the locks.
    fn with_board<R>(&self, shards: Mask, change: impl FnOnce(&mut Board) -> R) -> (R, Wakeups) {
        let run = |shards: &mut [Option<&mut Shard>], first| {
            let mut board = Board::new(shards, first, self.now());
            (change(&mut board), board.wakeups)
        };
        if SHARDS == 1 || shards.is_power_of_two() {
            let only = shards.trailing_zeros() as usize % SHARDS;
            return run(&mut [Some(&mut self.slots[only].0.lock())], only);
        }
        let lock = |index: usize| (shards & 1 << index != 0).then(|| self.slots[index].0.lock());
        let mut guards: [_; SHARDS] = std::array::from_fn(lock);
        run(&mut guards.each_mut().map(|guard| guard.as_deref_mut()), 0)
    }

    /// Runs `read` with `shards` locked, at the exact time, so that no age comes out too low.
    fn read<R>(&self, shards: Mask, read: impl FnOnce(&Board) -> R) -> R {
        self.with_board(shards, |board| read(board.at(clock::now()))).0
    }

    /// Whom a wait suspends, as far as deadlock detection cares.
    #[inline]
    fn suspended_by<'a>(&self, patience: &Patience<'a>) -> &'a [Actor] {
        if self.settings.detect_deadlocks && !patience.timed { patience.suspends } else { &[] }
    }

    /// The time for a grant. Read it with the shard locked, or a new lease could be missed.
    #[inline]
    fn now(&self) -> Nanos {
        if self.has_leases.load(Relaxed) { clock::now() } else { clock::roughly_now() }
    }

    fn note_lease(&self, ask: &Ask) {
        if ask.lease.is_some() {
            self.has_leases.store(true, Relaxed);
        }
    }
}
