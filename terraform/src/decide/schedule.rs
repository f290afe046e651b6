//! Which of one command's calls may go to their providers now.
//!
//! A call needs one of the user's slots, one of its provider's, and room under each of its keys. It
//! gets them all at once or none, so it never sits on a slot while it waits for a key, and calls
//! cannot wait for each other in a circle. Each key keeps its own limit.

use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Keys, each with the most holders that the call accepts on it.
pub type Keys = BTreeMap<String, usize>;

/// Names a call. An earlier call has a lower one.
pub type CallId = u64;

/// The calls of one command, from their arrival until they are removed.
pub struct Schedule {
    user: Slots,
    providers: Vec<Slots>,
    calls: HashMap<CallId, Entry>,
    /// The calls that wait for their keys and a slot.
    waiting: BTreeSet<CallId>,
    /// The calls that have their keys, and wait only for a slot. They go first.
    returning: BTreeSet<CallId>,
    /// The limit of each holder of a key.
    holders: HashMap<String, Vec<usize>>,
    /// Whether something has come free since [`Schedule::admit`] last looked.
    has_news: bool,
    last_id: CallId,
}

/// How many calls may run at once, and how many do.
#[derive(Clone, Copy)]
struct Slots {
    limit: usize,
    in_use: usize,
}

/// One call that waits or runs.
struct Entry {
    provider: usize,
    keys: Keys,
    has_keys: bool,
    has_slot: bool,
    /// Whether it takes up one of its provider's slots.
    is_counted: bool,
}

impl Slots {
    fn new(limit: usize) -> Self {
        Self { limit, in_use: 0 }
    }

    fn is_full(self) -> bool {
        self.in_use >= self.limit
    }
}

impl Schedule {
    /// `slots` is how many calls may run at once. Providers are numbered from zero.
    pub fn new(slots: usize, providers: usize) -> Self {
        Self {
            user: Slots::new(slots),
            providers: vec![Slots::new(usize::MAX); providers],
            calls: HashMap::new(),
            waiting: BTreeSet::new(),
            returning: BTreeSet::new(),
            holders: HashMap::new(),
            has_news: false,
            last_id: 0,
        }
    }

    /// Adds a call. It is admitted at once if there is room.
    pub fn add(&mut self, provider: usize, keys: Keys) -> CallId {
        self.last_id += 1;
        let id = self.last_id;
        let call = Entry {
            provider,
            keys,
            has_keys: false,
            has_slot: false,
            is_counted: false,
        };
        self.calls.insert(id, call);
        self.waiting.insert(id);
        if !self.has_news && self.has_room_for(id) {
            self.start(id);
        }
        id
    }

    /// Admits every call that has room, the earliest first, and returns them.
    pub fn admit(&mut self) -> Vec<CallId> {
        let mut admitted = Vec::new();
        if !self.has_news {
            return admitted;
        }
        self.has_news = false;
        let candidates: Vec<CallId> = self
            .returning
            .iter()
            .chain(&self.waiting)
            .copied()
            .collect();
        for id in candidates {
            if self.user.is_full() {
                break;
            }
            if self.has_room_for(id) {
                self.start(id);
                admitted.push(id);
            }
        }
        admitted
    }

    pub fn is_admitted(&self, id: CallId) -> bool {
        self.calls[&id].has_slot
    }

    /// Frees a call's slot. The call keeps its keys.
    pub fn free_slot(&mut self, id: CallId) {
        let Some(call) = self.calls.get_mut(&id).filter(|call| call.has_slot) else {
            return;
        };
        call.has_slot = false;
        self.has_news |= self.user.is_full();
        self.user.in_use -= 1;
        self.stop_counting(id);
    }

    pub fn is_counted(&self, id: CallId) -> bool {
        self.calls[&id].is_counted
    }

    /// Frees one of the provider's slots. The call keeps the user's.
    pub fn stop_counting(&mut self, id: CallId) {
        let Some(call) = self.calls.get_mut(&id).filter(|call| call.is_counted) else {
            return;
        };
        call.is_counted = false;
        let slots = &mut self.providers[call.provider];
        self.has_news |= slots.is_full();
        slots.in_use -= 1;
    }

