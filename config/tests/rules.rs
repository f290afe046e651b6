//! Rules files, and the keys that they give inside an apply.

use keylatch_config::rules::{Attribute, Misfit};
use keylatch_config::{File, Rules};
use serde_json::{Value, json};

/// `"?"` is a value that is not known yet.
fn state(value: &Value) -> Attribute {
    match value {
        Value::Null => Attribute::Null,
        Value::String(text) if text == "?" => Attribute::Unknown,
        Value::String(text) => Attribute::Text(text.clone()),
        Value::Array(list) => Attribute::List(list.iter().map(state).collect()),
        Value::Object(members) => Attribute::Object(
            members.iter().map(|(name, value)| (name.clone(), state(value))).collect(),
        ),
        other => Attribute::Text(other.to_string()),
    }
}

fn parse(text: &str) -> Rules {
    Rules::new(vec![File::parse(text).unwrap().rules], Default::default()).unwrap()
}

fn keys(rules: Value, type_name: &str, planned: Value) -> Result<Vec<String>, Misfit> {
    let mut claims =
        parse(&rules.to_string()).claims(type_name, &Attribute::Null, &state(&planned));
    if let Some(misfit) = claims.misfits.pop() {
        assert!(!claims.whole_types.is_empty(), "a misfit must leave a wider key");
        return Err(misfit);
    }
    let unknown = claims.unknown.iter().map(|rule| format!("unknown {rule}"));
    Ok(claims.keys.into_keys().chain(unknown).collect())
}

/// Scripts hold these keys too, and so do other versions of keylatch on other machines.
#[test]
fn keys_at_apply_are_pinned() {
    let planned = json!({ "id": "/Subscriptions/S/Clusters/C/Databases/D", "name": "A/b", "n": 7, "later": "?", "unset": null, "empty": "", "nets": [{ "id": "x" }, { "id": "y" }] });
    let cases = [
        (json!({ "key": "name" }), vec!["A/b"]),
        (json!({ "key": "id" }), vec!["/subscriptions/s/clusters/c/databases/d"]),
        (json!({ "key": "id", "match": "^(.*)/Databases/" }), vec!["/subscriptions/s/clusters/c"]),
        (json!({ "key": ["name", "n", "unset"] }), vec!["A%2Fb/7/"]),
        (json!({ "key": "nets.id" }), vec!["x", "y"]),
        (json!({ "key": "nets.1.id" }), vec!["y"]),
        (json!({ "key": [] }), vec!["a_*"]),
        (json!({ "key": "later" }), vec!["unknown a_*"]),
        (json!({ "key": "unset" }), vec![]),
        (json!({ "key": "empty" }), vec![]),
        (json!({ "key": ["empty", "unset"] }), vec![]),
        (json!({ "key": ["name", "empty"] }), vec!["A%2Fb/"]),
        (json!({ "key": "n", "where": { "name": "^A" } }), vec!["7"]),
        (json!({ "key": "n", "where": { "name": "^A", "n": "8" } }), vec![]),
        (
            json!({ "key": "n", "sensitive": true }),
            vec!["sha256:7902699be42c8a8e46fbbb4501726517e86b22c56a189f7625a6da49081b2451"],
        ),
    ];
    for (mut rule, expected) in cases {
        rule["type"] = "a_*".into();
        assert_eq!(keys(json!([rule]), "a_b", planned.clone()).unwrap(), expected, "{rule}");
    }
}

#[test]
fn only_a_users_rule_can_fail_a_resource() {
    let planned = json!({ "user_assigned_identity_id": "secret", "name": "n" });
    let run = |rules| keys(rules, "azurerm_federated_identity_credential", planned.clone());
    assert_eq!(run(json!([])).unwrap(), ["secret"]);
    assert!(
        run(json!([{ "type": "azurerm_*", "key": "parent_id" }]))
            .unwrap_err()
            .to_string()
            .ends_with("It has: name, user_assigned_identity_id")
    );
    let unmatched = run(json!([{ "type": "azurerm_*", "key": "user_assigned_identity_id", "match": "(x)", "sensitive": true }])).unwrap_err().to_string();
    assert!(unmatched.contains("does not match") && !unmatched.contains("secret"));
}

#[test]
fn built_in_rules_see_one_parent_behind_its_spellings() {
    for name in ["f", "f:live", "arn:aws:lambda:us-east-1:123456789012:function:f:live"] {
        assert_eq!(
            keys(
                json!([]),
                "aws_lambda_function_event_invoke_config",
                json!({ "function_name": name })
            )
            .unwrap(),
            ["f"]
        );
    }
    assert_eq!(
        keys(json!([]), "github_repository_file", json!({ "repository": "Repo", "branch": null }))
            .unwrap(),
        ["repo"]
    );
}

#[test]
fn the_pinned_rules_file_opens_however_it_was_saved() {
    let sample = include_str!("../../tests/samples/rules-1.json");
    for text in [
        sample.to_owned(),
        format!("\u{feff}{}", sample.replace('\n', "\r\n")),
        format!(r#"{{"rules": {sample}}}"#),
        sample.replace(": ", ":\u{a0}"),
    ] {
        let rules = parse(&text);
        assert!(
            rules.is_unordered("aws_route.legacy")
                && rules.at_apply("google_org_policy_policy").next().is_none()
        );
        let claims = rules.claims(
            "example_file",
            &Attribute::Null,
            &state(&json!({ "repository": "r", "settings": [{ "branch": "b" }] })),
        );
        assert_eq!(Vec::from_iter(claims.keys), [("r/b".into(), 2)]);
    }
}

#[test]
fn each_mistake_in_a_rules_file_is_named() {
    let mistakes = [
        (" \n", "empty"),
        ("// nothing", "empty"),
        (r#"{"url": ""}"#, "not empty"),
        (r#"{"signs": {"conflict": ["("]}}"#, "not a regular expression"),
        ("# why\n[]", "comment"),
        ("[\u{200b}]", "U+200B"),
        ("[{\u{201c}type\u{201d}: 1}]", "quot"),
        (r#"[{"type": "a", "key": "b"} {}]"#, "comma"),
        (r#"[{"type": "a", "key": "b", "limit": "2"}]"#, "remove the quotes"),
        (r#"[{"type": "a*b", "key": "b"}]"#, "only at its end"),
        (r#"[{"type": "a", "key": "b", "match": "x"}]"#, "needs a group"),
        (r#"[{"type": "a", "key": "b", "where": {"c": "("}}]"#, "not a regular expression"),
        (r#"{"rule": []}"#, "unknown field"),
        (r#"{"type": "a", "key": "b"}"#, "must be a list"),
    ];
    for (text, cause) in mistakes {
        let error = File::parse(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}
