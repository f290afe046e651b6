//! The Rust API on real threads.
#![cfg(not(loom))]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

use keylatch::{Error, Locks, MAX_KEY_BYTES, MAX_KEYS, MutexKv};

fn until_waiting(locks: &Locks, waiters: usize) {
    while locks
        .snapshot()
        .iter()
        .map(|key| key.waiters.len())
        .sum::<usize>()
        < waiters
    {
        thread::yield_now();
    }
}

#[test]
fn the_lock_cures_a_lost_update() {
    let increments = |locked: bool| {
        let locks = Locks::new();
        let count = AtomicUsize::new(0);
        let both_read = Barrier::new(2);
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    let _guard = locked.then(|| locks.lock("count").unwrap());
                    let seen = count.load(SeqCst);
                    // Stay inside until the other thread is inside too, or is shut out.
                    match (locked, seen) {
                        (false, _) => drop(both_read.wait()),
                        (true, 0) => until_waiting(&locks, 1),
                        (true, _) => {}
                    }
                    count.store(seen + 1, SeqCst);
                });
            }
        });
        count.into_inner()
    };
    assert_eq!((increments(false), increments(true)), (1, 2));
}

#[test]
fn limits_on_keys_are_exact() {
    let locks = Locks::new();
    assert!(locks.lock(&"x".repeat(MAX_KEY_BYTES)).is_ok());
    assert!(matches!(
        locks.lock(&"x".repeat(MAX_KEY_BYTES + 1)),
        Err(Error::KeyTooLong { .. })
    ));
    let keys: Vec<_> = (0..=MAX_KEYS).map(|n| (n / 2).to_string()).collect();
    let guard = locks.request(&keys[..MAX_KEYS]).lock().unwrap();
    assert_eq!(locks.snapshot().len(), MAX_KEYS / 2);
    drop(guard);
    assert!(matches!(
        locks.request(&keys).lock(),
        Err(Error::TooManyKeys { .. })
    ));
    assert!(locks.snapshot().is_empty());
}

#[test]
fn a_panic_releases_and_poisons_nothing() {
    let locks = Locks::new();
    let body = AssertUnwindSafe(|| locks.request(["k"]).run(|| panic!("on purpose")));
    assert!(catch_unwind(body).is_err());
    assert!(locks.try_lock("k").unwrap().is_some());
}

#[test]
fn a_timeout_names_the_holder() {
    let locks = Locks::new();
    let _guard = locks.request(["k"]).label("deploy\nweb").lock().unwrap();
    for wait in [Duration::ZERO, Duration::from_millis(1)] {
        let error = locks
            .request(["k"])
            .timeout(wait)
            .lock()
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(r#""k", held by "deploy\nweb" for "#),
            "{error}"
        );
    }
}

#[test]
fn a_deadlock_names_the_cycle() {
    let locks = Locks::new();
    let error = thread::scope(|scope| {
        let first = locks.request(["a"]).label("first").run(|| {
            scope.spawn(|| {
                locks
                    .request(["b"])
                    .label("second")
                    .run(|| drop(locks.lock("a").unwrap()))
            });
            until_waiting(&locks, 1);
            locks.lock("b").unwrap_err()
        });
        first.unwrap()
    });
    let Error::Deadlock { cycle, .. } = &error else {
        panic!("{error}")
    };
    let steps: Vec<_> = cycle
        .iter()
        .map(|s| format!("{} {}", s.key, s.claim.label().unwrap()))
        .collect();
    assert_eq!(steps, ["b second", "a first"]);
}

#[test]
fn borrowing_needs_a_hold_at_least_as_strict() {
    let locks = Locks::new();
    let again = || locks.request(["k"]).reentrant();
    assert!(
        locks
            .request(["k"])
            .run(|| again().shared().run(|| ()))
            .unwrap()
            .is_ok()
    );
    let upgrade = locks
        .request(["k"])
        .shared()
        .run(|| again().run(|| ()))
        .unwrap();
    assert!(matches!(upgrade, Err(Error::Deadlock { .. })));
}

#[test]
fn a_borrowed_guard_outlives_its_scope_with_no_owner() {
    let locks = Locks::new();
    let inner = locks
        .request(["k"])
        .run(|| locks.request(["k"]).reentrant().lock())
        .unwrap();
    assert_eq!(locks.snapshot()[0].holders[0].owner.thread, None);
    assert!(
        locks
            .request(["k"])
            .reentrant()
            .try_lock()
            .unwrap()
            .is_none()
    );
    drop(inner);
    assert!(locks.snapshot().is_empty());
}

#[test]
fn borrowers_of_one_hold_take_turns() {
    let locks = Locks::new();
    let borrow = || locks.request(["k"]).reentrant().try_lock().unwrap();
    let take_turns = || {
        let first = borrow();
        assert!(first.is_some() && borrow().is_none());
        drop(first);
        assert!(borrow().is_some());
    };
    locks.request(["k"]).run(take_turns).unwrap();
    assert!(locks.snapshot().is_empty());
}

#[test]
fn a_waker_may_use_the_table() {
    struct Curious(Locks, AtomicUsize);
    impl Wake for Curious {
        fn wake(self: Arc<Self>) {
            self.1.store(self.0.snapshot().len(), SeqCst);
        }
    }
    let locks = Locks::new();
    let curious = Arc::new(Curious(locks.clone(), AtomicUsize::new(0)));
    let guard = locks.lock("k").unwrap();
    let mut waiting = locks.lock_async("k");
    let waker = Waker::from(curious.clone());
    assert!(
        Pin::new(&mut waiting)
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    drop(guard);
    assert_eq!(curious.1.load(SeqCst), 1);
}

#[test]
fn a_name_is_one_table_and_a_guard_can_change_threads() {
    let guard = Locks::named("api").lock("k").unwrap().into_owned();
    assert!(Locks::named("api").locked("k") && !Locks::named("other").locked("k"));
    thread::spawn(move || guard.release()).join().unwrap();
    assert!(!Locks::named("api").locked("k"));
}

#[test]
fn mutex_kv_unlocks_from_any_thread_and_only_once() {
    let kv = MutexKv::new();
    kv.lock("k").unwrap();
    thread::scope(|scope| {
        scope.spawn(|| kv.unlock("k").unwrap());
        pollster::block_on(kv.lock_async("k")).unwrap();
    });
    kv.unlock("k").unwrap();
    assert!(matches!(kv.unlock("k"), Err(Error::NotLocked { key, .. }) if key == "k"));
}
