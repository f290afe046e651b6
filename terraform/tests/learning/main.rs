//! Inferring the key, in seeded applies of every shape that a parent can take.

mod simulation;

use keylatch_config::Rules;
use keylatch_config::rules::{Attribute, RuleList};
use serde_json::json;
use simulation::{Apply, Change, REFUSAL, WRITE};

const SEEDS: u64 = 100;

/// Ten children on each of four parents. `make` gets the parent's name and the child's.
fn four_by_ten(make: impl Fn(&str, &str, usize) -> Change) -> Vec<Change> {
    let child = |number| {
        make(
            &format!("net{}", number % 4),
            &format!("kid{number}"),
            number,
        )
    };
    (0..40).map(child).collect()
}

/// Checks that every seed ends within `writes` writes in a row, and the time for a few refusals.
fn ends_within(changes: &[Change], writes: u64) -> Vec<Apply> {
    let applies = Vec::from_iter((0..SEEDS).map(|seed| Apply::new(seed, changes).run()));
    for (seed, apply) in applies.iter().enumerate() {
        let ticks = apply.now;
        let rules = apply.descriptions();
        assert!(
            ticks <= writes * WRITE + 20 * REFUSAL,
            "seed {seed}: {ticks} with {rules:?}"
        );
        written_rules_give_the_same_keys(apply, changes);
    }
    applies
}

fn written_rules_give_the_same_keys(apply: &Apply, changes: &[Change]) {
    let written = Vec::from_iter(apply.learner.rules().iter().map(|rule| rule.to_written()));
    let list = RuleList::from_json(&json!(written)).unwrap();
    let rules = Rules::new(vec![list], RuleList::default()).unwrap();
    for change in changes.iter().take(4) {
        let claims = rules.claims(change.type_name, &Attribute::Null, &change.state);
        let learned = apply.learner.keys_for(&change.facts());
        assert!(claims.into_keys().keys().eq(&learned), "{written:?}");
    }
}

#[test]
fn one_attribute_names_the_parent() {
    let changes = four_by_ten(|net, kid, _| {
        let state = json!({ "name": kid, "network_id": net, "region": "west" });
        Change::new("x_subnet", &state, &[net])
    });
    for apply in ends_within(&changes, 10) {
        assert!(
            apply
                .descriptions()
                .iter()
                .eq([r#"x_subnet must take turns by "network_id""#])
        );
        assert!(apply.conflicts <= 15, "{}", apply.conflicts);
    }
}

#[test]
fn two_types_have_different_names_for_the_parent() {
    let changes = four_by_ten(|net, kid, number| {
        if number < 20 {
            Change::new(
                "x_subnet",
                &json!({ "name": kid, "network_id": net }),
                &[net],
            )
        } else {
            Change::new("x_peering", &json!({ "label": kid, "local": net }), &[net])
        }
    });
    ends_within(&changes, 11);
}

#[test]
fn the_start_of_an_id_names_a_grandparent() {
    let changes = four_by_ten(|net, kid, _| {
        let state = json!({ "subnet_id": format!("/groups/g/networks/{net}/subnets/{kid}") });
        Change::new("x_endpoint", &state, &[net])
    });
    ends_within(&changes, 11);
}

#[test]
fn the_parent_is_in_a_nested_block_or_a_list() {
    let nested = four_by_ten(|net, kid, _| {
        Change::new(
            "x_a",
            &json!({ "name": kid, "link": [{ "target": net }] }),
            &[net],
        )
    });
    ends_within(&nested, 10);
    let listed =
        four_by_ten(|net, kid, _| Change::new("x_b", &json!({ "member_ids": [kid, net] }), &[net]));
    ends_within(&listed, 10);
}

#[test]
fn a_change_has_two_parents() {
    let changes = four_by_ten(|net, _, number| {
        let table = format!("table{}", number % 5);
        Change::new(
            "x_link",
            &json!({ "network_id": net, "table_id": table }),
            &[net, &table],
        )
    });
    ends_within(&changes, 20);
}

#[test]
fn decoys_look_more_like_the_parent_than_it_does() {
    let changes = four_by_ten(|net, kid, number| {
        let owner = format!("team{}", number % 7);
        let state = json!({ "name": kid, "net": net, "owner_id": owner, "account_id": "1" });
        Change::new("x_subnet", &state, &[net])
    });
    ends_within(&changes, 16);
}

#[test]
fn a_service_allows_one_change_in_all() {
    let changes = four_by_ten(|net, kid, number| {
        let type_name = if number < 20 { "x_a" } else { "x_b" };
        Change::new(
            type_name,
            &json!({ "name": kid, "network_id": net }),
            &["everything"],
        )
    });
    ends_within(&changes, 40);
}

#[test]
fn a_conflict_from_outside_does_not_leave_everything_taking_turns() {
    let changes = four_by_ten(|net, kid, _| {
        let state = json!({ "name": kid, "network_id": net, "region": "west" });
        Change::new("x_subnet", &state, &[net])
    });
    for seed in 0..SEEDS {
        let apply = Apply::new(seed, &changes)
            .with_outsider("net0", 3 * WRITE)
            .run();
        let ticks = apply.now;
        let rules = apply.descriptions();
        assert!(ticks <= 30 * WRITE, "seed {seed}: {ticks} with {rules:?}");
        assert!(
            rules
                .iter()
                .eq([r#"x_subnet must take turns by "network_id""#]),
            "seed {seed}"
        );
    }
}

#[test]
fn a_sensitive_key_is_hashed() {
    let changes = four_by_ten(|net, _, _| Change::new("x_a", &json!({ "secret": net }), &[net]));
    let apply = &ends_within(&changes, 10)[0];
    let keys = apply.learner.keys_for(&changes[0].facts());
    assert!(keys.first().unwrap().starts_with("sha256:"));
}

#[test]
fn without_a_conflict_nothing_is_learned_and_nobody_waits() {
    let changes = four_by_ten(|net, kid, _| Change::new("x_a", &json!({ "net_id": net }), &[kid]));
    for apply in ends_within(&changes, 4) {
        assert!(apply.descriptions().is_empty());
    }
}

#[test]
fn random_stacks_are_never_slower_than_one_change_at_a_time() {
    for seed in 0..10 * SEEDS {
        let mut random = fastrand::Rng::with_seed(seed);
        let names = ["a_id", "b", "c_name", "d"];
        let values = names.map(|_| random.usize(1..8));
        // The last place stands for a parent that no attribute names.
        let parent_places = [random.usize(..5), random.usize(..5)];
        let mut changes = Vec::new();
        for _ in 0..random.usize(2..40) {
            let mut texts = Vec::new();
            for (name, count) in names.iter().zip(values) {
                texts.push(format!("{name}{}", random.usize(..count)));
            }
            let state =
                json!({ "a_id": texts[0], "b": texts[1], "c_name": texts[2], "d": texts[3] });
            texts.push(format!("hidden{}", random.usize(..3)));
            let parents = parent_places.map(|place| texts[place].as_str());
            changes.push(Change::new(
                ["x_a", "x_b"][random.usize(..2)],
                &state,
                &parents,
            ));
        }
        let apply = Apply::new(seed, &changes).run();
        let one_at_a_time = changes.len() as u64 * WRITE;
        assert!(
            apply.now <= one_at_a_time + 20 * REFUSAL,
            "seed {seed}: {}",
            apply.now
        );
    }
}
