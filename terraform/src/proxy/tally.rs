//! The report while the command runs, and the messages that are given only once.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use keylatch::raw::lock;

use super::words;
use crate::decide::Notice;
use crate::report::Report;
use crate::say::note;

/// What the proxy itself has seen. The machine adds its own part at the end.
#[derive(Clone)]
pub struct Tally {
    report: Arc<Mutex<Report>>,
    said: Arc<Mutex<HashSet<String>>>,
}

impl Tally {
    pub fn new(report: Report) -> Self {
        Self {
            report: Arc::new(Mutex::new(report)),
            said: Arc::default(),
        }
    }

    pub fn record<T>(&self, change: impl FnOnce(&mut Report) -> T) -> T {
        change(&mut lock(&self.report))
    }

    /// A type can be in the state alone, and its rule is then no mistake.
    pub fn saw_type(&self, type_name: &str) {
        let unmatched = &mut lock(&self.report).unmatched_rules;
        unmatched.retain(|rule| !type_name.starts_with(rule.trim_end_matches('*')));
    }

    pub fn say_once(&self, message: String) {
        if lock(&self.said).insert(message.clone()) {
            note(message);
        }
    }

    pub fn give_notice(&self, notice: &Notice) {
        let (subject, detail) = words::of_notice(notice);
        if lock(&self.said).insert(subject.clone()) {
            note(format_args!("{subject}{detail}"));
        }
    }
}
