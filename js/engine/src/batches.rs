//! The core's batch scheduler, for `js/batch.ts`.

use keylatch::raw::{Batch, BatchSettings};
use slab::Slab;

use crate::wire::fields;

/// The running `map`s and `stream`s, by their handles.
#[derive(Default)]
pub struct Batches(Slab<Batch>);

impl Batches {
    pub fn open(&mut self, limit: f64, concurrency: f64, keep_going: bool, seed: [u64; 2]) -> u32 {
        let settings = BatchSettings {
            limit: limit as usize,
            concurrency: concurrency as usize,
            keep_going,
        };
        self.0.insert(Batch::new(settings, seed)) as u32
    }

    /// `keys` has a field for each key of the item.
    pub fn add(&mut self, batch: u32, keys: &[u8]) {
        if let Some(batch) = self.0.get_mut(batch as usize) {
            batch.add(&fields(keys).collect::<smallvec::SmallVec<[_; 4]>>());
        }
    }

    /// Calls the method that `BatchCall` numbers. A result is an index or -1, or 1 for true.
    pub fn call(&mut self, handle: u32, method: u32, argument: f64) -> f64 {
        let Some(batch) = self.0.get_mut(handle as usize) else {
            return -1.0;
        };
        let index = argument as u64;
        match method {
            0 => return batch.next_to_ask().map_or(-1.0, |index| index as f64),
            1 => return batch.wants_item(argument as usize).into(),
            2 => return batch.granted(index).into(),
            3 => return batch.is_stopped().into(),
            4 => batch.prioritise(),
            5 => batch.waiting(index),
            6 => batch.started(index),
            7 => batch.finished(index, false),
            8 => batch.finished(index, true),
            9 => batch.stop(),
            _ => drop(self.0.try_remove(handle as usize)),
        }
        0.0
    }
}
