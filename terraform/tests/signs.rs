//! What errors mean, and which replies may be sent again.

use keylatch_config::rules::Attribute;
use keylatch_terraform::learn::{Action, Facts, Failed, Meaning, Recogniser, Throttle, may_resend};
use serde_json::json;

fn meaning(error: &str) -> Meaning {
    Recogniser::default().meaning(error, &Facts::new("any", &[], |_| false))
}

#[test]
fn real_errors_mean_what_they_are_labelled_as() {
    let lines = include_str!("data/errors.tsv").lines();
    let mut count = 0;
    for line in lines.filter(|line| !line.starts_with('#')) {
        let columns = Vec::from_iter(line.split('\t'));
        let [kind, outcome, _provider, _report, error] = columns[..] else {
            panic!("a row has five columns: {line}");
        };
        let expected = match outcome {
            "found" => serde_json::from_value(json!(kind)).unwrap(),
            _ => Meaning::Other,
        };
        assert_eq!(meaning(error), expected, "{line}");
        count += 1;
    }
    assert!(count >= 100);
}

#[test]
fn a_code_from_a_services_own_list_needs_no_message() {
    for code in [
        "TooManyUpdates",
        "ResourceContention",
        "Operation.Blocking",
        "VpnGateway.Configuring",
        "InvalidParameter.ActionInProgress",
        "ConflictingDatabaseOperation",
    ] {
        assert_eq!(meaning(&format!("creating x: {code}")), Meaning::Conflict);
    }
    for code in ["ProvisionedConcurrencyConfigNotFound", "LockoutPrevented"] {
        assert_eq!(meaning(&format!("creating x: {code}")), Meaning::Other);
    }
}

#[test]
fn a_quota_is_throttling_only_if_it_is_counted_by_the_minute() {
    let error = |limit| format!("Quota exceeded for quota metric 'Queries' and limit '{limit}'");
    assert_eq!(meaning(&error("Queries per minute")), Meaning::Throttled);
    assert_eq!(meaning(&error("Queries per day")), Meaning::Other);
}

#[test]
fn words_in_a_resources_own_name_are_no_sign() {
    for name in ["OperationAborted", "another operation", "Throttling"] {
        let error = format!("creating queue ({name}): AccessDenied");
        assert_ne!(meaning(&error), Meaning::Other);
        let state = Attribute::Object([("name".into(), Attribute::Text(name.into()))].into());
        let facts = Facts::new("any", &[&state], |_| false);
        assert_eq!(
            Recogniser::default().meaning(&error, &facts),
            Meaning::Other
        );
    }
    assert_eq!(meaning("creating vm-429: forbidden"), Meaning::Other);
    assert_eq!(meaning("reading /my-Throttling-test: 404"), Meaning::Other);
}

#[test]
fn the_users_signs_go_first() {
    let signs = json!({ "conflict": ["E42"], "look_alike": ["nightly"] });
    let recogniser = Recogniser::new(serde_json::from_value(signs).unwrap());
    let facts = Facts::new("any", &[], |_| false);
    assert_eq!(
        recogniser.meaning("e42: already exists", &facts),
        Meaning::Conflict
    );
    let error = "another operation is in progress: nightly backup";
    assert_eq!(recogniser.meaning(error, &facts), Meaning::Other);
}

#[test]
fn a_create_is_never_sent_again() {
    let refused = Failed {
        action: Action::Create,
        has_state: false,
        is_from_later_step: false,
        creates_by_name: false,
    };
    let polled = Failed {
        is_from_later_step: true,
        ..refused
    };
    assert!(!may_resend(refused));
    assert!(!may_resend(polled));
    assert!(!may_resend(Failed {
        creates_by_name: true,
        ..polled
    }));
    assert!(!may_resend(Failed {
        has_state: true,
        creates_by_name: true,
        ..refused
    }));
    for action in [Action::Update, Action::Delete] {
        assert!(may_resend(Failed {
            action,
            has_state: true,
            ..polled
        }));
    }
}

#[test]
fn a_failure_while_polling_is_told_from_a_refusal() {
    let polled = "hcclient/WaitForActions: action 27 failed: server is locked";
    assert!(Recogniser::is_from_later_step(polled));
    assert!(Recogniser::is_from_later_step(
        "waiting for creation of x: Conflict"
    ));
    assert!(!Recogniser::is_from_later_step(
        "creating x: OperationAborted"
    ));
    assert!(Recogniser::creates_by_name("azapi_resource"));
    assert!(!Recogniser::creates_by_name("hcloud_server"));
}

#[test]
fn a_create_whose_own_first_try_is_still_running_may_have_made_its_object() {
    for error in [
        "creating switch: LastTokenProcessing",
        "a request with the same client token is already in progress",
    ] {
        assert_eq!(meaning(error), Meaning::Conflict);
        assert!(Recogniser::is_from_later_step(error));
    }
}

#[test]
fn one_burst_halves_the_slots_once_and_successes_bring_them_back() {
    let mut throttle = Throttle::default();
    let burst = throttle.round();
    for _ in 0..10 {
        throttle.throttled(burst, 10);
    }
    assert_eq!(throttle.slots(), Some(5));
    for expected in [2, 1, 1] {
        throttle.throttled(throttle.round(), 5);
        assert_eq!(throttle.slots(), Some(expected));
    }
    throttle.succeeded();
    assert_eq!(throttle.slots(), Some(2));
    for _ in 0..300 {
        throttle.succeeded();
    }
    assert_eq!(throttle.slots(), None);
}
