//! The rules, written as plainly as possible: one list of requests, in order of arrival.

use std::collections::HashSet;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub id: u64,
    pub keys: Vec<u8>,
    /// `usize::MAX` if shared.
    pub limit: usize,
    pub thread: Option<u64>,
    pub task: Option<u64>,
    pub suspends: Vec<u64>,
    pub timed: bool,
    pub leased: bool,
    pub granted: bool,
    /// The requests whose keys it re-entered.
    pub hosts: Vec<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Reference(pub Vec<Request>);

impl Reference {
    pub fn on(&self, key: u8, granted: bool) -> impl Iterator<Item = &Request> {
        self.0
            .iter()
            .filter(move |other| other.granted == granted && other.keys.contains(&key))
    }

    pub fn get(&self, id: u64) -> Option<&Request> {
        self.0.iter().find(|request| request.id == id)
    }

    pub fn add(&mut self, request: Request) {
        self.0.push(request);
        self.settle();
    }

    pub fn remove(&mut self, id: u64) {
        self.0.retain(|request| request.id != id);
        self.settle();
    }

    pub fn settle(&mut self) {
        while let Some(index) = self.0.iter().position(|request| self.can_grant(request)) {
            self.0[index].granted = true;
        }
    }

    fn can_grant(&self, request: &Request) -> bool {
        !request.granted
            && request.keys.iter().all(|key| {
                let first = self.on(*key, false).next().unwrap().id == request.id;
                let holders: Vec<_> = self.on(*key, true).chain([request]).collect();
                first && holders.iter().all(|holder| holders.len() <= holder.limit)
            })
    }

    pub fn is_suspended(&self, actor: u64, by_timed_too: bool) -> bool {
        let waits = self
            .0
            .iter()
            .filter(|wait| !wait.granted && (by_timed_too || !wait.timed));
        waits.into_iter().any(|wait| wait.suspends.contains(&actor))
    }

    /// The oracle: tries every order in which holds can end and timeouts can fire.
    pub fn can_end(&self, id: u64) -> bool {
        self.search(id, &mut HashSet::new())
    }

    fn search(&self, id: u64, seen: &mut HashSet<Vec<(u64, bool)>>) -> bool {
        if self.get(id).is_none_or(|request| request.granted) {
            return true;
        }
        if !seen.insert(
            self.0
                .iter()
                .map(|request| (request.id, request.granted))
                .collect(),
        ) {
            return false;
        }
        self.0
            .iter()
            .filter(|request| self.can_leave(request))
            .any(|request| {
                let mut next = self.clone();
                next.remove(request.id);
                next.search(id, seen)
            })
    }

    fn can_leave(&self, request: &Request) -> bool {
        let runs = |actor: Option<u64>| actor.is_none_or(|actor| !self.is_suspended(actor, true));
        if request.granted {
            let has_guests = self.0.iter().any(|other| other.hosts.contains(&request.id));
            request.leased || (runs(request.thread) && runs(request.task) && !has_guests)
        } else {
            let blocks_its_thread = request
                .thread
                .is_some_and(|t| request.suspends.contains(&t));
            request.timed && (blocks_its_thread || runs(request.thread))
        }
    }
}
