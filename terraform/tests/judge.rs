//! What errors look like, and which replies may be sent again.

use keylatch_config::rules::Attribute;
use keylatch_terraform::decide::{Judge, NotResent, Recogniser, Sign, States, Strength};
use serde_json::{Value, json};

fn sign(error: &str) -> Sign {
    Recogniser::default().sign_of(error, &[])
}

fn attribute(value: &Value) -> Attribute {
    match value {
        Value::Null => Attribute::Null,
        Value::String(text) if text == "?" => Attribute::Unknown,
        Value::String(text) => Attribute::Text(text.clone()),
        Value::Array(list) => Attribute::List(list.iter().map(attribute).collect()),
        Value::Object(members) => {
            let member = |(name, value): (&String, &Value)| (name.clone(), attribute(value));
            Attribute::Object(members.iter().map(member).collect())
        }
        other => Attribute::Text(other.to_string()),
    }
}

/// A change that has failed. What is left out is null.
fn fail(case: Value) -> (Option<NotResent>, String) {
    let states = States {
        type_name: case["type"].as_str().unwrap().into(),
        prior: attribute(&case["prior"]),
        planned: attribute(&case["planned"]),
        configuration: attribute(&case["configuration"]),
    };
    let signs = serde_json::from_value(json!({ "refused": ["E1042"] })).unwrap();
    let errors = [case["error"].as_str().unwrap().to_owned()];
    let (provider, new) = (attribute(&case["provider"]), attribute(&case["new"]));
    let reply = Judge::new(signs).change(&states, &provider, &errors, &new);
    let fault = reply.fault.unwrap();
    (fault.bar, fault.shown)
}

fn may_create_again(type_name: &str, error: &str) -> bool {
    let case = json!({ "type": type_name, "planned": { "name": "a" }, "error": error });
    fail(case).0.is_none()
}

