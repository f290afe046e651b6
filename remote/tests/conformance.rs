//! What every backend must do. It runs against a lock directory or, with `KEYLATCH_CONFORMANCE=1`,
//! against `$KEYLATCH_URL`. Each client stands for a process.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use keylatch::backend::{Backend, BackendClaim, BackendEvent, BackendRequest, ClaimRecord, Limit};
use keylatch::{ClaimInfo, Key, KeyInfo};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(60);
const TRY: Option<Duration> = Some(Duration::ZERO);

/// The tests share a store, so each has keys of its own.
struct Place {
    url: String,
    prefix: String,
    _directory: tempfile::TempDir,
}

struct Claim {
    claim: Box<dyn BackendClaim>,
    events: Receiver<BackendEvent>,
    first: BackendEvent,
    client: Arc<dyn Backend>,
}

impl Place {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let local = url::Url::from_file_path(directory.path())
            .unwrap()
            .to_string();
        let is_from_tests = std::env::var_os("KEYLATCH_CONFORMANCE").is_some();
        let url = if is_from_tests {
            std::env::var("KEYLATCH_URL").unwrap()
        } else {
            local
        };
        Self {
            url,
            prefix: format!("{:x}/", fastrand::u64(..)),
            _directory: directory,
        }
    }

    fn client(&self) -> Arc<dyn Backend> {
        keylatch_remote::backend(&self.url, keylatch_remote::DEFAULT_TTL).unwrap()
    }

    fn key(&self, name: &str) -> Key {
        Key::new(format!("{}{name}", self.prefix).as_bytes())
    }

    /// From a new client. It returns once the claim has had its first answer.
    fn claim(&self, label: &str, keys: &[&str], limit: Limit, timeout: Option<Duration>) -> Claim {
        let mut record = ClaimRecord::new(keys.iter().map(|name| self.key(name)).collect(), limit);
        record.label = Some(label.as_bytes().into());
        let (client, (sender, events)) = (self.client(), channel());
        let claim = client.submit(
            BackendRequest::new(record, timeout),
            Arc::new(move |event| drop(sender.send(event))),
        );
        Claim {
            claim: claim.unwrap(),
            first: events.recv_timeout(PATIENCE).unwrap(),
            events,
            client,
        }
    }

    fn lock(&self, label: &str, keys: &[&str]) -> Claim {
        self.claim(label, keys, Limit::EXCLUSIVE, None)
    }

    /// `"holders | waiters"` for each key.
    fn table(&self) -> BTreeMap<String, String> {
        let labels = |claims: &[ClaimInfo]| {
            Vec::from_iter(claims.iter().map(|claim| claim.label().unwrap().to_owned()))
        };
        let row = |entry: KeyInfo| {
            let name = entry.key.to_string().strip_prefix(&self.prefix)?.to_owned();
            Some((
                name,
                [
                    labels(&entry.holders),
                    vec!["|".into()],
                    labels(&entry.waiters),
                ]
                .concat()
                .join(" "),
            ))
        };
        query(&*self.client()).into_iter().filter_map(row).collect()
    }
}

/// In a store, readers that are let in together get their grants in any order.
fn with_sorted_holders(mut table: BTreeMap<String, String>) -> BTreeMap<String, String> {
    for row in table.values_mut() {
        let (holders, waiters) = row.split_once('|').unwrap();
        let mut holders = Vec::from_iter(holders.split_whitespace());
        holders.sort_unstable();
        *row = format!("{} |{waiters}", holders.join(" "));
    }
    table
}

fn query(client: &dyn Backend) -> Vec<KeyInfo> {
    let (sender, reply) = channel();
    client.query(Box::new(move |keys| sender.send(keys).unwrap()));
    reply.recv_timeout(PATIENCE).unwrap().unwrap()
}

impl Claim {
    /// Waits for the grant, and returns its fence.
    fn granted(&mut self) -> Option<u64> {
        loop {
            match &self.first {
                BackendEvent::Granted { fence } => return *fence,
                BackendEvent::Busy(_) => self.first = self.events.recv_timeout(PATIENCE).unwrap(),
                other => panic!("{other:?}"),
            }
        }
    }

    fn is_waiting(&self) -> bool {
        [self.first.clone()]
            .into_iter()
            .chain(self.events.try_iter())
            .all(|event| matches!(event, BackendEvent::Busy(_)))
    }

    /// A query sees all earlier calls of its client.
    fn release(self) {
        drop(self.claim);
        query(&*self.client);
    }
}

