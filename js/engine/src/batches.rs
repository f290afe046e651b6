//! The core's batch scheduler, for `js/batch.ts`.

use keylatch::raw::{Batch, BatchSettings};
use slab::Slab;

use crate::wire::fields;

// The methods, as `BatchCall` in `js/engine-interface.ts` numbers them.
const NEXT_TO_ASK: u32 = 0;
const WANTS_ITEM: u32 = 1;
const GRANTED: u32 = 2;
const IS_STOPPED: u32 = 3;
const PRIORITISE: u32 = 4;
const WAITING: u32 = 5;
const STARTED: u32 = 6;
const SUCCEEDED: u32 = 7;
const FAILED: u32 = 8;
const STOP: u32 = 9;
const CLOSE: u32 = 10;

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
    #[inline(never)]
    pub fn add(&mut self, batch: u32, keys: &[u8]) {
        if let Some(batch) = self.0.get_mut(batch as usize) {
            batch.add(&fields(keys).collect::<smallvec::SmallVec<[_; 4]>>());
        }
    }

    /// Calls one of a batch's methods. A result is an index or -1, or 1 for true.
    #[inline(never)]
    pub fn call(&mut self, handle: u32, method: u32, argument: f64) -> f64 {
        let Some(batch) = self.0.get_mut(handle as usize) else {
            return -1.0;
        };
        let index = argument as u64;
        match method {
            NEXT_TO_ASK => return batch.next_to_ask().map_or(-1.0, |index| index as f64),
            WANTS_ITEM => return batch.wants_item(argument as usize).into(),
            GRANTED => return batch.granted(index).into(),
            IS_STOPPED => return batch.is_stopped().into(),
            PRIORITISE => batch.prioritise(),
            WAITING => batch.waiting(index),
            STARTED => batch.started(index),
            SUCCEEDED => batch.finished(index, false),
            FAILED => batch.finished(index, true),
            STOP => batch.stop(),
            CLOSE => drop(self.0.try_remove(handle as usize)),
            _ => {}
        }
        0.0
    }
}