#[test]
fn real_errors_mean_what_they_are_labelled_as() {
    let lines = include_str!("data/errors.tsv").lines();
    let mut wrong = Vec::new();
    for line in lines.filter(|line| !line.starts_with('#')) {
        let columns = Vec::from_iter(line.split('\t'));
        let [kind, outcome, _provider, _report, error] = columns[..] else {
            panic!("a row has five columns: {line}");
        };
        let found = match sign(error) {
            Sign::Conflict(_) => "conflict",
            Sign::Throttled(_) => "throttled",
            _ => "other",
        };
        if found != if outcome == "found" { kind } else { "other" } {
            wrong.push(line);
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn words_are_sure_only_with_a_code_or_a_status() {
    for (error, strength) in [
        ("creating x: TooManyUpdates", Strength::Sure),
        (
            "code '409': another operation is in progress",
            Strength::Sure,
        ),
        (
            "code '400': another operation is in progress",
            Strength::Words,
        ),
        ("vm-409: another operation is in progress", Strength::Words),
    ] {
        assert_eq!(sign(error), Sign::Conflict(strength), "{error}");
    }
}

#[test]
fn ordinary_invalid_requests_have_no_sign() {
    for error in [
        "rate_limit must be between 1 and 100 requests per second",
        "a rate limit of 0 is not allowed",
        "Only one of source_ip and source_group may be set at a time",
        "incompatible action type for this rule",
        "expected status pending or active",
        "creating x: ProvisionedConcurrencyConfigNotFound",
        "creating vm-429: forbidden",
        "reading /my-Throttling-test: 404",
    ] {
        assert_eq!(sign(error), Sign::Unknown, "{error}");
    }
}

#[test]
fn a_quota_is_throttling_only_if_it_is_counted_by_the_minute() {
    let error = |limit| format!("Quota exceeded for quota metric 'Queries' and limit '{limit}'");
    assert!(matches!(sign(&error("per minute")), Sign::Throttled(_)));
    assert_eq!(sign(&error("Queries per day")), Sign::Quota);
}

#[test]
fn words_in_a_resources_own_values_are_no_sign() {
    for name in ["OperationAborted", "another operation", "Throttling"] {
        let error = format!("creating queue ({name}): AccessDenied");
        let document = format!(
            "{{\"banner\": \"{name}\", \"page\": \"{}\"}}",
            "x".repeat(9000)
        );
        assert_ne!(sign(&error), Sign::Unknown);
        assert_eq!(
            Recogniser::default().sign_of(&error, &[&document]),
            Sign::Unknown
        );
    }
}

#[test]
fn the_users_signs_go_first() {
    let signs = json!({ "conflict": ["E42"], "look_alike": ["nightly"] });
    let recogniser = Recogniser::new(serde_json::from_value(signs).unwrap());
    let own = recogniser.sign_of("e42: already exists", &[]);
    assert_eq!(own, Sign::Conflict(Strength::Sure));
    let error = "another operation is in progress: nightly backup";
    assert_eq!(recogniser.sign_of(error, &[]), Sign::LookAlike);
}

#[test]
fn an_aws_refusal_must_name_the_first_request_and_one_attempt() {
    let plan = "aws_savingsplans_savings_plan";
    for (request, attempts, status, is_proof) in [
        ("CreateSavingsPlan", "", 409, true),
        (
            "CreateSavingsPlan",
            "exceeded maximum number of attempts, 1, ",
            429,
            true,
        ),
        (
            "CreateSavingsPlan",
            "exceeded maximum number of attempts, 25, ",
            429,
            false,
        ),
        ("CreateSavingsPlan", "", 408, false),
        ("CreateSavingsPlan", "", 500, false),
        ("DescribeSavingsPlans", "", 429, false),
    ] {
        let error = format!(
            "operation error savingsplans: {request}, {attempts}https response error \
            StatusCode: {status}, RequestID: 1, ThrottlingException"
        );
        assert_eq!(may_create_again(plan, &error), is_proof, "{error}");
    }
}

#[test]
fn an_aws_error_with_no_status_is_a_refusal_only_by_its_code() {
    for (rest, is_proof) in [
        (", ConflictException: busy", true),
        (
            ", RequestID: , api error ThrottlingException: Rate exceeded",
            true,
        ),
        (", InternalServerException: ConflictException: busy", false),
    ] {
        let error = format!("operation error savingsplans: CreateSavingsPlan, {rest}");
        let may_resend = may_create_again("aws_savingsplans_savings_plan", &error);
        assert_eq!(may_resend, is_proof, "{error}");
    }
}

#[test]
fn what_is_not_listed_has_no_proof() {
    let error = "409: another operation is in progress";
    assert!(may_create_again("azurerm_subnet", error));
    assert!(may_create_again("postgresql_schema", "anything"));
    for unlisted in ["hcloud_server", "azurerm_new_thing", "restapi_object"] {
        assert!(!may_create_again(unlisted, error), "{unlisted}");
    }
}

#[test]
fn the_user_can_vouch_for_a_refusal_and_for_nothing_else() {
    assert!(may_create_again("hcloud_server", "E1042: busy"));
    for error in [
        "status 503: E1042",
        "E1042: EOF",
        "giving up after 3 attempts: E1042",
    ] {
        assert!(!may_create_again("hcloud_server", error), "{error}");
    }
    for never in [
        "aws_lambda_invocation",
        "helm_release",
        "azurerm_subscription",
    ] {
        assert!(!may_create_again(never, "E1042"), "{never}");
    }
}

#[test]
fn a_proof_can_depend_on_the_resource_and_on_its_provider() {
    let config_map = |metadata: Value| {
        let planned = json!({ "metadata": [metadata] });
        fail(json!({ "type": "kubernetes_config_map", "planned": planned, "error": "x" })).0
    };
    assert_eq!(
        config_map(json!({ "name": "a", "generate_name": "" })),
        None
    );
    let generated = config_map(json!({ "name": "?", "generate_name": "a-" }));
    assert_eq!(generated, Some(NotResent::NoProof));

    let rest = |provider: Value| {
        let error = "unexpected response code '409': {}";
        fail(
            json!({ "type": "restapi_object", "planned": {}, "provider": provider, "error": error }),
        )
    };
    assert_eq!(rest(json!({ "write_returns_object": true })).0, None);
    for provider in [
        json!({ "write_returns_object": false }),
        json!({ "write_returns_object": true, "retries": { "max_retries": 2 } }),
    ] {
        assert_eq!(rest(provider).0, Some(NotResent::NoProof));
    }
}

#[test]
fn not_found_may_come_from_a_redirect_to_the_new_object() {
    for setting in ["write_returns_object", "create_returns_object"] {
        let bar = |status: u16| {
            let error = format!("unexpected response code '{status}': {{}}");
            let provider = json!({ setting: true });
            fail(json!({ "type": "restapi_object", "planned": {}, "provider": provider, "error": error })).0
        };
        assert_eq!([404, 410].map(bar), [Some(NotResent::NoProof); 2]);
        assert_eq!([400, 403, 409, 412, 429].map(bar), [None; 5]);
    }
}

#[test]
fn terraform_must_record_a_new_object_or_a_new_id() {
    let database = |prior: Value, new: Value| {
        let case = json!({
            "type": "postgresql_database", "error": "tuple concurrently updated",
            "prior": prior, "planned": { "id": "a", "name": "b" }, "new": new,
        });
        fail(case).0
    };
    let made = Some(NotResent::MadeObject);
    assert_eq!(database(Value::Null, Value::Null), None);
    assert_eq!(database(Value::Null, json!({ "id": "b" })), made);
    assert_eq!(database(Value::Null, json!("?")), made);
    assert_eq!(database(json!({ "id": "a" }), json!({ "id": "a" })), None);
    assert_eq!(database(json!({ "id": "a" }), json!({ "id": "b" })), made);
}

#[test]
fn only_an_errors_status_and_known_code_are_shown() {
    let shown = |error| fail(json!({ "type": "any", "planned": {}, "error": error })).1;
    assert_eq!(
        shown("409: dummy-secret is taken"),
        "status 409, with no known sign"
    );
    assert_eq!(shown("dummy-secret: SlowDown"), "an error with SlowDown");
}

#[test]
fn a_method_from_the_environment_takes_the_proof_away() {
    let delete = |environment: Value| {
        let provider = json!({ "environment": environment });
        let error = "giving up after 1 attempt(s)";
        fail(json!({ "type": "restapi_object", "prior": {}, "provider": provider, "error": error }))
            .0
    };
    assert_eq!(delete(json!({ "HOME": "/" })), None);
    assert_eq!(
        delete(json!({ "REST_API_DESTROY_METHOD": "POST" })),
        Some(NotResent::NoProof)
    );
}
