//! The waiters of one key, and the counts that save others from reading them all.

use super::claim::Claim;
use super::claim_list::{ClaimEntry, ClaimList};
use super::ticket::ClaimId;
use super::wait_index::WaitIndex;
use crate::id_map::{IdMap, take};

/// The waiters of one key, in order of arrival.
#[derive(Default)]
pub(super) struct Queue {
    pub waiters: ClaimList,
    /// Waiters that wait for other keys too.
    pub multi_key_waiters: usize,
    /// How many waiters each thread has here, once the wait index is open.
    pub threads: IdMap<u64, usize>,
}

impl Queue {
    pub fn push(&mut self, entry: ClaimEntry, id: ClaimId, index: &mut WaitIndex) {
        let (claim, _) = &entry;
        self.multi_key_waiters += usize::from(claim.siblings(&id).len() > 1);
        if index.is_open() {
            index.add_wait(claim, id);
            count_thread(&mut self.threads, claim);
        }
        self.waiters.push(entry);
    }

    pub fn remove(&mut self, id: ClaimId, index: &mut WaitIndex) -> Option<ClaimEntry> {
        let entry = self.waiters.remove(id.claim)?;
        let (claim, _) = &entry;
        self.multi_key_waiters -= usize::from(claim.siblings(&id).len() > 1);
        index.remove_wait(claim, id);
        if let Some(thread) = claim.owner.thread
            && let Some(count) = self.threads.get_mut(&thread.get())
        {
            *count -= 1;
            if *count == 0 {
                take(&mut self.threads, &thread.get());
            }
        }
        Some(entry)
    }

    /// Catches up with a wait index that has just been opened.
    pub fn count_threads(&mut self) {
        for waiter in self.waiters.iter() {
            count_thread(&mut self.threads, waiter);
        }
    }
}

fn count_thread(threads: &mut IdMap<u64, usize>, waiter: &Claim) {
    if let Some(thread) = waiter.owner.thread {
        *threads.entry(thread.get()).or_default() += 1;
    }
}
