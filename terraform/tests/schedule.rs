//! The schedule, against a plain count of what runs.

use std::collections::BTreeMap;

use keylatch_terraform::decide::{Keys, Schedule};

fn keys(pairs: &[(&str, usize)]) -> Keys {
    pairs
        .iter()
        .map(|(key, limit)| (key.to_string(), *limit))
        .collect()
}

#[test]
fn each_key_keeps_its_own_limit() {
    let mut schedule = Schedule::new(10, 1);
    let ids =
        ["p", "p", "q", "r", "s"].map(|parent| schedule.add(0, keys(&[("type", 3), (parent, 1)])));
    assert_eq!(
        ids.map(|id| schedule.is_admitted(id)),
        [true, false, true, true, false]
    );
}

#[test]
fn a_call_that_has_its_keys_gets_the_next_slot() {
    let mut schedule = Schedule::new(1, 1);
    let [parked, running, waiting] =
        ["p", "q", "r"].map(|parent| schedule.add(0, keys(&[(parent, 1)])));
    schedule.free_slot(parked);
    assert_eq!(schedule.admit(), [running]);
    schedule.ask_again(parked);
    schedule.remove(running);
    assert_eq!(schedule.admit(), [parked]);
    assert!(!schedule.is_admitted(waiting));
}

#[test]
fn no_limit_is_broken_and_no_call_waits_without_a_cause() {
    const SLOTS: usize = 4;
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut schedule = Schedule::new(SLOTS, 1);
        let mut calls = BTreeMap::new();
        for _ in 0..100 {
            let running =
                Vec::from_iter(calls.keys().copied().filter(|id| schedule.is_admitted(*id)));
            if let Some(id) = rng.choice(running).filter(|_| rng.bool()) {
                schedule.remove(id);
                calls.remove(&id);
            } else {
                let wanted: Keys = (0..rng.usize(0..3))
                    .map(|_| (rng.char('a'..='d').to_string(), rng.usize(1..4)))
                    .collect();
                calls.insert(schedule.add(0, wanted.clone()), wanted);
            }
            schedule.admit();

            let fit_together = |group: &[&Keys]| {
                let holders = |key| group.iter().filter(|other| other.contains_key(key)).count();
                group.len() <= SLOTS
                    && group
                        .iter()
                        .copied()
                        .flatten()
                        .all(|(key, limit)| holders(key) <= *limit)
            };
            let (running, waiting): (Vec<_>, Vec<_>) =
                calls.iter().partition(|(id, _)| schedule.is_admitted(**id));
            let running = Vec::from_iter(running.into_iter().map(|(_, keys)| keys));
            assert!(fit_together(&running), "seed {seed}");
            for (_, wanted) in waiting {
                assert!(
                    !fit_together(&[&running[..], &[wanted]].concat()),
                    "seed {seed}"
                );
            }
        }
    }
}
