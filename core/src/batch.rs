//! The scheduler behind `map` and `stream`: which item asks for its keys next, and which may run.
//!
//! An item is ready once every earlier item on its keys has started and fewer than `limit` of them
//! still run, so a batch never queues behind itself. It asks for its keys only while there is room to
//! run it, and waits for them without taking that room. If its grant comes when there is none, it
//! gives the keys back, since a running item might need them.
//!
//! The host makes the requests and runs the items. Items are numbered from zero, in input order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::id_map::{IdMap, take};
use crate::key::KeyHasher;

/// A stream reads at most this many items past those that it has room to run.
const LOOK_AHEAD: usize = 1024;

/// The limits of one `map` or `stream`.
#[derive(Clone, Copy)]
pub struct BatchSettings {
    /// The most items of one key that run at once.
    pub limit: usize,
    /// The most items that run at once.
    pub concurrency: usize,
    /// Whether to go on after an item has failed, in its wait or in its body.
    pub keep_going: bool,
}

/// Decides which item of a `map` or a `stream` starts next.
pub struct Batch {
    settings: BatchSettings,
    hasher: KeyHasher,
    /// The items that have not finished.
    items: IdMap<u64, Item>,
    /// By the hash of the key. Keys that collide would only take turns needlessly.
    keys: IdMap<u64, KeyUse>,
    /// The highest priority first, and then input order.
    ready: BinaryHeap<(usize, Reverse<u64>)>,
    added: u64,
    /// The items that are `Asking`, `Granted` or `Started`.
    active: usize,
    stopped: bool,
}

/// One item that has not finished.
struct Item {
    keys: Vec<u64>,
    /// How many of its keys have not let it through yet.
    missing: usize,
    priority: usize,
    stage: Stage,
}

/// How far an item has come.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Queued,
    /// It has asked, and has no answer yet. A backend takes a moment even for a free key.
    Asking,
    /// Someone outside the batch has one of its keys.
    Waiting,
    Granted,
    Started,
}

/// The unfinished items of one key.
#[derive(Default)]
struct KeyUse {
    /// The items that have not started, in input order.
    queue: VecDeque<u64>,
    head_is_through: bool,
    running: usize,
    /// The priority of the item that `prioritise` saw last.
    chain: usize,
}

impl Batch {
    pub fn new(settings: BatchSettings, seed: [u64; 2]) -> Self {
        Self {
            settings,
            hasher: KeyHasher::new(seed),
            items: IdMap::default(),
            keys: IdMap::default(),
            ready: BinaryHeap::new(),
            added: 0,
            active: 0,
            stopped: false,
        }
    }

    pub fn add(&mut self, keys: &[&[u8]]) {
        let index = self.added;
        let mut hashes = Vec::new();
        self.added += 1;
        for hash in keys.iter().map(|key| self.hasher.hash(key)) {
            let queue = &mut self.keys.entry(hash).or_default().queue;
            if queue.back() != Some(&index) {
                queue.push_back(index);
                hashes.push(hash);
            }
        }
        let item = Item {
            keys: hashes.clone(),
            missing: hashes.len(),
            priority: 0,
            stage: Stage::Queued,
        };
        self.items.insert(index, item);
        if hashes.is_empty() {
            self.ready.push((0, Reverse(index)));
        }
        for hash in hashes {
            self.let_next_through(hash);
        }
    }

    /// For a batch whose items are all known: puts first those with the longest chain of work behind
    /// them, since that chain decides when the batch ends.
    pub fn prioritise(&mut self) {
        self.ready.clear();
        for index in (0..self.added).rev() {
            let Some(item) = self.items.get_mut(&index) else {
                continue;
            };
            let chains = item.keys.iter().filter_map(|hash| self.keys.get(hash));
            item.priority = 1 + chains.map(|key| key.chain).max().unwrap_or(0);
            for hash in &item.keys {
                self.keys.entry(*hash).or_default().chain = item.priority;
            }
            if item.missing == 0 {
                self.ready.push((item.priority, Reverse(index)));
            }
        }
    }

    /// Whether a stream should read another item. `unread` outcomes count against its look-ahead.
    pub fn wants_item(&self, unread: usize) -> bool {
        let most = LOOK_AHEAD.saturating_add(self.settings.concurrency);
        self.has_room() && self.ready.is_empty() && self.items.len() + unread < most
    }

    /// The item that should ask for its keys now.
    pub fn next_to_ask(&mut self) -> Option<u64> {
        if !self.has_room() {
            return None;
        }
        while let Some((_, Reverse(index))) = self.ready.pop() {
            // An item can have finished without asking, if its keys were bad.
            if self.items.contains_key(&index) {
                self.set_stage(index, Stage::Asking);
                return Some(index);
            }
        }
        None
    }

    /// The item has to wait for its keys, so another can use its room.
    pub fn waiting(&mut self, index: u64) {
        self.set_stage(index, Stage::Waiting);
    }

    /// The item has its keys. Returns whether to run it; if not, release them.
    pub fn granted(&mut self, index: u64) -> bool {
        self.set_stage(index, Stage::Waiting);
        let runs = self.has_room();
        if runs {
            self.set_stage(index, Stage::Granted);
        } else {
            self.put_back(index);
        }
        runs
    }

    /// The item has given up its request, and will ask again.
    pub fn put_back(&mut self, index: u64) {
        self.set_stage(index, Stage::Queued);
        if let Some(item) = self.items.get(&index) {
            self.ready.push((item.priority, Reverse(index)));
        }
    }

    /// Its body has begun, so the next item on each of its keys may follow.
    pub fn started(&mut self, index: u64) {
        let Some(item) = self.items.get(&index) else {
            return;
        };
        if item.stage == Stage::Started {
            return;
        }
        for hash in item.keys.clone() {
            let key = self.keys.entry(hash).or_default();
            key.queue.pop_front();
            key.head_is_through = false;
            key.running += 1;
            self.let_next_through(hash);
        }
        self.set_stage(index, Stage::Started);
    }

    /// The item has an outcome, whether or not it ever ran.
    pub fn finished(&mut self, index: u64, failed: bool) {
        self.stopped |= failed && !self.settings.keep_going;
        self.started(index);
        let Some(item) = take(&mut self.items, &index) else {
            return;
        };
        self.active -= 1;
        for hash in item.keys {
            self.keys.entry(hash).or_default().running -= 1;
            self.let_next_through(hash);
        }
    }

    /// Nothing more will ask or start.
    pub fn stop(&mut self) {
        self.stopped = true;
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped
    }

    fn has_room(&self) -> bool {
        !self.stopped && self.active < self.settings.concurrency
    }

    fn set_stage(&mut self, index: u64, stage: Stage) {
        let takes_room = |stage| usize::from(!matches!(stage, Stage::Queued | Stage::Waiting));
        if let Some(item) = self.items.get_mut(&index) {
            self.active = self.active + takes_room(stage) - takes_room(item.stage);
            item.stage = stage;
        }
    }

    fn let_next_through(&mut self, hash: u64) {
        let key = self.keys.entry(hash).or_default();
        match key.queue.front() {
            None if key.running == 0 => drop(take(&mut self.keys, &hash)),
            Some(&index) if !key.head_is_through && key.running < self.settings.limit => {
                key.head_is_through = true;
                let Some(item) = self.items.get_mut(&index) else {
                    return;
                };
                item.missing -= 1;
                if item.missing == 0 {
                    self.ready.push((item.priority, Reverse(index)));
                }
            }
            _ => {}
        }
    }
}
