//! The state machine behind locks, one for each shard.
//!
//! Every change first locks all the shards that it may touch, in rising order, so changes are
//! atomic and the shard locks cannot deadlock. Most need one. A change takes them all when it may
//! grant a request for several keys, or has to look for a deadlock.
//!
//! No foreign code runs under a shard lock: callbacks are run and dropped after it is released.

mod enter;
mod leave;
mod read;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::clock;
use crate::few::Few;
use crate::hash::KeyHasher;
use crate::map::Map;
use crate::reach::Seam;
use crate::state::{Ask, Board, Hashed, Nanos, Owner, SHARDS, Shard, Ticket, Wakeups, shard_of};
use crate::sync::{Mutex, MutexGuard};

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

    /// Changes who must run for a granted request to be released.
    pub fn assign(&self, ticket: &Ticket, owner: Owner) {
        self.with_board(mask_of(ticket), |board| board.assign(ticket, owner)).1.run();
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
