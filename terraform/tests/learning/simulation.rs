//! An apply on a virtual clock: the real learner and schedule, against a service that refuses a
//! second write on a parent.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use keylatch_config::rules::Attribute;
use keylatch_terraform::learn::{Facts, LearnedRule, Learner, Verdict};
use keylatch_terraform::schedule::{CallId, Keys, Schedule};
use serde_json::Value;

/// In ticks, how long a write takes, and how long a refusal takes.
pub const WRITE: u64 = 1000;
pub const REFUSAL: u64 = 10;
const SLOTS: usize = 10;

/// One change, with the parents that only the service knows.
#[derive(Clone)]
pub struct Change {
    pub type_name: &'static str,
    pub state: Attribute,
    pub parents: Vec<String>,
}

impl Change {
    pub fn new(type_name: &'static str, state: &Value, parents: &[&str]) -> Self {
        let parents = parents.iter().map(ToString::to_string).collect();
        Self {
            type_name,
            state: attribute(state),
            parents,
        }
    }

    pub fn facts(&self) -> Facts {
        Facts::new(self.type_name, &[&self.state], |path| path == "secret")
    }
}

fn attribute(value: &Value) -> Attribute {
    match value {
        Value::String(text) => Attribute::Text(text.clone()),
        Value::Array(list) => Attribute::List(list.iter().map(attribute).collect()),
        Value::Object(members) => {
            let members = members
                .iter()
                .map(|(name, each)| (name.clone(), attribute(each)));
            Attribute::Object(members.collect())
        }
        other => Attribute::Text(other.to_string()),
    }
}

enum Event {
    Arrives(Change),
    Succeeds(CallId),
    IsRefused(CallId),
    EndsPause(CallId),
    OutsiderLeaves(String),
}

pub struct Apply {
    pub learner: Learner,
    pub now: u64,
    pub conflicts: usize,
    applied_version: u64,
    schedule: Schedule,
    random: fastrand::Rng,
    events: BTreeMap<(u64, u64), Event>,
    changes: BTreeMap<CallId, Change>,
    pauses: HashMap<CallId, u64>,
    busy: BTreeSet<String>,
}

impl Apply {
    /// The changes arrive in a random order, within a tenth of a write.
    pub fn new(seed: u64, changes: &[Change]) -> Self {
        let mut apply = Self {
            learner: Learner::default(),
            now: 0,
            conflicts: 0,
            applied_version: 0,
            schedule: Schedule::new(SLOTS, 1),
            random: fastrand::Rng::with_seed(seed),
            events: BTreeMap::new(),
            changes: BTreeMap::new(),
            pauses: HashMap::new(),
            busy: BTreeSet::new(),
        };
        for change in changes {
            let delay = apply.random.u64(..WRITE / 10);
            apply.after(delay, Event::Arrives(change.clone()));
        }
        apply
    }

    /// Someone else works on a parent from the start.
    pub fn with_outsider(mut self, parent: &str, ticks: u64) -> Self {
        self.busy.insert(parent.into());
        self.after(ticks, Event::OutsiderLeaves(parent.into()));
        self
    }

    /// Runs until every change has succeeded.
    pub fn run(mut self) -> Self {
        while let Some(((time, _), event)) = self.events.pop_first() {
            self.now = time;
            self.handle(event);
            for id in self.schedule.admit() {
                self.send(id);
            }
            assert!(self.conflicts < 10_000, "it does not end");
        }
        assert!(self.changes.is_empty(), "a change waits for ever");
        self
    }

    pub fn descriptions(&self) -> BTreeSet<String> {
        self.learner
            .rules()
            .iter()
            .map(LearnedRule::describe)
            .collect()
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Arrives(change) => self.arrive(change),
            Event::Succeeds(id) => {
                for parent in self.changes.remove(&id).unwrap().parents {
                    self.busy.remove(&parent);
                }
                self.learner.leave(id);
                self.apply_rules();
                self.schedule.remove(id);
            }
            Event::IsRefused(id) => self.learn_from(id),
            Event::EndsPause(id) => self.schedule.ask_again(id),
            Event::OutsiderLeaves(parent) => {
                self.busy.remove(&parent);
            }
        }
    }

    fn arrive(&mut self, change: Change) {
        let facts = Arc::new(change.facts());
        let id = self
            .schedule
            .add(0, exclusive(self.learner.keys_for(&facts)));
        self.learner.arrive(id, facts);
        self.changes.insert(id, change);
        self.apply_rules();
        if self.schedule.is_admitted(id) {
            self.send(id);
        }
    }

    fn send(&mut self, id: CallId) {
        self.learner.send(id);
        let parents = self.changes[&id].parents.clone();
        if parents.iter().any(|parent| self.busy.contains(parent)) {
            self.conflicts += 1;
            self.after(REFUSAL, Event::IsRefused(id));
        } else {
            self.busy.extend(parents);
            self.after(WRITE, Event::Succeeds(id));
        }
    }

    fn learn_from(&mut self, id: CallId) {
        let verdict = self
            .learner
            .conflict(id, "another operation is in progress");
        self.apply_rules();
        self.schedule.withdraw(id);
        if verdict == Verdict::InTurn {
            self.schedule.ask_again(id);
            return;
        }
        let longest = self.pauses.entry(id).or_insert(WRITE / 10);
        *longest *= 2;
        let pause = self.random.u64(*longest / 2..*longest);
        self.after(pause, Event::EndsPause(id));
    }

    fn apply_rules(&mut self) {
        if self.applied_version == self.learner.version() {
            return;
        }
        self.applied_version = self.learner.version();
        for id in self.changes.keys() {
            let keys = exclusive(self.learner.keys_of(*id));
            if self.learner.is_in_flight(*id) {
                self.schedule.set_keys_in_flight(*id, keys);
            } else {
                self.schedule.set_keys(*id, keys);
            }
        }
    }

    fn after(&mut self, ticks: u64, event: Event) {
        let tie_breaker = self.random.u64(..);
        self.events.insert((self.now + ticks, tie_breaker), event);
    }
}

fn exclusive(keys: BTreeSet<String>) -> Keys {
    keys.into_iter().map(|key| (key, 1)).collect()
}
