//! A provider and its service. They keep their objects from one apply to the next.

use std::collections::{BTreeMap, BTreeSet};

use keylatch_terraform::decide::Action;

use crate::scenario::{BUSY, INTERNAL, Quirk, Scenario, Scope, Symptom, Time};

const REFUSAL_TAKES: Time = 20;

/// How long a provider waits for something before it gives up.
const WAITER_TIMEOUT: Time = 45 * 60_000;

/// Names an object.
pub type ObjectId = usize;

/// One change, as its provider gets it.
#[derive(Debug, Clone, Copy)]
pub struct Request {
    pub resource: usize,
    pub action: Action,
    pub prior: Option<ObjectId>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Response {
    Answered {
        error: Option<&'static str>,
        state: Option<ObjectId>,
    },
    Crashed,
}

struct Write {
    request: Request,
    began: Time,
    ends: Time,
    /// Set if it was refused at once.
    refusal: Option<&'static str>,
    has_collided: bool,
}

#[derive(Default)]
pub struct Service {
    /// The resource of each object that exists.
    pub objects: BTreeMap<ObjectId, usize>,
    /// The resources that have met a collision or an outsider in this apply.
    pub unlucky: BTreeSet<usize>,
    pub collisions: usize,
    writes: BTreeMap<usize, Write>,
    has_failed_once: BTreeSet<usize>,
    has_crashed: bool,
    last_id: ObjectId,
}

impl Service {
    pub fn begin_apply(&mut self) {
        self.unlucky.clear();
        self.collisions = 0;
        self.has_crashed = false;
    }

    pub fn make(&mut self, resource: usize) -> ObjectId {
        self.last_id += 1;
        self.objects.insert(self.last_id, resource);
        self.last_id
    }

    pub fn begin(&mut self, scenario: &Scenario, now: Time, request: Request) {
        let resource = &scenario.resources[request.resource];
        let mut write = Write {
            request,
            began: now,
            ends: now + resource.takes,
            refusal: None,
            has_collided: false,
        };
        let mut outsiders = scenario.outsiders.iter();
        match resource.quirk {
            Quirk::FailsForGood(error) => write.refusal = Some(error),
            Quirk::FailsOnce(error) if self.has_failed_once.insert(request.resource) => {
                write.refusal = Some(error);
            }
            _ if outsiders.any(|(at, time)| *at == resource.parent && time.contains(&now)) => {
                self.unlucky.insert(request.resource);
                write.refusal = Some(BUSY);
            }
            _ => self.collide(scenario, &mut write),
        }
        if write.refusal.is_some() {
            write.ends = now + REFUSAL_TAKES;
        }
        self.writes.insert(request.resource, write);
    }

    fn collide(&mut self, scenario: &Scenario, write: &mut Write) {
        let own = &scenario.resources[write.request.resource];
        // A waiter only polls, and is in nobody's way.
        let only_polls = |quirk| matches!(quirk, Quirk::WaitsFor(_));
        let is_in_the_way = |other: &&mut Write| {
            let theirs = &scenario.resources[other.request.resource];
            let is_in_scope = match scenario.scope {
                Scope::Nothing => false,
                Scope::Parent => theirs.parent == own.parent,
                Scope::WholeType => true,
            };
            let is_whole = other.refusal.is_none() && !other.has_collided;
            let is_writing = is_whole || scenario.symptom == Symptom::BothFail;
            is_in_scope && is_writing && !only_polls(theirs.quirk) && !only_polls(own.quirk)
        };
        let Some(other) = self.writes.values_mut().find(is_in_the_way) else {
            return;
        };
        self.collisions += 1;
        self.unlucky.insert(write.request.resource);
        match scenario.symptom {
            Symptom::Error(error) => write.refusal = Some(error),
            Symptom::Tainted => write.has_collided = true,
            Symptom::BothFail => {
                other.refusal = Some(INTERNAL);
                write.refusal = Some(INTERNAL);
            }
            Symptom::Crash => self.has_crashed = true,
            Symptom::SilentLoss if other.ends > write.ends => write.has_collided = true,
            Symptom::SilentLoss => {
                other.has_collided = true;
                self.unlucky.insert(other.request.resource);
            }
        }
    }

    /// The next write to end, and when.
    pub fn next_end(&self, scenario: &Scenario, now: Time) -> Option<(Time, usize)> {
        let end_of = |(resource, write): (&usize, &Write)| {
            let ends = if self.has_crashed {
                now
            } else if self.is_waiting(scenario, write) {
                write.began + WAITER_TIMEOUT
            } else {
                write.ends.max(now)
            };
            (ends, *resource)
        };
        self.writes.iter().map(end_of).min()
    }

    fn is_waiting(&self, scenario: &Scenario, write: &Write) -> bool {
        let Quirk::WaitsFor(other) = scenario.resources[write.request.resource].quirk else {
            return false;
        };
        write.refusal.is_none() && !self.objects.values().any(|each| *each == other)
    }

    pub fn end(&mut self, scenario: &Scenario, resource: usize) -> Response {
        let write = self.writes.remove(&resource).unwrap();
        if self.has_crashed {
            self.unlucky.insert(resource);
            return Response::Crashed;
        }
        let prior = write.request.prior;
        let quirk = scenario.resources[resource].quirk;
        let (error, state) = match (write.request.action, quirk) {
            _ if write.refusal.is_some() => (write.refusal, prior),
            _ if self.is_waiting(scenario, &write) => (Some("timeout while waiting"), None),
            (Action::Delete, _) => {
                self.objects.remove(&prior.unwrap());
                (None, None)
            }
            // A second sending does not find the object under its old name, and reports it gone.
            (Action::Update, _) => match self.objects.remove(&prior.unwrap()) {
                Some(_) => (Some(BUSY), Some(self.make(resource))),
                None => (None, None),
            },
            (Action::Create, Quirk::FailsAfterMaking(error)) => {
                self.make(resource);
                (Some(error), None)
            }
            (Action::Create, _) => self.create(scenario, &write),
        };
        Response::Answered { error, state }
    }

    fn create(
        &mut self,
        scenario: &Scenario,
        write: &Write,
    ) -> (Option<&'static str>, Option<ObjectId>) {
        let id = self.make(write.request.resource);
        if !write.has_collided {
            return (None, Some(id));
        }
        if scenario.symptom == Symptom::Tainted {
            return (Some(INTERNAL), Some(id));
        }
        self.objects.remove(&id);
        (None, Some(id))
    }
}