/// Without the steps that a table decides by itself, and never passes on to its backend.
#[test]
fn the_shared_scenarios_hold_between_clients() {
    let scenarios: Vec<Value> =
        serde_json::from_str(include_str!("../../tests/scenarios/scenarios.json")).unwrap();
    for scenario in scenarios
        .iter()
        .filter(|scenario| scenario.get("maxWaiters").is_none())
    {
        let place = Place::new();
        let mut claims = HashMap::<&str, Claim>::new();
        for step in scenario["steps"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|step| step["fails"] != "invalid" && step["keys"] != Value::Array(vec![]))
        {
            if let Some(name) = step["request"].as_str().or(step["try"].as_str()) {
                let mut keys = Vec::from_iter(
                    step["keys"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .map(|key| key.as_str().unwrap()),
                );
                keys.dedup();
                let limit = if step["shared"] == true {
                    Limit::SHARED
                } else {
                    Limit::new(step["limit"].as_u64().unwrap_or(1)).unwrap()
                };
                let is_try = step.get("try").is_some() || step["timeoutMs"] == 0;
                let claim = place.claim(name, &keys, limit, TRY.filter(|_| is_try));
                if is_try {
                    assert_eq!(claim.is_waiting(), step.get("fails").is_some(), "{step}");
                    query(&*claim.client);
                }
                claims.insert(name, claim);
            }
            let leaving = ["release", "cancel", "timesOut"]
                .into_iter()
                .filter_map(|verb| claims.remove(step[verb].as_str()?));
            leaving.for_each(Claim::release);
            let Some(expected) = step.get("expect") else {
                continue;
            };
            assert_eq!(
                with_sorted_holders(place.table()),
                with_sorted_holders(serde_json::from_value(expected.clone()).unwrap()),
                "{}",
                scenario["name"]
            );
            for (holders, waiters) in expected
                .as_object()
                .unwrap()
                .values()
                .map(|row| row.as_str().unwrap().split_once('|').unwrap())
            {
                for name in holders.split_whitespace() {
                    _ = claims.get_mut(name).unwrap().granted();
                }
                assert!(
                    waiters
                        .split_whitespace()
                        .all(|name| claims[name].is_waiting()),
                    "{}",
                    scenario["name"]
                );
            }
        }
    }
}

#[test]
fn a_waiter_hears_who_is_in_its_way() {
    let place = Place::new();
    let _holder = place.lock("first", &["k"]);
    let BackendEvent::Busy(ahead) = &place.lock("second", &["k"]).first else {
        panic!("it was not busy")
    };
    let holder = &ahead[0].holders[0];
    assert_eq!(
        (holder.label(), holder.pid),
        (Some("first"), Some(std::process::id()))
    );
    assert_eq!(holder.host().is_some(), !place.url.starts_with("file:"));
}

#[test]
fn a_claim_can_keep_some_of_its_keys() {
    let place = Place::new();
    let mut both = place.lock("both", &["a", "b"]);
    both.granted();
    let on_a = place.lock("A", &["a"]);
    let mut on_b = place.lock("B", &["b"]);
    both.claim.keep_only(&[place.key("a")]);
    on_b.granted();
    assert_eq!(
        Vec::from_iter(place.table().into_values()),
        ["both | A", "B |"]
    );
    assert!(on_a.is_waiting());
}

#[test]
fn fences_rise_and_fit_in_a_double() {
    let place = Place::new();
    let fences = Vec::from_iter((0..5).map(|_| place.lock("", &["k"]).granted()));
    if place.url.starts_with("file:") {
        assert_eq!(fences, [None; 5])
    } else {
        assert!(
            fences[0].is_some() && fences.is_sorted_by(|a, b| a < b) && fences[4] < Some(1 << 53),
            "{fences:?}"
        )
    }
}

#[test]
fn any_text_is_a_key_and_a_label() {
    let place = Place::new();
    let long = "x".repeat(keylatch::MAX_KEY_BYTES - 20);
    let texts = [
        "'; DROP SCHEMA keylatch CASCADE; --",
        "a\0b",
        "\\u0000\"",
        "a\nend\n",
        "../é",
        &long,
    ];
    let _claims =
        texts.map(|text| place.claim(&text[..text.len().min(99)], &[text], Limit::EXCLUSIVE, TRY));
    let expected = texts.map(|text| {
        (
            text.to_owned(),
            format!("{} |", &text[..text.len().min(99)]),
        )
    });
    assert_eq!(place.table(), BTreeMap::from(expected));
}
