//! The proxy's machine beside a model of plain Terraform, on stacks that are made up from a seed.
//!
//! `SEEDS=20000 cargo test --test simulation` tries more of them.

mod scenario;
mod service;
mod world;

use scenario::{
    BARE_409, BUSY, INTERNAL, INVALID, Quirk, REFUSALS, Resource, Scenario, Scope, Symptom, Time,
    pick,
};
use world::World;

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(60, |text| text.parse().unwrap())
}

/// Whether a resource, or one that it needs, has met a collision or an outsider.
fn was_unlucky(scenario: &Scenario, world: &World, index: usize) -> bool {
    let resource = &scenario.resources[index];
    let awaited = match resource.quirk {
        Quirk::WaitsFor(other) => Some(other),
        _ => None,
    };
    let mut needed = resource.depends_on.into_iter().chain(awaited);
    world.service.unlucky.contains(&index) || needed.any(|each| was_unlucky(scenario, world, each))
}

#[test]
fn no_more_objects_are_left_outside_the_state() {
    let mut left_by_plain = 0;
    for seed in seeds() {
        let scenario = Scenario::wild(seed);
        // A cure lets changes run that plain Terraform reaches only when nothing is in its way.
        let mut unhindered = scenario.clone();
        unhindered.scope = Scope::Nothing;
        unhindered.outsiders.clear();
        for resource in &mut unhindered.resources {
            if let Quirk::FailsOnce(_) = resource.quirk {
                resource.quirk = Quirk::None;
            }
        }
        let (mut plain, mut wrapped) = (World::plain(&unhindered), World::wrapped(&scenario));
        for _ in 0..2 {
            plain.apply();
            wrapped.apply();
            let outside = wrapped.count_outside_state();
            assert!(outside <= plain.count_outside_state(), "{scenario:?}");
        }
        left_by_plain += plain.count_outside_state();
    }
    assert!(left_by_plain > 0);
}

/// Who loses a collision depends on timing, so a loser with no proof may be another one.
#[test]
fn all_that_plain_terraform_makes_gets_made() {
    let (mut by_plain, mut by_wrapper) = (0, 0);
    for seed in seeds() {
        let scenario = Scenario::wild(seed);
        let (mut plain, mut wrapped) = (World::plain(&scenario), World::wrapped(&scenario));
        plain.apply();
        wrapped.apply();
        for missing in plain.made().difference(&wrapped.made()) {
            let is_excused = was_unlucky(&scenario, &wrapped, *missing);
            assert!(is_excused, "{missing} of {scenario:?}");
        }
        by_plain += plain.made().len();
        by_wrapper += wrapped.made().len();
    }
    assert!(by_wrapper > by_plain);
}

#[test]
fn a_change_that_waits_for_an_unsent_one_is_not_kept_waiting() {
    for seed in seeds() {
        let (mut scenario, mut rng) = Scenario::calm(seed);
        scenario.has_proof = true;
        for (index, resource) in scenario.resources.iter_mut().enumerate() {
            resource.takes = 500;
            resource.parent = index;
            resource.decoy = 3 + index;
        }
        // Refusals that fill the slots, or one that could be taken for a collision of the whole type.
        if rng.bool() {
            scenario.add_quirks(&mut rng, 2, |_| Quirk::FailsForGood(BARE_409));
        } else {
            scenario.resources[0].quirk = Quirk::FailsOnce(pick(&mut rng, &REFUSALS));
        }
        scenario.add_waiter(&mut rng);
        let last = scenario.resources.len() - 1;
        scenario.resources[last - 2].depends_on = None;
        let mut wrapped = World::wrapped(&scenario);
        let took = wrapped.apply().took;
        assert!(wrapped.made().contains(&last), "{scenario:?}");
        assert!(took < scenario.resend_for / 2, "{took} for {scenario:?}");
    }
}

#[test]
fn no_failure_is_held_back_for_longer_than_resend_for() {
    let mut longest = 0;
    for seed in seeds() {
        let scenario = Scenario::wild(seed);
        let held = World::wrapped(&scenario).apply().longest_held;
        assert!(held <= scenario.resend_for, "{held} for {scenario:?}");
        longest = longest.max(held);
    }
    assert!(longest > 250_000);
}

#[test]
fn lasting_errors_come_at_most_resend_for_later() {
    for seed in seeds() {
        let (mut scenario, mut rng) = Scenario::calm(seed);
        scenario.resend_for = pick(&mut rng, &[2000, 20_000]);
        for resource in &mut scenario.resources {
            resource.takes = 500;
        }
        let one_in = pick(&mut rng, &[1, 2, 10]);
        scenario.add_quirks(&mut rng, one_in, |rng| {
            Quirk::FailsForGood(pick(rng, &REFUSALS))
        });
        let plain = World::plain(&scenario).apply();
        let wrapped = World::wrapped(&scenario).apply();
        assert_eq!(wrapped.failed, plain.failed);
        let later = wrapped.took.saturating_sub(plain.took);
        // In another order, the last write can begin later by its own length.
        assert!(
            later <= scenario.resend_for + 500,
            "{later} for {scenario:?}"
        );
    }
}

