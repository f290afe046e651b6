//! The rows that count bytes. They have a program of their own, since counting slows the allocator.

use std::alloc::System;
use std::task::{Context, Waker};

use keylatch::Locks;
use pollster::block_on;
use serde_json::json;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const COUNT: usize = 200_000;

/// The bytes that each value keeps allocated, besides its own.
fn each<T>(make: impl FnMut(usize) -> T) -> [usize; 1] {
    let live = || ALLOCATOR.stats().bytes_allocated - ALLOCATOR.stats().bytes_deallocated;
    let mut kept = Vec::with_capacity(COUNT);
    let before = live();
    kept.extend((0..COUNT).map(make));
    [(live() - before) / COUNT]
}

/// Boxed, so that what a future keeps inside itself counts too.
fn waiting(request: impl Future) -> impl Sized {
    let mut request = Box::pin(request);
    assert!(request.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    request
}

fn row(workload: &str, samples: serde_json::Value, targets: serde_json::Value) {
    if workload.contains(&std::env::var("ONLY").unwrap_or_default()) {
        let row = json!({ "where": "Rust", "workload": workload, "unit": "bytes", "samples": samples, "targets": targets });
        println!("{row}");
    }
}

fn main() {
    let key = |n: usize| format!("sg-{n:017}").as_str().to_owned();
    let (locks, pool) = (Locks::new(), lockable::LockPool::new());
    let mutexes = key_mutex::tokio::KeyMutex::<String, ()>::new();
    let samples = json!({
        "keylatch": each(|n| locks.lock(&key(n))),
        "lockable": each(|n| pool.blocking_lock(key(n))),
        "key-mutex": each(|n| block_on(mutexes.lock(key(n)))),
    });
    row("memory for a held key", samples, json!({ "at most": 160 }));

    let hot = key(0);
    let _held = (locks.lock(&hot), pool.blocking_lock(key(0)), block_on(mutexes.lock(key(0))));
    let samples = json!({
        "keylatch": each(|_| waiting(locks.lock_async(&hot))),
        "lockable": each(|_| waiting(pool.async_lock(key(0)))),
        "key-mutex": each(|_| waiting(mutexes.lock(key(0)))),
    });
    row("memory for a waiter and its future", samples, json!({}));
}
