//! The [`Schedule`], shared by tasks that can wait on it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use keylatch::raw::lock;
use tokio::sync::Notify;

use crate::schedule::{CallId, Keys, Schedule};

/// The schedule of the whole command.
#[derive(Clone)]
pub struct Turns(Arc<Mutex<State>>);

/// The schedule, and the way to wake each call in it.
struct State {
    schedule: Schedule,
    wakers: HashMap<CallId, Arc<Notify>>,
}

/// One call's place in the schedule. Dropping it frees the call's keys and its slot.
pub struct Ticket {
    turns: Turns,
    pub id: CallId,
    waker: Arc<Notify>,
}

impl Turns {
    pub fn new(schedule: Schedule) -> Self {
        Self(Arc::new(Mutex::new(State {
            schedule,
            wakers: HashMap::new(),
        })))
    }

    pub fn join(&self, provider: usize, keys: Keys) -> Ticket {
        let mut state = lock(&self.0);
        let id = state.schedule.add(provider, keys);
        let waker = Arc::new(Notify::new());
        state.wakers.insert(id, waker.clone());
        Ticket {
            turns: self.clone(),
            id,
            waker,
        }
    }

    /// Changes the schedule, and wakes the calls that are admitted as a result.
    pub fn change<T>(&self, change: impl FnOnce(&mut Schedule) -> T) -> T {
        let mut state = lock(&self.0);
        let outcome = change(&mut state.schedule);
        for id in state.schedule.admit() {
            state.wakers[&id].notify_one();
        }
        outcome
    }
}

impl Ticket {
    /// Whether the call has its slot, and has its keys within this command.
    pub fn is_admitted(&self) -> bool {
        self.turns.change(|schedule| schedule.is_admitted(self.id))
    }

    pub async fn admitted(&self) {
        while !self.is_admitted() {
            self.waker.notified().await;
        }
    }

    pub fn keys(&self) -> Keys {
        self.turns.change(|schedule| schedule.keys(self.id).clone())
    }

    pub fn free_slot(&self) {
        self.turns.change(|schedule| schedule.free_slot(self.id));
    }

    pub fn free_keys(&self) {
        self.turns.change(|schedule| schedule.free_keys(self.id));
    }

    pub fn withdraw(&self) {
        self.turns.change(|schedule| schedule.withdraw(self.id));
    }

    pub fn ask_again(&self) {
        self.turns.change(|schedule| schedule.ask_again(self.id));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.turns.change(|schedule| schedule.remove(self.id));
        lock(&self.turns.0).wakers.remove(&self.id);
    }
}
