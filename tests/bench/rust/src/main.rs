//! Prints one line of JSON for each row. `../main.py` says what the fields mean.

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

/// Key n is drawn about as often as 1/n.
fn skewed(count: usize) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..count).map(|_| key(1000f64.powf(rng.f64()) as usize)).collect()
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
        json!({ "where": "Rust", "workload": workload, "unit": unit, "samples": samples, "targets": targets })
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
        on_threads(threads, keys, passes, |key| drop(black_box(locks.lock(key))))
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
        on_threads(threads, keys, passes, |key| drop(black_box(pool.blocking_lock(key.clone()))))
    };
    let key_mutex = || {
        let locks = key_mutex::std::KeyMutex::<String, ()>::new();
        on_threads(threads, keys, passes, |key| drop(black_box(locks.lock(key.clone()))))
    };
    row(
        workload,
        "ns",
        targets,
        &[
            ("keylatch", &ours),
            (NEVER_FREES, &map),
            ("lockable", &lockable),
            ("key-mutex", &key_mutex),
        ],
    );
}

/// 1,000 tasks on two threads, each yielding once while it holds.
macro_rules! on_tasks {
    ($keys:expr, $new:expr, |$locks:ident, $key:ident| $lock:expr) => {
        &|| {
            let runtime =
                tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
            let (locks, shares) = (
                Arc::new($new),
                Vec::from_iter($keys.chunks($keys.len() / 1000).map(<[_]>::to_vec)),
            );
            let start = Instant::now();
            let tasks = Vec::from_iter(shares.into_iter().map(|share| {
                let $locks = locks.clone();
                runtime.spawn(async move {
                    for $key in &share {
                        let _guard = $lock.await;
                        tokio::task::yield_now().await;
                    }
                })
            }));
            tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
            start.elapsed().as_nanos() as f64 / $keys.len() as f64
        }
    };
}

fn tasks(workload: &str, keys: &[String]) {
    let ours = on_tasks!(keys, Locks::new(), |locks, key| locks.lock_async(key));
    let lockable =
        on_tasks!(keys, lockable::LockPool::new(), |locks, key| locks.async_lock(key.clone()));
    let key_mutex =
        on_tasks!(keys, key_mutex::tokio::KeyMutex::<String, ()>::new(), |locks, key| {
            locks.lock(key.clone())
        });
    let mut contestants: Vec<Contestant> =
        vec![("keylatch", ours), ("lockable", lockable), ("key-mutex", key_mutex)];
    // What the runtime and a fair queue cost with no key to look up.
    let bare = on_tasks!(keys, tokio::sync::Mutex::new(()), |mutex, _key| mutex.lock());
    if keys.iter().all(|key| *key == keys[0]) {
        contestants.push(("one tokio mutex", bare));
    }
    row(workload, "ns", json!({ "lockable": 1.5, "key-mutex": 1.5 }), &contestants);
}

fn three_keys(keys: &[String]) {
    let each = |lock: &dyn Fn(&[String])| {
        let start = Instant::now();
        (0..100).for_each(|_| keys.chunks_exact(3).for_each(lock));
        start.elapsed().as_nanos() as f64 / (keys.len() / 3 * 100) as f64
    };
    let (locks, pool) = (Locks::new(), lockable::LockPool::new());
    let in_order = |keys: &[String]| {
        let mut sorted = [&keys[0], &keys[1], &keys[2]];
        sorted.sort();
        drop(black_box(sorted.map(|key| pool.blocking_lock(key.clone()))));
    };
    row(
        "three keys a request",
        "ns",
        json!({}),
        &[
            ("keylatch", &|| each(&|keys| drop(black_box(locks.request(keys).lock())))),
            ("lockable", &|| each(&in_order)),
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
    cancelled.into_iter().for_each(|index| waiters[index] = None);
    drop(holder);
    waiters
        .iter_mut()
        .flatten()
        .for_each(|waiter| assert!(Pin::new(waiter).poll(&mut context).is_ready()));
    start.elapsed().as_secs_f64()
}

fn main() {
    let keys = Vec::from_iter((0..200_000).map(key));
    let uncontended = json!({ "lockable": 2.5, "key-mutex": 2.5, NEVER_FREES: 0.8 });
    blocking("uncontended, 1,000 keys", 1, &keys[..1000], 500, uncontended);
    blocking("a new key each time", 1, &keys, 1, json!({}));
    three_keys(&keys[..999]);
    tasks("one hot key, 1,000 tasks", &vec![key(0); 100_000]);
    tasks("skewed keys, 1,000 tasks", &skewed(100_000));
    blocking("skewed keys, 4 threads, empty body", 4, &skewed(200_000), 1, json!({}));
    blocking("one hot key, 4 threads, empty body", 4, &vec![key(0); 40_000], 1, json!({}));
    row(
        "100,000 waiters against 10,000",
        "times",
        json!({ "at most": 15 }),
        &[("keylatch", &|| queue(100_000) / queue(10_000))],
    );
    let create = || on_threads(1, &keys[..1000], 20, |_| drop(black_box(Locks::new())));
    row("creating a table", "ns", json!({}), &[("keylatch", &create)]);
}
