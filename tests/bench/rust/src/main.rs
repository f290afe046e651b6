//! Prints one line of JSON for each row. `../main.py` says what the fields mean.

mod learning;

use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::time::Instant;

use keylatch::Locks;
use serde_json::json;

const ROUNDS: usize = 15;
const NEVER_FREES: &str = "map of mutexes";

/// Half of the keys are resource IDs of 20 characters, and half are ARNs of 70.
fn key(n: usize) -> String {
    let id = format!("sg-{:017x}", n.wrapping_mul(0x9e37_79b9));
    if n.is_multiple_of(2) {
        id
    } else {
        format!("arn:aws:ec2:us-east-1:123456789012:security-group/{id}")
    }
}

type Contestant<'a> = (&'a str, &'a dyn Fn() -> f64);

fn row(workload: &str, unit: &str, targets: serde_json::Value, contestants: &[Contestant]) {
    if !workload.contains(&std::env::var("ONLY").unwrap_or_default()) {
        return;
    }
    let who = std::env::var("WHO").unwrap_or_default();
    let mut samples = BTreeMap::<_, Vec<_>>::new();
    let mut contestants = contestants.to_vec();
    for _ in 0..ROUNDS {
        contestants.reverse();
        for (name, run) in contestants.iter().filter(|(name, _)| name.contains(&who)) {
            samples.entry(*name).or_default().push(run());
        }
    }
    println!(
        "{}",
        json!({ "where": "Rust", "workload": workload, "unit": unit, "samples": samples, "targets": targets, "on_page": unit != "times" })
    );
}

/// Nanoseconds for each key, with the keys dealt out to threads.
fn on_threads(
    threads: usize,
    keys: &[String],
    passes: usize,
    each: impl Fn(&String) + Sync,
) -> f64 {
    let start = Instant::now();
    std::thread::scope(|scope| {
        for share in keys.chunks(keys.len() / threads) {
            scope.spawn(|| (0..passes).for_each(|_| share.iter().for_each(&each)));
        }
    });
    start.elapsed().as_nanos() as f64 / (keys.len() * passes) as f64
}

fn blocking(
    workload: &str,
    threads: usize,
    keys: &[String],
    passes: usize,
    targets: serde_json::Value,
) {
    let ours = || {
        let locks = Locks::new();
        on_threads(threads, keys, passes, |key| {
            drop(black_box(locks.lock(key)))
        })
    };
    let map = || {
        let map = Mutex::new(HashMap::<String, Arc<Mutex<()>>>::new());
        on_threads(threads, keys, passes, |key| {
            let mut all = map.lock().unwrap();
            let mutex = all
                .get(key)
                .cloned()
                .unwrap_or_else(|| all.entry(key.clone()).or_default().clone());
            drop(all);
            drop(black_box(mutex.lock()));
        })
    };
    let lockable = || {
        let pool = lockable::LockPool::new();
        on_threads(threads, keys, passes, |key| {
            drop(black_box(pool.blocking_lock(key.clone())))
        })
    };
    row(
        workload,
        "ns",
        targets,
        &[
            ("keylatch", &ours),
            (NEVER_FREES, &map),
            ("lockable", &lockable),
        ],
    );
}

/// Queues waiters on one key, cancels half in random order, and drains the rest.
fn queue(count: usize) -> f64 {
    let (locks, mut context) = (Locks::new(), Context::from_waker(Waker::noop()));
    let mut cancelled = Vec::from_iter((0..count).step_by(2));
    fastrand::Rng::with_seed(1).shuffle(&mut cancelled);
    let start = Instant::now();
    let holder = locks.lock("k");
    let mut waiters = Vec::from_iter((0..count).map(|_| Some(locks.lock_async("k"))));
    waiters
        .iter_mut()
        .flatten()
        .for_each(|waiter| assert!(Pin::new(waiter).poll(&mut context).is_pending()));
    for index in cancelled {
        waiters[index] = None;
    }
    drop(holder);
    waiters
        .iter_mut()
        .flatten()
        .for_each(|waiter| assert!(Pin::new(waiter).poll(&mut context).is_ready()));
    start.elapsed().as_secs_f64()
}

fn main() {
    blocking(
        "uncontended `lock`",
        1,
        &Vec::from_iter((0..1000).map(key)),
        500,
        json!({ "lockable": 3 }),
    );
    blocking(
        "one hot key, 4 threads, empty body",
        4,
        &vec![key(0); 40_000],
        1,
        json!({}),
    );
    for changes in [200, 2000] {
        let workload = format!("learning, for each of {changes} changes");
        let run = || learning::microseconds_per_change(changes);
        row(
            &workload,
            "µs",
            json!({ "at most": 1000 }),
            &[("keylatch", &run)],
        );
    }
    row(
        "growth: 100,000 waiters against 10,000",
        "times",
        json!({ "at most": 20 }),
        &[("keylatch", &|| queue(100_000) / queue(10_000))],
    );
}
