//! Seeded random histories, checked against a plain reference model and a brute-force oracle.
#![cfg(not(loom))]

mod history;
mod reference;

use history::History;
use reference::{Reference, Request};

/// Names the seed of a history that fails.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}", self.0);
        }
    }
}

#[test]
fn grants_match_the_reference() {
    for seed in (0..4_000).map(Seed) {
        let max_waiters = [usize::MAX, usize::MAX, 0, 2][seed.0 as usize % 4];
        let mut history = History::new(seed.0, max_waiters);
        for _ in 0..60 {
            match (history.rng.u8(..20), history.any_ticket()) {
                (0, _) => history.steal(),
                (1..=4, Some(id)) => history.expire(id),
                (5..=11, Some(id)) => history.leave(id),
                (choice, _) => {
                    let mut request = history.draft();
                    request.leased = history.rng.u8(..3) == 0;
                    request.task = Some(request.id);
                    history.submit(request, &[], choice > 17);
                }
            }
            history.compare();
        }
        while let Some(id) = history.any_ticket() {
            history.leave(id);
            history.compare();
        }
    }
}

#[test]
fn deadlock_verdicts_match_the_oracle() {
    let mut deadlocks = 0;
    let mut waits = 0;
    for seed in (0..100_000).map(Seed) {
        let mut history = History::new(seed.0, usize::MAX);
        let threads = history.rng.u64(1..=4);
        for _ in 0..16 {
            let thread = history.rng.u64(1..=threads);
            if history.reference.is_suspended(thread, true) {
                continue;
            }
            if history.reference.0.len() >= 9 || history.rng.u8(..6) == 0 {
                leave_something(&mut history);
            } else {
                request_something(&mut history, thread);
            }
        }
        history.compare();
        // Releases and timeouts must not have left anyone stuck either.
        let reference = &history.reference;
        assert!(
            reference
                .0
                .iter()
                .all(|request| reference.can_end(request.id)),
            "{reference:#?}"
        );
        deadlocks += history.deadlocks;
        waits += history.waits;
    }
    println!("{deadlocks} deadlocks, {waits} waits that can end");
    assert!(
        deadlocks > 50_000 && waits > 100_000,
        "the histories are too tame"
    );
}

/// Asks as a thread, as one of its two tasks, or as a JavaScript scope inside other scopes.
fn request_something(history: &mut History, thread: u64) {
    let mut request = history.draft();
    request.timed = history.rng.u8(..6) == 0;
    request.thread = Some(thread);
    match history.rng.u8(..7) {
        0..=1 => request.suspends = vec![thread],
        2..=4 => {
            let task = 10 * thread + history.rng.u64(..2);
            if history.reference.is_suspended(task, true) {
                return;
            }
            request.task = Some(task);
            request.suspends = vec![task];
        }
        _ => {
            let is_scope = |other: &&Request| other.task == Some(other.id) && other.granted;
            let scopes = history.reference.0.iter().filter(is_scope);
            let scopes: Vec<_> = scopes
                .filter(|scope| scope.thread == Some(thread))
                .collect();
            if let Some(parent) = history.rng.choice(scopes) {
                request.suspends = [&[parent.id][..], &parent.suspends].concat();
            }
            request.task = Some(request.id);
        }
    }
    let mut reenters = Vec::new();
    match history.rng.u8(..10) {
        0 => (request.thread, request.task) = (None, None),
        1..=2 => reenters = request.suspends.clone(),
        3 => request.leased = request.task == Some(request.id),
        _ => {}
    }
    let is_leased = |id: &u64| history.reference.get(*id).is_some_and(|host| host.leased);
    reenters.retain(|id| !is_leased(id));
    history.submit(request, &reenters, false);
}

/// Cancels any wait, or releases a hold that has nothing inside it.
fn leave_something(history: &mut History) {
    let Reference(requests) = &history.reference;
    let is_outer = |id: u64| {
        requests
            .iter()
            .any(|r| r.hosts.contains(&id) || r.suspends.contains(&id))
    };
    let ids: Vec<_> = requests
        .iter()
        .map(|request| request.id)
        .filter(|id| !is_outer(*id))
        .collect();
    if let Some(id) = history.rng.choice(ids) {
        history.leave(id);
    }
}
