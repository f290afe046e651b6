//! Counting what happens, for the report.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use keylatch::raw::lock;
use keylatch_config::Rules;

use crate::report::Report;
use crate::say::note;

/// The report, while the command runs.
#[derive(Clone)]
pub struct Tally(Arc<Mutex<Counts>>);

/// What has happened in this apply so far.
struct Counts {
    report: Report,
    /// The resource types that Terraform has asked a provider about.
    types_seen: BTreeSet<String>,
    said: HashSet<String>,
    /// How many changes wait for keys, and since when there has been one.
    waiting: usize,
    waiting_since: Instant,
}

/// Counts as one waiting change until it is dropped.
pub struct Waiting(Tally);

impl Tally {
    pub fn new(report: Report) -> Self {
        Self(Arc::new(Mutex::new(Counts {
            report,
            types_seen: BTreeSet::new(),
            said: HashSet::new(),
            waiting: 0,
            waiting_since: Instant::now(),
        })))
    }

    pub fn record<T>(&self, change: impl FnOnce(&mut Report) -> T) -> T {
        change(&mut lock(&self.0).report)
    }

    pub fn saw_type(&self, type_name: &str) {
        lock(&self.0).types_seen.insert(type_name.into());
    }

    pub fn say_once(&self, message: String) {
        if lock(&self.0).said.insert(message.clone()) {
            note(message);
        }
    }

    /// Says `subject` once, with the detail that it first comes with.
    pub fn say_once_about(&self, subject: &str, detail: String) {
        if lock(&self.0).said.insert(subject.into()) {
            note(format_args!("{subject}: {detail}"));
        }
    }

    pub fn start_waiting(&self) -> Waiting {
        let mut counts = lock(&self.0);
        if counts.waiting == 0 {
            counts.waiting_since = Instant::now();
        }
        counts.waiting += 1;
        Waiting(self.clone())
    }

    pub fn finish(&self, rules: &Rules) -> Report {
        let counts = lock(&self.0);
        let types = counts.types_seen.iter().map(String::as_str).collect();
        let unmatched_rules = rules
            .unmatched(&types)
            .into_iter()
            .map(String::from)
            .collect();
        Report {
            unmatched_rules,
            ..counts.report.clone()
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let mut counts = lock(&self.0.0);
        counts.waiting -= 1;
        if counts.waiting == 0 {
            counts.report.seconds_waited += counts.waiting_since.elapsed().as_secs_f64();
        }
    }
}
