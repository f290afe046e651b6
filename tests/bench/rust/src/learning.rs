//! The processor time that learning takes.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use keylatch_config::rules::Attribute;
use keylatch_terraform::learn::{Facts, Learner, Recogniser};

const ERROR: &str = "unexpected response code '409': another operation is in progress";

/// A resource of 30 attributes, on one of four parents.
fn state(number: u64) -> Attribute {
    let setting = |index: u64| {
        (
            format!("setting{index}"),
            format!("value{}", number % index),
        )
    };
    let mut members = Vec::from_iter((5..33).map(setting));
    members.push(("name".into(), format!("child{number}")));
    members.push((
        "network_id".into(),
        format!("/groups/g/networks/n{}", number % 4),
    ));
    let members = members
        .into_iter()
        .map(|(name, text)| (name, Attribute::Text(text)));
    Attribute::Object(members.collect())
}

/// All changes arrive, and go out ten at a time. One in ten comes back as a conflict.
pub fn microseconds_per_change(changes: u64) -> f64 {
    let states = Vec::from_iter((0..changes).map(state));
    let mut learner = Learner::default();
    let recogniser = Recogniser::default();
    let start = Instant::now();
    let mut all_facts = Vec::new();
    for (id, state) in (0..).zip(&states) {
        let facts = Arc::new(Facts::new("x_subnet", &[state], |_| false));
        black_box(learner.keys_for(&facts));
        learner.arrive(id, facts.clone());
        all_facts.push(facts);
    }
    for (first, facts) in (0..).zip(&all_facts).step_by(10) {
        for id in first..first + 10 {
            learner.send(id);
        }
        black_box(recogniser.meaning(ERROR, facts));
        let version = learner.version();
        learner.conflict(first, ERROR);
        if learner.version() != version {
            for id in first..changes {
                black_box(learner.keys_of(id));
            }
        }
        for id in first..first + 10 {
            learner.leave(id);
        }
    }
    start.elapsed().as_secs_f64() * 1e6 / changes as f64
}
