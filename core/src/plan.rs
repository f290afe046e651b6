//! The order in which the items of a batch ask for their keys.
//!
//! An item is ready once every earlier item on its keys has started and fewer than `limit` of them
//! still run, so a batch never queues behind itself. Of the ready items, the one with the most work
//! behind it goes first: that chain decides when the batch ends.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A batch. Items are numbered in input order, and the caller numbers the distinct keys from zero.
pub struct Plan {
    items: Vec<Item>,
    lanes: Vec<Lane>,
    limit: usize,
    ready: BinaryHeap<(usize, Reverse<usize>)>,
}

#[derive(Default)]
struct Item {
    /// Each of its keys, and the next item on that key.
    links: Vec<(usize, Option<usize>)>,
    /// How many of its keys have not called it up yet.
    missing: usize,
    /// The length of the longest chain of items that starts here.
    chain: usize,
}

/// The batch's use of one key.
#[derive(Clone, Default)]
struct Lane {
    /// The item to call up when there is room.
    next: Option<usize>,
    running: usize,
}

impl Plan {
    pub fn new(keys_of_items: &[impl AsRef<[u32]>], limit: usize) -> Self {
        let mut items: Vec<Item> = keys_of_items.iter().map(|_| Item::default()).collect();
        let mut lanes: Vec<Lane> = Vec::new();
        for (index, keys) in keys_of_items.iter().enumerate().rev() {
            let mut item = Item::default();
            for key in keys.as_ref().iter().map(|key| *key as usize) {
                lanes.resize(lanes.len().max(key + 1), Lane::default());
                let next = lanes[key].next.replace(index);
                if next != Some(index) {
                    item.links.push((key, next));
                    item.missing += 1;
                    item.chain = item.chain.max(1 + next.map_or(0, |next| items[next].chain));
                }
            }
            items[index] = item;
        }
        let mut plan = Self { items, lanes, limit, ready: BinaryHeap::new() };
        for index in 0..plan.items.len() {
            if plan.items[index].links.is_empty() {
                plan.put_back(index);
            }
        }
        (0..plan.lanes.len()).for_each(|key| plan.call_up(key));
        plan
    }

    /// Takes the item that should ask for its keys next.
    pub fn take(&mut self) -> Option<usize> {
        self.ready.pop().map(|(_, Reverse(index))| index)
    }

    /// Returns an item that was taken but cannot start yet.
    pub fn put_back(&mut self, index: usize) {
        self.ready.push((self.items[index].chain, Reverse(index)));
    }

    pub fn started(&mut self, index: usize) {
        for link in 0..self.items[index].links.len() {
            let (key, next) = self.items[index].links[link];
            self.lanes[key] = Lane { next, running: self.lanes[key].running + 1 };
            self.call_up(key);
        }
    }

    pub fn finished(&mut self, index: usize) {
        for (key, _) in std::mem::take(&mut self.items[index].links) {
            self.lanes[key].running -= 1;
            self.call_up(key);
        }
    }

    fn call_up(&mut self, key: usize) {
        let Lane { next, running } = &mut self.lanes[key];
        if let Some(index) = next.take_if(|_| *running < self.limit) {
            self.items[index].missing -= 1;
            if self.items[index].missing == 0 {
                self.put_back(index);
            }
        }
    }
}
