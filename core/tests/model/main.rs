//! Seeded random histories, checked against a plain reference model and a brute-force oracle.
#![cfg(not(loom))]

mod history;
mod reference;

use history::History;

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
    let mut borrowers_that_waited = 0;
    for seed in (0..4_000).map(Seed) {
        let max_waiters = [usize::MAX, usize::MAX, 0, 2][seed.0 as usize % 4];
        let mut history = History::new(seed.0, max_waiters);
        for _ in 0..60 {
            match (history.rng.u8(..20), history.any_ticket()) {
                (0, _) => history.steal(),
                (1..=4, Some(id)) => history.expire(id),
                (5..=9, Some(id)) => history.leave(id),
                (choice, _) => {
                    let mut request = history.draft();
                    request.leased = history.rng.u8(..3) == 0;
                    request.task = Some(request.id);
                    let borrows = history.rng.bool();
                    if borrows {
                        history.nest(&mut request);
                        // It is then never refused as a deadlock, which the other test is for.
                        request.timed = true;
                    }
                    history.submit(request, borrows.then_some(&[]), choice > 17);
                }
            }
            history.compare();
        }
        while let Some(id) = history.any_ticket() {
            history.leave(id);
            history.compare();
        }
        borrowers_that_waited += history.borrowers_that_waited;
    }
    println!("{borrowers_that_waited} borrowers waited for another");
    assert!(borrowers_that_waited > 1_000, "the histories are too tame");
}

#[test]
fn deadlock_verdicts_match_the_oracle() {
    let mut deadlocks = 0;
    let mut waits = 0;
    let mut borrowers_that_waited = 0;
    for seed in (0..100_000).map(Seed) {
        let mut history = History::new(seed.0, usize::MAX);
        let threads = history.rng.u64(1..=4);
        for _ in 0..16 {
            let thread = history.rng.u64(1..=threads);
            if history.reference.is_suspended(thread) {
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
        borrowers_that_waited += history.borrowers_that_waited;
    }
    println!(
        "{deadlocks} deadlocks, {waits} waits that can end, {borrowers_that_waited} of borrowers"
    );
    assert!(
        deadlocks > 50_000 && waits > 100_000 && borrowers_that_waited > 2_000,
        "the histories are too tame"
    );
}

/// Asks as a thread, as one of its two tasks, or as a JavaScript request that owns itself.
fn request_something(history: &mut History, thread: u64) {
    let mut request = history.draft();
    request.timed = history.rng.u8(..6) == 0;
    request.thread = Some(thread);
    match history.rng.u8(..7) {
        0..=1 => request.suspends = vec![thread],
        2..=4 => {
            let task = 10 * thread + history.rng.u64(..2);
            if history.reference.is_suspended(task) {
                return;
            }
            request.task = Some(task);
            request.suspends = vec![task];
        }
        _ => request.task = Some(request.id),
    }
    if history.rng.bool() {
        history.nest(&mut request);
    }
    let callers: Vec<_> = request.thread.into_iter().chain(request.task).collect();
    let borrows_from = history.rng.bool().then_some(&callers[..]);
    match history.rng.u8(..10) {
        0..=1 => (request.thread, request.task) = (None, None),
        2 => request.leased = request.task == Some(request.id),
        _ => {}
    }
    history.submit(request, borrows_from, false);
}

/// Cancels any wait, or releases any hold.
fn leave_something(history: &mut History) {
    if let Some(id) = history.any_ticket() {
        history.leave(id);
    }
}