    /// From now on, only later calls take up a provider's slots.
    pub fn count_afresh(&mut self, provider: usize) {
        let of_provider = self
            .calls
            .iter()
            .filter(|(_, call)| call.provider == provider);
        for id in Vec::from_iter(of_provider.map(|(id, _)| *id)) {
            self.stop_counting(id);
        }
    }

    /// Frees a call's keys. The call keeps its slot.
    pub fn free_keys(&mut self, id: CallId) {
        let Some(call) = self.calls.get_mut(&id).filter(|call| call.has_keys) else {
            return;
        };
        call.has_keys = false;
        for (key, limit) in &call.keys {
            let Some(limits) = self.holders.get_mut(key) else {
                continue;
            };
            if let Some(index) = limits.iter().position(|each| each == limit) {
                limits.swap_remove(index);
            }
            if limits.is_empty() {
                self.holders.remove(key);
            }
            self.has_news = true;
        }
    }

    /// Makes a call wait for whatever it has given back. It keeps its place among the others.
    pub fn ask_again(&mut self, id: CallId) {
        let call = &self.calls[&id];
        if call.has_slot {
            return;
        }
        if call.has_keys {
            self.returning.insert(id);
        } else {
            self.waiting.insert(id);
        }
        self.has_news = true;
    }

    /// Gives other keys to a call that has not been sent. If it was admitted, it must wait again.
    pub fn set_keys(&mut self, id: CallId, keys: Keys) {
        if self.calls[&id].keys == keys {
            return;
        }
        let is_in_line = self.calls[&id].has_keys || self.waiting.contains(&id);
        self.withdraw(id);
        self.calls.entry(id).and_modify(|call| call.keys = keys);
        if is_in_line {
            self.ask_again(id);
        }
    }

    /// Gives other keys to a call that is at its provider. It takes them whether or not there is room,
    /// so that later calls wait for it.
    pub fn set_keys_in_flight(&mut self, id: CallId, keys: Keys) {
        self.free_keys(id);
        self.calls.entry(id).and_modify(|call| call.keys = keys);
        self.take_keys(id);
    }

    /// How many calls one provider has.
    pub fn running_on(&self, provider: usize) -> usize {
        self.providers[provider].in_use
    }

    /// Sets how many calls one provider may have. `None` is any number.
    pub fn limit_provider(&mut self, provider: usize, limit: Option<usize>) {
        let slots = &mut self.providers[provider];
        let limit = limit.unwrap_or(usize::MAX);
        self.has_news |= limit > slots.limit;
        slots.limit = limit;
    }

    /// Frees all that a call has, and ends any wait of its.
    pub fn withdraw(&mut self, id: CallId) {
        self.free_keys(id);
        self.free_slot(id);
        self.waiting.remove(&id);
        self.returning.remove(&id);
    }

    pub fn remove(&mut self, id: CallId) {
        self.withdraw(id);
        self.calls.remove(&id);
    }

    fn has_room_for(&self, id: CallId) -> bool {
        let call = &self.calls[&id];
        if self.user.is_full() || self.providers[call.provider].is_full() {
            return false;
        }
        let has_room = |(key, limit): (&String, &usize)| self.key_has_room(key, *limit);
        call.has_keys || call.keys.iter().all(has_room)
    }

    /// As in the core, the newcomer and every holder must accept the number of holders.
    fn key_has_room(&self, key: &str, limit: usize) -> bool {
        let Some(limits) = self.holders.get(key) else {
            return true;
        };
        let strictest = limits.iter().copied().fold(limit, usize::min);
        limits.len() < strictest
    }

    fn start(&mut self, id: CallId) {
        self.waiting.remove(&id);
        self.returning.remove(&id);
        self.take_keys(id);
        let Some(call) = self.calls.get_mut(&id) else {
            return;
        };
        call.has_slot = true;
        call.is_counted = true;
        self.user.in_use += 1;
        self.providers[call.provider].in_use += 1;
    }

    fn take_keys(&mut self, id: CallId) {
        let Some(call) = self.calls.get_mut(&id).filter(|call| !call.has_keys) else {
            return;
        };
        call.has_keys = true;
        for (key, limit) in &call.keys {
            self.holders.entry(key.clone()).or_default().push(*limit);
        }
    }
}
