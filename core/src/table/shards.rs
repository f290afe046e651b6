//! The table, and locking its shards.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::backend::Backend;
use crate::backend::link::BackendLink;
use crate::key::{KeyHasher, random_seed};
use crate::platform::{self, IS_NATIVE, Mutex, Nanos, SHARDS, sync::MutexGuard};
use crate::state::{ClaimId, HashedKey, HoldOptions, LockedShards, Shard, Wakeups, shard_of};

/// What holds for every key of a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Settings {
    pub max_waiters: usize,
    pub detect_deadlocks: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_waiters: usize::MAX,
            detect_deadlocks: true,
        }
    }
}

/// Keeps each shard's lock off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(64))]
struct Slot(Mutex<Shard>);

/// Keys are bytes here, and callers have checked their sizes.
pub struct Table {
    slots: [Slot; SHARDS],
    hasher: KeyHasher,
    /// A lease must never run out early, so a table that has seen one reads the exact time.
    has_leases: AtomicBool,
    settings: Settings,
    link: Option<Box<BackendLink>>,
}

/// A set of shards, one bit each.
pub(super) type Mask = u32;
pub(super) const EVERY_SHARD: Mask = Mask::MAX;

pub(super) fn mask_of(ids: &[ClaimId]) -> Mask {
    ids.iter().fold(0, |mask, id| mask | 1 << shard_of(id.hash))
}

impl Table {
    pub fn new(settings: Settings) -> Self {
        Self::with_seed(settings, random_seed())
    }

    /// The seed must be secret, or keys can be chosen to collide.
    pub fn with_seed(settings: Settings, seed: [u64; 2]) -> Self {
        Self {
            slots: Default::default(),
            hasher: KeyHasher::new(seed),
            has_leases: AtomicBool::new(false),
            settings,
            link: None,
        }
    }

    pub fn with_backend(backend: Arc<dyn Backend>) -> Self {
        Self {
            link: Some(Box::new(BackendLink::new(backend))),
            ..Self::new(Settings::default())
        }
    }

    pub fn settings(&self) -> Settings {
        self.settings
    }

    pub fn has_backend(&self) -> bool {
        self.link().is_some()
    }

    pub fn has_leases(&self) -> bool {
        self.has_leases.load(Relaxed)
    }

    pub(super) fn link(&self) -> Option<&BackendLink> {
        self.link.as_deref().filter(|_| IS_NATIVE)
    }

    #[inline]
    pub(super) fn hash<'a>(&self, key: &'a [u8]) -> HashedKey<'a> {
        HashedKey {
            hash: self.hasher.hash(key),
            key,
        }
    }

    /// Hashes keys, drops repeats, and finds their shards.
    pub(super) fn hash_all<'a>(&self, keys: &[&'a [u8]]) -> (SmallVec<[HashedKey<'a>; 4]>, Mask) {
        // The first few keys are compared one by one. Only the rest go into a hash table.
        const FEW: usize = 8;
        let mut hashed = SmallVec::new();
        let mut seen = HashTable::new();
        let mut mask = 0;
        for key in keys.iter().map(|key| self.hash(key)) {
            let listed: &[HashedKey] = &hashed[..hashed.len().min(FEW)];
            if !listed.contains(&key) && seen.find(key.hash, |other| *other == key).is_none() {
                if hashed.len() >= FEW {
                    seen.insert_unique(key.hash, key, |key| key.hash);
                }
                hashed.push(key);
                mask |= 1 << shard_of(key.hash);
            }
        }
        (hashed, mask)
    }

    #[inline]
    pub(super) fn shard(&self, hash: u64) -> MutexGuard<'_, Shard> {
        self.slots[shard_of(hash)].0.lock()
    }

    /// Runs `change` with the shards in `mask` locked. The wakeups outlive the locks.
    pub(super) fn locked<R>(
        &self,
        mask: Mask,
        change: impl FnOnce(&mut LockedShards) -> R,
    ) -> (R, Wakeups) {
        let run = |shards: &mut [Option<&mut Shard>], first| {
            // The time is read with the shards locked, or a new lease could be missed.
            let now: Nanos = if self.has_leases() {
                platform::now()
            } else {
                platform::roughly_now()
            };
            let mut locked = LockedShards::new(shards, first, now);
            let outcome = change(&mut locked);
            (outcome, locked.wakeups)
        };
        if SHARDS == 1 || mask.is_power_of_two() {
            let only = if SHARDS == 1 {
                0
            } else {
                mask.trailing_zeros() as usize
            };
            let mut guard = self.slots[only].0.lock();
            return run(&mut [Some(&mut guard)], only);
        }
        let lock = |index: usize| (mask & 1 << index != 0).then(|| self.slots[index].0.lock());
        let mut guards: [_; SHARDS] = std::array::from_fn(lock);
        run(&mut guards.each_mut().map(|guard| guard.as_deref_mut()), 0)
    }

    /// Runs `read` with the shards locked, at the exact time, so that no age comes out too low.
    pub(super) fn read<R>(&self, mask: Mask, read: impl FnOnce(&LockedShards) -> R) -> R {
        let at_exact_time = |shards: &mut LockedShards| {
            shards.now = platform::now();
            read(shards)
        };
        let (outcome, _) = self.locked(mask, at_exact_time);
        outcome
    }

    pub(super) fn note_lease(&self, hold: &HoldOptions) {
        if hold.lease.is_some() {
            self.has_leases.store(true, Relaxed);
        }
    }
}
