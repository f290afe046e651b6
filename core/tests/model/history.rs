//! Makes one random history, applying each step to the table and to the reference.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use keylatch::raw::*;
use keylatch::{ClaimInfo, CycleStep, Owner};

use crate::reference::{Reference, Request};

#[derive(Default)]
struct Woken(Mutex<BTreeSet<u64>>);

impl Notify for Woken {
    fn granted(&self, token: u64) {
        assert!(self.0.lock().unwrap().insert(token), "request {token} was woken twice");
    }
}

pub struct History {
    pub rng: Rng,
    pub reference: Reference,
    pub deadlocks: usize,
    pub waits: usize,
    table: Table,
    tickets: BTreeMap<u64, Ticket>,
    woken: Arc<Woken>,
    keys: u8,
    last_id: u64,
}

fn actor(id: Option<u64>) -> Option<Actor> {
    id.and_then(Actor::new)
}

fn id_of(claim: &ClaimInfo) -> u64 {
    claim.label().map_or_else(|| claim.owner.task.unwrap().get(), |label| label.parse().unwrap())
}

impl History {
    pub fn new(seed: u64, max_waiters: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            table: Table::with_seed(
                Settings { max_waiters, detect_deadlocks: true },
                [seed, !seed],
            ),
            keys: rng.u8(1..=5),
            rng,
            reference: Reference::default(),
            deadlocks: 0,
            waits: 0,
            tickets: BTreeMap::new(),
            woken: Arc::default(),
            last_id: 100,
        }
    }

    /// Random keys, with repeats, and a random limit.
    pub fn draft(&mut self) -> Request {
        self.last_id += 1;
        let count = [1, 1, 1, 1, 1, 2, 2, 3, 0][self.rng.usize(..9)];
        Request {
            id: self.last_id,
            keys: (0..count).map(|_| self.rng.u8(..self.keys)).collect(),
            limit: [1, 1, 1, 2, 2, 3, usize::MAX, usize::MAX][self.rng.usize(..8)],
            ..Request::default()
        }
    }

    pub fn submit(&mut self, mut request: Request, reenters: &[u64], only_try: bool) {
        let (id, label, asked) = (request.id, request.id.to_string(), request.keys.clone());
        let keys: Vec<&[u8]> = asked.chunks(1).collect();
        let actors = |ids: &[u64]| ids.iter().filter_map(|id| Actor::new(*id)).collect::<Vec<_>>();
        // A label would keep it from the short way, and a request that owns itself can do without.
        let is_plain = request.task == Some(id) && keys.len() == 1 && self.rng.u8(..4) > 0;
        let ask = Ask {
            limit: Limit::new(request.limit as u64).unwrap(),
            owner: Owner::new(actor(request.thread), actor(request.task)),
            label: (!is_plain).then_some(label.as_bytes()),
            lease: request.leased.then_some(0),
            reenters: &actors(reenters),
        };
        let callback = &Callback { target: self.woken.clone(), token: id };
        let patience =
            Patience { suspends: &actors(&request.suspends), timed: request.timed, callback };

        request.keys.retain(|key| {
            let hosts = self.reference.on(*key, true).filter(|holder| {
                let owner = holder.task.or(holder.thread);
                holder.limit <= request.limit
                    && owner.is_some_and(|owner| reenters.contains(&owner))
            });
            hosts.last().map(|host| request.hosts.push(host.id)).is_none()
        });
        let most = self.table.settings().max_waiters;
        let is_full = |key: &u8| {
            let waiters = self.reference.on(*key, false).count();
            waiters >= most && waiters + self.reference.on(*key, true).count() > 0
        };
        let full = request.keys.iter().any(is_full);
        let mut next = self.reference.clone();
        next.add(request.clone());
        let granted = next.get(id).unwrap().granted;

        let tries_first = only_try || self.rng.bool();
        let entry = match tries_first.then(|| self.table.try_hold(&keys, &ask)).flatten() {
            Some(ticket) => Ok(Entry::Held(ticket)),
            None if only_try => return assert!(!granted, "a try missed free keys"),
            None => self.table.request(&keys, &ask, &patience),
        };
        let ticket = match entry {
            Ok(Entry::Held(ticket)) => {
                assert!(granted, "granted too early");
                self.woken.granted(id);
                ticket
            }
            Ok(Entry::Waiting(ticket)) => {
                assert!(!granted && !full);
                assert!(next.can_end(id), "missed a deadlock: {next:#?}");
                self.waits += 1;
                ticket
            }
            Err(Refusal::Unavailable(why)) => panic!("{why}"),
            Err(Refusal::QueueFull(_)) => return assert!(full && !granted),
            Err(Refusal::Deadlock(cycle)) => {
                assert!(!next.can_end(id), "false alarm: {next:#?}");
                check_cycle(&next, &request, &cycle);
                self.deadlocks += 1;
                return;
            }
        };
        self.tickets.insert(id, ticket);
        self.reference = next;
    }

    pub fn leave(&mut self, id: u64) {
        let ticket = self.tickets.remove(&id).unwrap();
        let whole = self.table.leave_and(ticket, |wakeups| wakeups.for_each(Callback::run));
        assert_eq!(whole, self.reference.get(id).is_some());
        self.reference.remove(id);
    }

    /// Any request with a ticket, even one whose hold was taken away.
    pub fn any_ticket(&mut self) -> Option<u64> {
        self.rng.choice(self.tickets.keys().copied())
    }

    /// Every lease here is zero, so a waiter may take any leased hold in its way.
    pub fn expire(&mut self, id: u64) {
        let waiter = self.reference.get(id).filter(|waiter| !waiter.granted).cloned();
        let keys = waiter.map(|waiter| waiter.keys).unwrap_or_default();
        let due = self.table.next_expiry(&self.tickets[&id]);
        let (revoked, wakeups) = self.table.expire(&self.tickets[&id]);
        wakeups.run();
        assert!(revoked.is_empty() || due == Some(0));
        self.revoke(&revoked, |holder| {
            holder.leased && keys.iter().any(|k| holder.keys.contains(k))
        });
        self.reference.settle();
    }

    pub fn steal(&mut self) {
        let key = self.rng.u8(..self.keys);
        let thief = Request { keys: vec![key], limit: 1, granted: true, ..self.draft() };
        let label = thief.id.to_string();
        let ask = Ask { label: Some(label.as_bytes()), ..Ask::PLAIN };
        let ((ticket, revoked), wakeups) = self.table.steal(&[key], &ask);
        wakeups.run();
        self.woken.granted(thief.id);
        self.tickets.insert(thief.id, ticket);
        self.revoke(&revoked, |holder| holder.keys.contains(&key));
        self.reference.add(thief);
    }

    fn revoke(&mut self, revoked: &[Owner], is_victim: impl Fn(&Request) -> bool) {
        let before = self.reference.0.len();
        self.reference.0.retain(|request| !(request.granted && is_victim(request)));
        assert_eq!(revoked.len(), before - self.reference.0.len());
    }

    /// The table has the reference's holders and queues, and has woken exactly the holders.
    pub fn compare(&self) {
        let mut snapshot = self.table.snapshot();
        snapshot.sort_by(|a, b| a.key.cmp(&b.key));
        let ids = |claims: &[ClaimInfo]| claims.iter().map(id_of).collect::<Vec<_>>();
        let actual =
            snapshot.iter().map(|k| (k.key.as_bytes()[0], ids(&k.holders), ids(&k.waiters)));
        let ids = |key, granted| self.reference.on(key, granted).map(|r| r.id).collect::<Vec<_>>();
        let expected = (0..self.keys).map(|key| (key, ids(key, true), ids(key, false)));
        let expected = expected.filter(|(_, holders, waiters)| holders.len() + waiters.len() > 0);
        assert_eq!(actual.collect::<Vec<_>>(), expected.collect::<Vec<_>>());

        let woken = self.woken.0.lock().unwrap();
        for request in &self.reference.0 {
            assert_eq!(woken.contains(&request.id), request.granted, "{request:?}");
        }
    }
}

/// Each step is really in the way of the one before, and the last one needs the caller.
fn check_cycle(reference: &Reference, refused: &Request, cycle: &[CycleStep]) {
    assert!(!cycle.is_empty(), "no cycle was named: {reference:#?}");
    let mut waits = vec![refused];
    for step in cycle {
        let key = step.key.as_bytes()[0];
        let blocker = reference.get(id_of(&step.claim)).unwrap();
        assert!(blocker.keys.contains(&key) && blocker.granted == step.holding);
        assert!(waits.iter().any(|wait| wait.keys.contains(&key) && blocker.id < wait.id));
        let needs = |wait: &&Request| {
            let mut owners = blocker.thread.iter().chain(&blocker.task);
            wait.id == blocker.id || owners.any(|owner| wait.suspends.contains(owner))
        };
        waits = reference.0.iter().filter(|wait| !wait.granted).filter(needs).collect();
    }
    assert!(waits.iter().any(|wait| wait.id == refused.id));
}
