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
    fn notify(&self, token: u64) {
        assert!(
            self.0.lock().unwrap().insert(token),
            "request {token} was woken twice"
        );
    }
}

pub struct History {
    pub rng: Rng,
    pub reference: Reference,
    pub deadlocks: usize,
    pub waits: usize,
    table: Table,
    tickets: BTreeMap<u64, Ticket>,
    ended_leases: BTreeSet<u64>,
    woken: Arc<Woken>,
    keys: u8,
    last_id: u64,
}

fn actor(id: Option<u64>) -> Option<Actor> {
    id.and_then(Actor::new)
}

fn id_of(claim: &ClaimInfo) -> u64 {
    claim.label().map_or_else(
        || claim.owner.task.unwrap().get(),
        |label| label.parse().unwrap(),
    )
}

impl History {
    pub fn new(seed: u64, max_waiters: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            table: Table::with_seed(
                Settings {
                    max_waiters,
                    detect_deadlocks: true,
                },
                [seed, !seed],
            ),
            keys: rng.u8(1..=5),
            rng,
            reference: Reference::default(),
            deadlocks: 0,
            waits: 0,
            tickets: BTreeMap::new(),
            ended_leases: BTreeSet::new(),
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
        let id = request.id;
        let label = request.id.to_string();
        let asked = request.keys.clone();
        let keys: Vec<&[u8]> = asked.chunks(1).collect();
        let actors = |ids: &[u64]| {
            ids.iter()
                .filter_map(|id| Actor::new(*id))
                .collect::<Vec<_>>()
        };
        // A label would keep it from the fast path, and a request that owns itself can do without.
        let is_plain = request.task == Some(id) && keys.len() == 1 && self.rng.u8(..4) > 0;
        let hold = HoldOptions {
            limit: Limit::new(request.limit as u64).unwrap(),
            owner: Owner::new(actor(request.thread), actor(request.task)),
            label: (!is_plain).then_some(label.as_bytes()),
            call_site: None,
            lease: request.leased.then_some(0),
            reenters: &actors(reenters),
        };
        let callback = &Callback {
            target: self.woken.clone(),
            token: id,
        };
        let timeout = request.timed.then_some(CENTURY);
        let wait = WaitOptions {
            suspends: &actors(&request.suspends),
            timeout,
            callback,
        };

        request.keys.retain(|key| {
            let hosts = self.reference.on(*key, true).filter(|holder| {
                let owner = holder.task.or(holder.thread);
                holder.limit <= request.limit
                    && owner.is_some_and(|owner| reenters.contains(&owner))
            });
            hosts
                .last()
                .map(|host| request.hosts.push(host.id))
                .is_none()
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
        let entry = match tries_first
            .then(|| self.table.try_hold(&keys, &hold))
            .flatten()
        {
            Some(ticket) => Ok(Acquisition::Held(ticket)),
            None if only_try => return assert!(!granted, "a try missed free keys"),
            None => self.table.acquire(&keys, &hold, &wait),
        };
        let ticket = match entry {
            Ok(Acquisition::Held(ticket)) => {
                assert!(granted, "granted too early");
                self.woken.notify(id);
                ticket
            }
            Ok(Acquisition::Waiting(ticket)) => {
                assert!(!granted && !full);
                assert!(next.can_end(id), "missed a deadlock: {next:#?}");
                self.waits += 1;
                ticket
            }
            Err(error @ (AcquireError::Backend(_) | AcquireError::Busy(_))) => panic!("{error:?}"),
            Err(AcquireError::QueueFull(_)) => return assert!(full && !granted),
            Err(AcquireError::Deadlock(cycle)) => {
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
        let (whole, wakeups) = self.table.leave(ticket);
        wakeups.run();
        assert_eq!(whole, self.reference.get(id).is_some());
        self.reference.remove(id);
    }

    /// Any request with a ticket, even one whose hold was taken away.
    pub fn any_ticket(&mut self) -> Option<u64> {
        self.rng.choice(self.tickets.keys().copied())
    }

    /// Takes away leased holds that are waited for, in one of the three ways. Every lease here is zero.
    pub fn expire(&mut self, id: u64) {
        let before = self.reference.clone();
        let ticket = &self.tickets[&id];
        let is_wanted = |holder: &Request| {
            holder
                .keys
                .iter()
                .any(|key| before.on(*key, false).count() > 0)
        };
        let own = before.get(id);
        let way = self.rng.u8(..5);
        let (revoked, wakeups) = match way {
            0 => {
                let ((revoked, due), wakeups) = self.table.revoke_overdue(None);
                assert_eq!(revoked.is_empty(), due.is_none());
                (revoked, wakeups)
            }
            1..=2 => self.table.end_lease(ticket),
            _ => self.table.revoke_ended(ticket),
        };
        wakeups.run();
        if (1..=2).contains(&way) && own.is_some_and(|own| own.granted) {
            self.ended_leases.insert(id);
        }
        let ended = self.ended_leases.clone();
        let is_in_the_way = |holder: &Request| {
            own.is_some_and(|own| {
                !own.granted && own.keys.iter().any(|key| holder.keys.contains(key))
            })
        };
        self.revoke(&revoked, |holder| {
            holder.leased
                && match way {
                    0 => is_wanted(holder),
                    1..=2 => holder.id == id && is_wanted(holder),
                    _ => ended.contains(&holder.id) && is_in_the_way(holder),
                }
        });
        self.reference.settle();
    }

    pub fn steal(&mut self) {
        let key = self.rng.u8(..self.keys);
        let thief = Request {
            keys: vec![key],
            limit: 1,
            granted: true,
            ..self.draft()
        };
        let label = thief.id.to_string();
        let hold = HoldOptions {
            label: Some(label.as_bytes()),
            ..HoldOptions::PLAIN
        };
        let ((ticket, revoked), wakeups) = self.table.steal(&[key], &hold);
        wakeups.run();
        self.woken.notify(thief.id);
        self.tickets.insert(thief.id, ticket);
        self.revoke(&revoked, |holder| holder.keys.contains(&key));
        self.reference.add(thief);
    }

    fn revoke(&mut self, revoked: &[Owner], is_victim: impl Fn(&Request) -> bool) {
        let before = self.reference.0.len();
        self.reference
            .0
            .retain(|request| !(request.granted && is_victim(request)));
        assert_eq!(revoked.len(), before - self.reference.0.len());
    }

    /// The table has the reference's holders and queues, and has woken exactly the holders.
    pub fn compare(&self) {
        let snapshot = self.table.snapshot().unwrap();
        let ids = |claims: &[ClaimInfo]| claims.iter().map(id_of).collect::<Vec<_>>();
        let actual = snapshot
            .iter()
            .map(|k| (k.key.as_bytes()[0], ids(&k.holders), ids(&k.waiters)));
        let ids = |key, granted| {
            self.reference
                .on(key, granted)
                .map(|r| r.id)
                .collect::<Vec<_>>()
        };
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
        assert!(
            waits
                .iter()
                .any(|wait| wait.keys.contains(&key) && blocker.id < wait.id)
        );
        let needs = |wait: &&Request| {
            let mut owners = blocker.thread.iter().chain(&blocker.task);
            wait.id == blocker.id || owners.any(|owner| wait.suspends.contains(owner))
        };
        waits = reference
            .0
            .iter()
            .filter(|wait| !wait.granted)
            .filter(needs)
            .collect();
    }
    assert!(waits.iter().any(|wait| wait.id == refused.id));
}
