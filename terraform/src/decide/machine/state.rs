//! All that the machine knows.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use crate::decide::budget::Budget;
use crate::decide::call::{Call, Ending};
use crate::decide::events::{Change, Order};
use crate::decide::history::{History, SendingId};
use crate::decide::learner::Learner;
use crate::decide::memory::Memory;
use crate::decide::parent::WrittenRule;
use crate::decide::record::Record;
use crate::decide::schedule::{CallId, Schedule};
use crate::decide::throttle::Throttle;

/// How one Terraform process is run.
#[derive(Debug, Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Settings {
    /// The parallelism that Terraform has.
    pub terraform_slots: usize,
    /// The user's parallelism. The machine enforces it if Terraform has more.
    pub users_slots: usize,
    /// Without it, only the written rules count, and nothing is sent again.
    pub learns: bool,
    pub resend_for: Duration,
}

/// The decisions for one Terraform process.
pub struct Machine {
    pub(super) settings: Settings,
    /// The time since the command began.
    pub(super) now: Duration,
    pub(super) calls: BTreeMap<CallId, Call>,
    pub(super) orders: Vec<Order>,
    pub(super) course: Course,

    pub(super) schedule: Schedule,
    /// By the providers' numbers.
    pub(super) throttles: Vec<Throttle>,
    pub(super) budget: Budget,
    pub(super) history: History,
    pub(super) learner: Learner,
    pub(super) memory: Memory,
    pub(super) written: Written,

    /// Since when every one of Terraform's slots has had a call that is not answered.
    pub(super) full_since: Option<Duration>,
    /// The longest time that a change has taken to work.
    pub(super) longest_change: Duration,
    pub(super) waited_for_keys: Duration,
    /// The learned rules, each with the sendings that it has covered.
    pub(super) trials: Vec<(WrittenRule, Vec<SendingId>)>,
    pub(super) endings: Vec<Ending>,
    pub(super) jitter: fastrand::Rng,
}

/// Whether the command goes on as usual.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Course {
    Usual,
    /// Keys can no longer be held against other processes.
    Refused,
    Interrupted,
}

/// What this command has changed, or is about to.
#[derive(Default)]
pub(super) struct Written {
    /// The IDs and names of the objects that it creates or updates.
    names: HashSet<String>,
    /// Their identifiers by type. One of those may become the ID of an object that has none yet.
    identifiers: HashMap<String, HashSet<String>>,
    /// The types of which a delete has been sent. A create may be the second half of a replacement.
    pub deleted_types: HashSet<String>,
}

impl Settings {
    /// Terraform's parallelism, unless the user gives another.
    pub const DEFAULT_SLOTS: usize = 10;

    pub fn is_raised(&self) -> bool {
        self.terraform_slots > self.users_slots
    }
}

impl Machine {
    /// Providers are numbered from zero. `seed` is for the lengths of pauses.
    pub fn new(settings: Settings, providers: usize, record: Record, seed: u64) -> Self {
        let slots = if settings.is_raised() {
            settings.users_slots
        } else {
            usize::MAX
        };
        Self {
            settings,
            now: Duration::ZERO,
            calls: BTreeMap::new(),
            orders: Vec::new(),
            course: Course::Usual,
            schedule: Schedule::new(slots, providers),
            throttles: vec![Throttle::default(); providers],
            budget: Budget::new(settings.resend_for),
            history: History::default(),
            learner: Learner::default(),
            memory: Memory::new(record),
            written: Written::default(),
            full_since: None,
            longest_change: Duration::ZERO,
            waited_for_keys: Duration::ZERO,
            trials: Vec::new(),
            endings: Vec::new(),
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    /// The calls that pass a test, the earliest first.
    pub(super) fn calls_where(&self, test: impl Fn(&Call) -> bool) -> Vec<CallId> {
        let found = self.calls.iter().filter(|(_, call)| test(call));
        found.map(|(id, _)| *id).collect()
    }

    pub(super) fn call_mut(&mut self, id: CallId) -> &mut Call {
        self.calls
            .get_mut(&id)
            .expect("each event's call is checked")
    }
}

impl Written {
    pub fn add_change(&mut self, change: &Change) {
        self.add_names(&change.names);
        let of_type = self.identifiers.entry(change.facts.type_name.clone());
        let identifiers = change.facts.identifiers.iter();
        of_type
            .or_default()
            .extend(identifiers.map(|each| each.text.to_lowercase()));
    }

    pub fn add_names(&mut self, names: &[String]) {
        self.names.extend(names.iter().cloned());
    }

    /// Whether a delete could hit one of those objects, as it would after a rename.
    pub fn has_object_of(&self, delete: &Change) -> bool {
        let of_type = self.identifiers.get(&delete.facts.type_name);
        let is_in_use = |name: &String| {
            self.names.contains(name) || of_type.is_some_and(|all| all.contains(name))
        };
        delete.names.iter().any(is_in_use)
    }
}
