//! The [`Machine`] of one Terraform process, with a clock, and a way to pass each order to its call.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use keylatch::raw::lock;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout_at};

use super::tally::Tally;
use crate::decide::{CallId, Event, Machine, Order, Record, Summary, Work};
use crate::say::debug;

/// The machine, shared by the tasks of all the calls.
#[derive(Clone)]
pub struct Turns(Arc<Shared>);

/// What the clones of [`Turns`] share.
struct Shared {
    /// `None` once the command is over.
    running: Mutex<Option<Running>>,
    start: Instant,
    tally: Tally,
    /// Wakes the task that keeps the alarm.
    has_earlier_alarm: AssertUnwindSafe<Notify>,
}

/// The machine, and the way to each of its calls.
struct Running {
    machine: Machine,
    inboxes: HashMap<CallId, mpsc::UnboundedSender<Order>>,
    alarm: Option<Duration>,
}

/// One call in the machine. Dropping it frees all that the call has there.
pub struct Ticket {
    pub turns: Turns,
    pub id: CallId,
    inbox: mpsc::UnboundedReceiver<Order>,
}

impl Turns {
    pub fn start(machine: Machine, tally: Tally) -> Self {
        let running = Running {
            machine,
            inboxes: HashMap::new(),
            alarm: None,
        };
        let turns = Self(Arc::new(Shared {
            running: Mutex::new(Some(running)),
            start: Instant::now(),
            tally,
            has_earlier_alarm: AssertUnwindSafe(Notify::new()),
        }));
        tokio::spawn(turns.clone().keep_alarm());
        turns
    }

    pub fn join(&self, provider: usize, work: Work) -> Ticket {
        let (sender, inbox) = mpsc::unbounded_channel();
        let mut id = 0;
        if let Some(running) = &mut *lock(&self.0.running) {
            let orders;
            (id, orders) = running
                .machine
                .arrive(self.0.start.elapsed(), provider, work);
            running.inboxes.insert(id, sender);
            self.pass_on(running, orders);
        }
        Ticket {
            turns: self.clone(),
            id,
            inbox,
        }
    }

    pub fn tell(&self, event: Event) {
        if let Some(running) = &mut *lock(&self.0.running) {
            if let Event::Left(id) = &event {
                running.inboxes.remove(id);
            }
            let orders = running.machine.handle(self.0.start.elapsed(), event);
            self.pass_on(running, orders);
        }
    }

    pub fn is_watching(&self) -> bool {
        let running = lock(&self.0.running);
        running
            .as_ref()
            .is_some_and(|each| each.machine.is_watching())
    }

    /// Stops the machine. No call gets an order after this.
    pub fn finish(&self) -> Option<(Summary, Record)> {
        let running = lock(&self.0.running).take()?;
        Some(running.machine.finish())
    }

    fn pass_on(&self, running: &mut Running, orders: Vec<Order>) {
        for order in orders {
            let id = match &order {
                Order::Say(notice) => {
                    self.0.tally.give_notice(notice);
                    continue;
                }
                Order::Hold(id, _) | Order::Release(id) | Order::Send(id) => id,
                Order::Answer(id, _) => id,
            };
            debug(format_args!("{order:?}"));
            if let Some(inbox) = running.inboxes.get(id) {
                let _ = inbox.send(order);
            }
        }
        let alarm = running.machine.next_alarm();
        if alarm.is_some_and(|alarm| running.alarm.is_none_or(|set| alarm < set)) {
            running.alarm = alarm;
            self.0.has_earlier_alarm.notify_one();
        }
    }

    async fn keep_alarm(self) {
        loop {
            let alarm = lock(&self.0.running).as_ref().and_then(|each| each.alarm);
            let changed = self.0.has_earlier_alarm.notified();
            let Some(alarm) = alarm else {
                changed.await;
                continue;
            };
            if timeout_at(self.0.start + alarm, changed).await.is_err() {
                if let Some(running) = &mut *lock(&self.0.running) {
                    running.alarm = None;
                }
                self.tell(Event::Alarm);
            }
        }
    }
}

impl Ticket {
    /// After the command's end this waits for ever. The task is then dropped with the runtime.
    pub async fn next_order(&mut self) -> Order {
        match self.inbox.recv().await {
            Some(order) => order,
            None => std::future::pending().await,
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.turns.tell(Event::Left(self.id));
    }
}