#[test]
fn a_collision_on_a_parent_is_gone_by_the_second_apply() {
    let mut first_failed = 0;
    for seed in seeds() {
        let (mut scenario, mut rng) = Scenario::calm(seed);
        scenario.add_collisions(&mut rng, Scope::Parent);
        let mut world = World::wrapped(&scenario);
        world.apply();
        first_failed += usize::from(world.made().len() < scenario.resources.len());
        world.apply();
        assert_eq!(world.service.collisions, 0, "{scenario:?}");
        assert_eq!(world.made().len(), scenario.resources.len(), "{scenario:?}");
    }
    assert!(first_failed > 0);
}

#[test]
fn a_collision_on_a_whole_type_is_gone_by_the_third_apply() {
    for seed in seeds() {
        let (mut scenario, mut rng) = Scenario::calm(seed);
        scenario.add_collisions(&mut rng, Scope::WholeType);
        let mut world = World::wrapped(&scenario);
        for _ in 0..3 {
            world.apply();
        }
        assert_eq!(world.service.collisions, 0, "{scenario:?}");
        assert_eq!(world.made().len(), scenario.resources.len(), "{scenario:?}");
    }
}

#[test]
fn changes_that_the_first_apply_never_reached_take_turns_in_the_second() {
    for seed in seeds() {
        let mut scenario = forty(seed, 2);
        scenario.scope = Scope::Parent;
        scenario.symptom = Symptom::Error(INTERNAL);
        for (index, resource) in scenario.resources.iter_mut().enumerate().skip(8) {
            resource.depends_on = Some(index - 8);
        }
        let mut world = World::wrapped(&scenario);
        assert!(!world.apply().failed.is_empty());
        assert!(world.apply().failed.is_empty(), "{scenario:?}");
    }
}

#[test]
fn an_outage_slows_nothing_and_a_collision_that_fails_all_is_gone_by_the_third_apply() {
    for seed in seeds() {
        let mut scenario = forty(seed, 1);
        scenario.resources.truncate(8);
        scenario.scope = Scope::Parent;
        scenario.symptom = Symptom::BothFail;
        let mut world = World::wrapped(&scenario);
        let first = world.apply();
        assert_eq!((first.failed.len(), world.apply().took), (8, first.took));
        assert!(world.apply().failed.is_empty(), "{scenario:?}");
    }
}

#[test]
fn with_proof_the_first_apply_cures_a_collision_on_a_parent() {
    for seed in seeds() {
        let (mut scenario, mut rng) = Scenario::calm(seed);
        scenario.scope = Scope::Parent;
        scenario.symptom = Symptom::Error(pick(&mut rng, &[BARE_409, BUSY]));
        scenario.has_proof = true;
        scenario.add_dependencies(&mut rng);
        // A far longer write is taken for one that waits, and the failures behind it are passed on.
        for resource in &mut scenario.resources {
            resource.takes = resource.takes.min(50_000);
        }
        let mut world = World::wrapped(&scenario);
        let outcome = world.apply();
        let passed_on = outcome.summary.not_resent;
        assert!(outcome.failed.is_empty(), "{passed_on:?} in {scenario:?}");
        assert_eq!(outcome.summary.sendings, outcome.sendings.len());
    }
}

#[test]
fn a_stack_with_no_collision_is_never_slowed() {
    for seed in seeds() {
        let (mut scenario, mut rng) = Scenario::calm(seed);
        scenario.add_dependencies(&mut rng);
        scenario.add_waiter(&mut rng);
        let plain = World::plain(&scenario).apply();
        let wrapped = World::wrapped(&scenario).apply();
        assert_eq!(wrapped.sendings, plain.sendings, "{scenario:?}");
        assert_eq!(wrapped.took, plain.took);
    }
}

/// Forty writes of half a second, on so many parents.
fn forty(seed: u64, parents: usize) -> Scenario {
    let (mut scenario, _) = Scenario::calm(seed);
    let resource = |index: usize| Resource {
        parent: index % parents,
        decoy: index % 3,
        takes: 500,
        depends_on: None,
        quirk: Quirk::None,
    };
    scenario.resources = (0..40).map(resource).collect();
    scenario.slots = 10;
    scenario
}

#[test]
fn one_refusal_slows_only_its_own_change() {
    for seed in seeds() {
        let mut scenario = forty(seed, 40);
        scenario.resources[0].quirk =
            Quirk::FailsOnce([BUSY, BARE_409, INVALID][seed as usize % 3]);
        let took = World::wrapped(&scenario).apply().took;
        assert!(took <= 3100, "{took} for {scenario:?}");
    }
}

#[test]
fn four_parents_of_ten_stay_near_their_ideal() {
    const IDEAL: Time = 5000;
    let mut total = 0;
    for seed in seeds() {
        let mut scenario = forty(seed, 4);
        scenario.scope = Scope::Parent;
        scenario.symptom = Symptom::Error(BARE_409);
        scenario.has_proof = true;
        total += World::wrapped(&scenario).apply().took;

        scenario.has_proof = false;
        let mut world = World::wrapped(&scenario);
        assert_eq!(world.apply().sendings.len(), 40);
        let second = world.apply();
        assert!(
            second.failed.is_empty() && second.took < IDEAL,
            "{scenario:?}"
        );
    }
    assert!(total / seeds().end <= 2 * IDEAL, "{}", total / seeds().end);
}
