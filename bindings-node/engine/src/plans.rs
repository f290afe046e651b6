//! The core's batch order, for `../js/map.ts`.

use keylatch::raw::Plan;

use crate::handles::Handles;
use crate::wire::fields;

#[derive(Default)]
pub struct Plans(Handles<Plan>);

impl Plans {
    /// `items` has one field for each item, with the numbers of its keys.
    #[inline(never)]
    pub fn open(&mut self, items: &[u8], limit: f64) -> u32 {
        let numbers =
            |field: &[u8]| field.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        self.0.open(Plan::new(&fields(items).map(numbers).collect::<Vec<Vec<_>>>(), limit as usize))
    }

    /// Does one of the `PlanStep`s. Only `take` has a result: an item, or -1.
    #[inline(never)]
    pub fn step(&mut self, handle: u32, step: u32, item: u32) -> i32 {
        let Some(plan) = self.0.get(handle) else { return -1 };
        match step {
            0 => return plan.take().map_or(-1, |item| item as i32),
            1 => plan.put_back(item as usize),
            2 => plan.started(item as usize),
            3 => plan.finished(item as usize),
            _ => drop(self.0.close(handle)),
        }
        -1
    }
}
