//! The scenarios that every language runs.
#![cfg(not(loom))]

use std::collections::{BTreeMap, HashMap};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use keylatch::{ClaimInfo, Error, Guard, LockFuture, Locks, Request};
use serde_json::Value;

#[test]
fn shared_scenarios() {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tests/scenarios/scenarios.json"
    );
    let scenarios: Vec<Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert!(!scenarios.is_empty());
    for scenario in &scenarios {
        println!("{}", scenario["name"]);
        let most = scenario["maxWaiters"]
            .as_u64()
            .map_or(usize::MAX, |most| most as usize);
        let locks = Locks::builder().max_waiters(most).build();
        let mut run = Run {
            locks: &locks,
            waiting: HashMap::new(),
            held: HashMap::new(),
        };
        for step in scenario["steps"].as_array().unwrap() {
            run.step(step);
        }
        assert!(locks.snapshot().is_empty());
    }
}

struct Run<'a> {
    locks: &'a Locks,
    waiting: HashMap<&'a str, LockFuture<'a, 'a>>,
    held: HashMap<&'a str, Guard<'a>>,
}

fn poll<'a>(future: &mut LockFuture<'a, 'a>) -> Poll<Result<Guard<'a>, Error>> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

fn kind(error: Error) -> &'static str {
    match error {
        Error::Timeout { .. } => "timeout",
        Error::QueueFull { .. } => "queueFull",
        Error::InvalidOption(_) => "invalid",
        other => panic!("{other}"),
    }
}

impl<'a> Run<'a> {
    fn step(&mut self, step: &'a Value) {
        let mut outcome = None;
        if let Some(name) = step["request"].as_str() {
            let mut future = self.request(name, step).lock_async();
            match poll(&mut future) {
                Poll::Ready(result) => outcome = Some((name, result.map_err(kind))),
                Poll::Pending => drop(self.waiting.insert(name, future)),
            }
        }
        if let Some(name) = step["try"].as_str() {
            let result = self.request(name, step).try_lock().map_err(kind);
            outcome = Some((name, result.and_then(|guard| guard.ok_or("busy"))));
        }
        let failure = outcome.and_then(|(name, got)| got.map(|g| self.held.insert(name, g)).err());
        assert_eq!(failure, step["fails"].as_str(), "{step}");

        if let Some(name) = step["release"].as_str() {
            self.collect(name);
            self.held.remove(name);
        }
        if let Some(name) = step["cancel"].as_str() {
            drop(self.waiting.remove(name).unwrap());
        }
        if let Some(name) = step["timesOut"].as_str() {
            let result = pollster::block_on(self.waiting.remove(name).unwrap());
            assert_eq!(kind(result.unwrap_err()), "timeout");
        }
        if let Some(expected) = step["expect"].as_object() {
            let expected = expected
                .iter()
                .map(|(k, v)| (k.clone(), v.as_str().unwrap().into()));
            assert_eq!(self.table(), expected.collect());
        }
    }

    fn request(&self, name: &'a str, step: &'a Value) -> Request<'a, 'a> {
        let keys = step["keys"]
            .as_array()
            .unwrap()
            .iter()
            .map(|key| key.as_str().unwrap());
        let mut request = self.locks.request(keys).label(name);
        if step["shared"] == true {
            request = request.shared();
        }
        if let Some(limit) = step["limit"].as_u64() {
            request = request.limit(limit as usize);
        }
        if let Some(ms) = step["timeoutMs"].as_f64() {
            request =
                request.timeout(Duration::try_from_secs_f64(ms / 1e3).unwrap_or(Duration::MAX));
        }
        request
    }

    /// Whether the request has its guard by now.
    fn collect(&mut self, name: &str) -> bool {
        if let Some(Poll::Ready(guard)) = self.waiting.get_mut(name).map(poll) {
            let (name, _) = self.waiting.remove_entry(name).unwrap();
            self.held.insert(name, guard.unwrap());
        }
        self.held.contains_key(name)
    }

    fn table(&mut self) -> BTreeMap<String, String> {
        let mut table = BTreeMap::new();
        for entry in self.locks.snapshot() {
            let names = |claims: &[ClaimInfo]| -> Vec<String> {
                claims
                    .iter()
                    .map(|claim| claim.label().unwrap().into())
                    .collect()
            };
            let holders = names(&entry.holders);
            let waiters = names(&entry.waiters);
            assert!(holders.iter().all(|name| self.collect(name)));
            assert!(!waiters.iter().any(|name| self.collect(name)));
            assert_eq!(
                self.locks.locked(&entry.key.to_string()),
                !holders.is_empty()
            );
            table.insert(
                entry.key.to_string(),
                [holders, vec!["|".into()], waiters].concat().join(" "),
            );
        }
        table
    }
}
