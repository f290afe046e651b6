//! Makes one random history, applying each step to the table and to the reference.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use keylatch::raw::*;
use keylatch::{ClaimInfo, CycleStep, Owner};

use crate::reference::{Reference, Request, SHARED};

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
    pub borrowers_that_waited: usize,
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

/// Zero for a claim with no label whose request has been released.
fn id_of(claim: &ClaimInfo) -> u64 {
    match claim.label() {
        Some(label) => label.parse().unwrap(),
        None => claim.owner.task.map_or(0, Actor::get),
    }
}

fn shown_id(request: &Request) -> u64 {
    if request.plain && request.released {
        0
    } else {
        request.id
    }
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
            borrowers_that_waited: 0,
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
            limit: [1, 1, 1, 2, 2, 3, SHARED, SHARED][self.rng.usize(..8)],
            ..Request::default()
        }
    }

    /// Puts a request within up to two holds, and often has it ask for one of their keys.
    pub fn nest(&mut self, request: &mut Request) {
        let mut holds: Vec<_> = self.reference.0.iter().collect();
        holds.retain(|hold| hold.granted && !hold.released);
        let any = self.rng.choice(&holds);
        let newest = holds.last().filter(|_| self.rng.bool());
        for hold in any.into_iter().chain(newest) {
            request.within.push(hold.id);
            if self.rng.bool() {
                request.keys.pop();
                request.keys.extend(self.rng.choice(&hold.keys));
            }
        }
    }

    /// With `borrows_from` it borrows from the holds that it is within, and from those of these owners.
    pub fn submit(&mut self, mut request: Request, borrows_from: Option<&[u64]>, only_try: bool) {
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
        let can_be_plain = request.task == Some(id) && request.thread.is_none() && keys.len() == 1;
        request.plain = can_be_plain && self.rng.u8(..4) > 0;
        let guards = request.within.iter().map(|id| &self.tickets[id]);
        let within: Vec<_> = guards.flat_map(Ticket::claims).copied().collect();
        let owners = borrows_from.map(actors);
        let hold = HoldOptions {
            limit: Limit::new(request.limit as u64).unwrap(),
            owner: Owner::new(actor(request.thread), actor(request.task)),
            label: (!request.plain).then_some(label.as_bytes()),
            call_site: None,
            lease: request.leased.then_some(0),
            within: &within,
            borrows_from: owners.as_deref(),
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

        request.revocable = request.leased;
        if let Some(owners) = borrows_from {
            self.reference.find_lenders(&mut request, owners);
        }
        let most = self.table.settings().max_waiters;
        let full = request.lines().any(|line| {
            let waiters = self.reference.in_line(line, false).count();
            waiters >= most && waiters + self.reference.in_line(line, true).count() > 0
        });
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
                self.borrowers_that_waited += usize::from(self.table.waits_for_borrower(&ticket));
                ticket
            }
            Err(
                error @ (AcquireError::Backend(_) | AcquireError::Busy(_) | AcquireError::Lost(_)),
            ) => panic!("{error:?}"),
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
        self.reference.release(id);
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
                .lines()
                .any(|line| before.in_line(line, false).count() > 0)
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
                !own.granted
                    && own
                        .lines()
                        .any(|line| holder.lines().any(|its| its == line))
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
        self.revoke(&revoked, |holder| {
            holder.lines().any(|line| line == (key, None))
        });
        self.reference.add(thief);
    }

    fn revoke(&mut self, revoked: &[Owner], is_victim: impl Fn(&Request) -> bool) {
        let taken = self.reference.revoke(is_victim);
        let expected: BTreeSet<_> = taken.iter().filter_map(|request| request.task).collect();
        let told = revoked
            .iter()
            .filter_map(|owner| owner.task.map(Actor::get));
        assert_eq!(told.collect::<BTreeSet<_>>(), expected);
    }

    /// The table has the reference's holders and queues, and has woken exactly the holders.
    pub fn compare(&self) {
        self.reference.check_exclusion();
        let mut snapshot = self.table.snapshot().unwrap().into_iter().peekable();
        for key in 0..self.keys {
            let shown = snapshot.next_if(|entry| entry.key.as_bytes() == [key]);
            let (holders, waiters) = shown.map(|k| (k.holders, k.waiters)).unwrap_or_default();
            let in_line = |granted| self.reference.in_line((key, None), granted).map(shown_id);
            assert!(
                holders.iter().map(id_of).eq(in_line(true)),
                "{:#?}",
                self.reference
            );

            // The waiting borrowers come first, in the order of their loans.
            let mut borrowers: Vec<_> = waiters.iter().map(id_of).collect();
            let others = borrowers.split_off(borrowers.len() - in_line(false).count());
            assert!(others.into_iter().eq(in_line(false)));
            borrowers.sort_unstable();
            let requests = self.reference.0.iter();
            let waiting = requests.filter(|r| !r.granted && r.lenders.contains_key(&key));
            assert!(waiting.map(shown_id).eq(borrowers));
        }
        assert!(snapshot.next().is_none());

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
    let mut lender = None;
    for step in cycle {
        let key = step.key.as_bytes()[0];
        let is_in_the_way = |blocker: &&Request| {
            let line = blocker.line(key);
            let is_behind =
                |wait: &&Request| wait.lines().any(|its| its == line) && blocker.id < wait.id;
            let is_borrower = lender.is_some() && line == (key, lender);
            blocker.keys.contains(&key) && (is_borrower || waits.iter().any(is_behind))
        };
        let blocker = reference.get(id_of(&step.claim)).unwrap();
        assert!(is_in_the_way(&blocker));
        assert_eq!(blocker.granted, step.holding);
        let needs = |wait: &&Request| {
            let mut owners = blocker.thread.iter().chain(&blocker.task);
            wait.id == blocker.id
                || wait.within.contains(&blocker.id)
                || wait.borrows_from(blocker.id)
                || owners.any(|owner| wait.suspends.contains(owner))
        };
        waits = reference
            .0
            .iter()
            .filter(|wait| !wait.granted)
            .filter(needs)
            .collect();
        lender = Some(blocker.id);
    }
    assert!(waits.iter().any(|wait| wait.id == refused.id));
}
