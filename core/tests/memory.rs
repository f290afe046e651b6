//! Rule 7, measured at the allocator. One test, so that nothing else allocates meanwhile.
#![cfg(not(loom))]

use std::alloc::System;
use std::pin::Pin;
use std::task::{Context, Waker};

use keylatch::Locks;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn live_bytes() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}

#[test]
fn memory_follows_the_live_keys() {
    const KEYS: usize = 1_000_000;
    const SLACK: usize = 64 * 1024;
    let locks = Locks::new();
    let key = |n: usize| format!("sg-{n:017}");
    let mut guards = Vec::with_capacity(KEYS);
    let start = live_bytes();

    for n in 0..KEYS {
        let key = key(n);
        let _guard = locks.lock(&key).unwrap();
        if n % 10 == 0 {
            let mut cancelled = locks.lock_async(&key);
            let polled = Pin::new(&mut cancelled).poll(&mut Context::from_waker(Waker::noop()));
            assert!(polled.is_pending());
        }
    }
    assert!(locks.snapshot().is_empty());
    assert!(live_bytes() < start + SLACK);

    guards.extend((0..KEYS).map(|n| locks.lock(&key(n)).unwrap()));
    let per_key = (live_bytes() - start) / KEYS;
    println!("{per_key} bytes for each held key");
    assert!(per_key <= 160, "{per_key} bytes for each held key");

    // One straggler must not pin the burst.
    guards.drain(..KEYS - 1);
    assert!(live_bytes() < start + SLACK);
}
