//! The rules, written as plainly as possible: one list of requests, in order of arrival.

use std::collections::{BTreeMap, HashSet};

pub const SHARED: usize = usize::MAX;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub id: u64,
    pub keys: Vec<u8>,
    pub limit: usize,
    pub thread: Option<u64>,
    pub task: Option<u64>,
    pub suspends: Vec<u64>,
    /// The requests that are not released before this one is done.
    pub within: Vec<u64>,
    pub timed: bool,
    pub leased: bool,
    /// It has no label, so only its owner shows which request it is.
    pub plain: bool,
    pub granted: bool,
    /// It was released, and keeps only the keys that others still borrow.
    pub released: bool,
    /// For each key that it borrows, the request that lends it.
    pub lenders: BTreeMap<u8, u64>,
    /// A lease can take it away: its own, or a lender's.
    pub revocable: bool,
}

/// A key, and the lender whose borrowers stand in this line, if they are borrowers.
pub type Line = (u8, Option<u64>);

impl Request {
    pub fn line(&self, key: u8) -> Line {
        (key, self.lenders.get(&key).copied())
    }

    pub fn lines(&self) -> impl Iterator<Item = Line> {
        self.keys.iter().map(|key| self.line(*key))
    }

    pub fn borrows_from(&self, lender: u64) -> bool {
        self.lines().any(|(_, from)| from == Some(lender))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Reference(pub Vec<Request>);

impl Reference {
    pub fn in_line(&self, line: Line, granted: bool) -> impl Iterator<Item = &Request> {
        let stands_there = move |other: &Request| other.lines().any(|its| its == line);
        self.0
            .iter()
            .filter(move |other| other.granted == granted && stands_there(other))
    }

    pub fn get(&self, id: u64) -> Option<&Request> {
        self.0.iter().find(|request| request.id == id)
    }

    /// Has `request` borrow each key from the newest hold that it names, or that `owners` have.
    pub fn find_lenders(&self, request: &mut Request, owners: &[u64]) {
        for key in &request.keys {
            let lender = self.0.iter().rfind(|holder| {
                let owner = holder.task.or(holder.thread);
                let is_named = request.within.contains(&holder.id)
                    || owner.is_some_and(|owner| owners.contains(&owner));
                let has_key = holder.granted && !holder.released && holder.keys.contains(key);
                is_named && has_key && holder.limit <= request.limit
            });
            if let Some(lender) = lender {
                request.lenders.insert(*key, lender.id);
                request.revocable |= lender.revocable;
            }
        }
    }

    pub fn add(&mut self, request: Request) {
        self.0.push(request);
        self.settle();
    }

    pub fn release(&mut self, id: u64) {
        for request in self.0.iter_mut().filter(|request| request.id == id) {
            request.released = true;
            request.thread = None;
            request.task = None;
        }
        self.settle();
    }

    /// Takes away these holders and all who borrow from them. Returns what it took.
    pub fn revoke(&mut self, is_victim: impl Fn(&Request) -> bool) -> Vec<Request> {
        let mut taken: Vec<Request> = Vec::new();
        // A borrower comes after its lender.
        self.0.retain(|request| {
            let has_lost_lender = taken.iter().any(|lender| request.borrows_from(lender.id));
            let goes = has_lost_lender || (request.granted && is_victim(request));
            if goes {
                taken.push(request.clone());
            }
            !goes
        });
        taken
    }

    pub fn settle(&mut self) {
        for index in (0..self.0.len()).rev() {
            let (earlier, later) = self.0.split_at_mut(index + 1);
            let request = &mut earlier[index];
            if request.released {
                let borrowed = Vec::from_iter(later.iter().flat_map(Request::lines));
                let id = request.id;
                request
                    .keys
                    .retain(|key| borrowed.contains(&(*key, Some(id))));
            }
        }
        self.0
            .retain(|request| !(request.released && request.keys.is_empty()));
        while let Some(index) = self.0.iter().position(|request| self.can_grant(request)) {
            self.0[index].granted = true;
        }
    }

    fn can_grant(&self, request: &Request) -> bool {
        !request.granted
            && request.lines().all(|line| {
                let first = self.in_line(line, false).next().unwrap().id == request.id;
                let holders: Vec<_> = self.in_line(line, true).chain([request]).collect();
                let fits = holders.iter().all(|holder| holders.len() <= holder.limit);
                first && fits && holders.len() <= self.places_in(line)
            })
    }

    /// A lender that has one of several counted places lends only that one.
    fn places_in(&self, (_, lender): Line) -> usize {
        match lender.map(|id| self.get(id).unwrap().limit) {
            None | Some(1 | SHARED) => usize::MAX,
            Some(_) => 1,
        }
    }

    /// The promise itself: whoever holds a key beside an exclusive holder lends to it or borrows from it.
    pub fn check_exclusion(&self) {
        let descends = |from: &Request, to: &Request, key: &u8| {
            let lender = |id: &u64| self.get(*id).unwrap().lenders.get(key).copied();
            std::iter::successors(Some(from.id), lender).any(|id| id == to.id)
        };
        let holders = || self.0.iter().filter(|request| request.granted);
        for one in holders().filter(|holder| holder.limit == 1) {
            for other in holders() {
                for key in one.keys.iter().filter(|key| other.keys.contains(key)) {
                    assert!(
                        descends(one, other, key) || descends(other, one, key),
                        "{self:#?}"
                    );
                }
            }
        }
    }

    pub fn is_suspended(&self, actor: u64) -> bool {
        let mut waits = self.0.iter().filter(|wait| !wait.granted);
        waits.any(|wait| wait.suspends.contains(&actor))
    }

    /// The oracle: tries every order in which holds can end and timeouts can fire.
    pub fn can_end(&self, id: u64) -> bool {
        self.search(id, &mut HashSet::new())
    }

    fn search(&self, id: u64, seen: &mut HashSet<Vec<(u64, bool, bool)>>) -> bool {
        if self.get(id).is_none_or(|request| request.granted) {
            return true;
        }
        let standing = |request: &Request| (request.id, request.granted, request.released);
        if !seen.insert(self.0.iter().map(standing).collect()) {
            return false;
        }
        self.0
            .iter()
            .filter(|request| self.can_leave(request))
            .any(|request| {
                let mut next = self.clone();
                next.release(request.id);
                next.search(id, seen)
            })
    }

    fn can_leave(&self, request: &Request) -> bool {
        let runs = |actor: Option<u64>| actor.is_none_or(|actor| !self.is_suspended(actor));
        if request.released {
            return false;
        }
        if request.granted {
            let is_within =
                |wait: &Request| !wait.granted && !wait.timed && wait.within.contains(&request.id);
            let is_free_to_go =
                runs(request.thread) && runs(request.task) && !self.0.iter().any(is_within);
            return request.revocable || is_free_to_go;
        }
        let blocks_its_thread = request
            .thread
            .is_some_and(|thread| request.suspends.contains(&thread));
        let mut lenders = request.lenders.values().filter_map(|id| self.get(*id));
        lenders.any(|lender| lender.revocable)
            || (request.timed && (blocks_its_thread || runs(request.thread)))
    }
}
