//! Every interleaving of the races that matter, on the real table. Run with `make test-loom`.
#![cfg(loom)]

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use keylatch::{Error, Locks};
use loom::cell::UnsafeCell;
use loom::thread::{self, JoinHandle};

/// Loom reports any two accesses that the lock has not ordered.
struct Resource(UnsafeCell<u32>);

// SAFETY: every access goes through loom's cell, which fails the test on a data race.
#[allow(unsafe_code)]
unsafe impl Sync for Resource {}

#[derive(Clone)]
struct World {
    locks: Locks,
    resource: Arc<Resource>,
}

impl World {
    fn touch(&self) {
        self.resource.0.with_mut(|_| ());
    }

    fn spawn<T: 'static>(&self, job: impl FnOnce(&Self) -> T + 'static) -> JoinHandle<T> {
        let world = self.clone();
        thread::spawn(move || job(&world))
    }

    fn work(&self, keys: &'static [&'static str]) -> JoinHandle<()> {
        self.spawn(move |world| world.locks.request(keys).run(|| world.touch()).unwrap())
    }
}

fn check(preemptions: usize, test: impl Fn(&World) + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let world = World {
            locks: Locks::new(),
            resource: Arc::new(Resource(UnsafeCell::new(0))),
        };
        test(&world);
        assert!(world.locks.snapshot().is_empty());
    });
}

/// With two shards, some pair of these is together and some pair is apart.
const PAIRS: [[&str; 2]; 4] = [["a", "b"], ["a", "c"], ["b", "c"], ["d", "e"]];

#[test]
fn grant_against_cancel() {
    check(4, |world| {
        let holder = world.locks.lock("k").unwrap();
        let quitter = world.spawn(|world| {
            let waiting = pin!(world.locks.lock_async("k"));
            if let std::task::Poll::Ready(_guard) =
                waiting.poll(&mut Context::from_waker(Waker::noop()))
            {
                world.touch();
            }
        });
        let next = world.work(&["k"]);
        world.touch();
        drop(holder);
        quitter.join().unwrap();
        next.join().unwrap();
    });
}

#[test]
fn timeout_against_release() {
    check(3, |world| {
        let holder = world.locks.lock("k").unwrap();
        let timed = world.spawn(|world| {
            let request = world.locks.request(["k"]).timeout(Duration::from_secs(60));
            assert!(matches!(
                request.run(|| world.touch()),
                Ok(()) | Err(Error::Timeout { .. })
            ));
        });
        let next = world.work(&["k"]);
        world.touch();
        drop(holder);
        timed.join().unwrap();
        next.join().unwrap();
    });
}

#[test]
fn entry_removal_against_arrival() {
    check(4, |world| {
        let jobs = [world.work(&["k"]), world.work(&["k"])];
        world.locks.request(["k"]).run(|| world.touch()).unwrap();
        for job in jobs {
            job.join().unwrap();
        }
    });
}

#[test]
fn a_task_is_always_woken() {
    check(5, |world| {
        let holder = world.locks.lock("k").unwrap();
        let task = world.spawn(|world| {
            let _guard = loom::future::block_on(world.locks.lock_async("k")).unwrap();
            world.touch();
        });
        world.touch();
        drop(holder);
        task.join().unwrap();
    });
}

#[test]
fn a_new_waker_against_the_grant() {
    check(5, |world| {
        let holder = world.locks.lock("k").unwrap();
        let task = world.spawn(|world| {
            let mut waiting = pin!(world.locks.lock_async("k"));
            let _guard = match waiting
                .as_mut()
                .poll(&mut Context::from_waker(Waker::noop()))
            {
                std::task::Poll::Ready(guard) => guard,
                std::task::Poll::Pending => loom::future::block_on(waiting),
            };
            world.touch();
        });
        world.touch();
        drop(holder);
        task.join().unwrap();
    });
}

#[test]
fn crossing_requests_for_several_keys() {
    for [a, b] in PAIRS {
        check(2, move |world| {
            let holder = world.locks.lock(a).unwrap();
            let jobs = [[a, b], [b, a]].map(|keys| {
                world.spawn(move |world| world.locks.request(keys).run(|| world.touch()).unwrap())
            });
            world.touch();
            drop(holder);
            for job in jobs {
                job.join().unwrap();
            }
        });
    }
}

#[test]
fn two_releases_grant_one_request_once() {
    for [a, b] in PAIRS {
        check(3, move |world| {
            let [first, second] = [a, b].map(|key| world.locks.lock(key).unwrap().into_owned());
            let both = world.spawn(move |world| drop(world.locks.request([a, b]).lock().unwrap()));
            let other = thread::spawn(move || drop(second));
            drop(first);
            other.join().unwrap();
            both.join().unwrap();
        });
    }
}

#[test]
fn a_cycle_has_one_victim_at_most() {
    for [a, b] in PAIRS {
        check(3, move |world| {
            let jobs = [[a, b], [b, a]].map(|[outer, inner]| {
                world.spawn(move |World { locks, .. }| {
                    locks
                        .request([outer])
                        .run(|| locks.request([inner]).run(|| ()))
                        .unwrap()
                })
            });
            let results = jobs.map(|job| job.join().unwrap());
            assert!(results.iter().any(Result::is_ok));
        });
    }
}
