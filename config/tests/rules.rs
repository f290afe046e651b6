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
            members
                .iter()
                .map(|(name, value)| (name.clone(), state(value)))
                .collect(),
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
        assert!(
            !claims.whole_types.is_empty(),
            "a misfit must leave a wider key"
        );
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
        (
            json!({ "key": "id" }),
            vec!["/subscriptions/s/clusters/c/databases/d"],
        ),
        (
            json!({ "key": "id", "match": "^(.*)/Databases/" }),
            vec!["/subscriptions/s/clusters/c"],
        ),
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
        (
            json!({ "key": "n", "where": { "name": "^A", "n": "8" } }),
            vec![],
        ),
        (
            json!({ "key": "n", "sensitive": true }),
            vec!["sha256:7902699be42c8a8e46fbbb4501726517e86b22c56a189f7625a6da49081b2451"],
        ),
    ];
    for (mut rule, expected) in cases {
        rule["type"] = "a_*".into();
        assert_eq!(
            keys(json!([rule]), "a_b", planned.clone()).unwrap(),
            expected,
            "{rule}"
        );
    }
}

#[test]
fn only_a_users_rule_can_fail_a_resource() {
    let planned = json!({ "user_assigned_identity_id": "secret", "name": "n" });
    let run = |rules| {
        keys(
            rules,
            "azurerm_federated_identity_credential",
            planned.clone(),
        )
    };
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
fn a_users_rule_adds_to_the_built_in_ones_and_only_enabled_takes_one_away() {
    let kind = "aws_security_group_rule";
    let own = json!({ "type": kind, "key": "description" });
    let wide = json!({ "type": "aws_*", "key": "description" });
    let off = json!({ "type": kind, "enabled": false });
    let all_off = json!({ "type": "aws_*", "enabled": false });
    let disabled = json!({ "type": kind, "key": "description", "enabled": false });
    let cases = [
        (json!([own]), vec!["own", "sg-1"]),
        (json!([wide]), vec!["own", "sg-1"]),
        (json!([off]), vec![]),
        (json!([disabled]), vec![]),
        (json!([off, own]), vec!["own"]),
        (json!([own, all_off]), vec!["own"]),
        (json!([wide, all_off]), vec!["own"]),
        (json!([wide, off]), vec![]),
    ];
    for (rules, expected) in cases {
        let planned = json!({ "security_group_id": "sg-1", "description": "own" });
        let found = keys(rules.clone(), kind, planned).unwrap();
        assert_eq!(found, expected, "{rules}");
    }
    let only_disabled = parse(r#"[{"type": "a", "key": "b", "enabled": false}]"#);
    assert_eq!(only_disabled.of_user().count(), 0);
}

#[test]
fn built_in_rules_see_one_parent_behind_its_spellings() {
    for name in [
        "f",
        "f:live",
        "arn:aws:lambda:us-east-1:123456789012:function:f:live",
    ] {
        assert_eq!(
            keys(
                json!([]),
                "aws_lambda_function_event_invoke_config",
                json!({ "function_name": name })
            )
            .unwrap(),
            ["lambda-function/f"]
        );
    }
    assert_eq!(
        keys(
            json!([]),
            "github_repository_file",
            json!({ "repository": "Repo", "branch": null })
        )
        .unwrap(),
        ["github-repository/repo"]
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
        assert!(rules.is_unordered("aws_route.legacy"));
        let at_synth = rules.clone().at_synth();
        assert!(at_synth.for_type("google_org_policy_policy").is_empty());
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
        (
            r#"{"signs": {"conflict": ["("]}}"#,
            "not a regular expression",
        ),
        ("# why\n[]", "comment"),
        ("[\u{200b}]", "U+200B"),
        ("[{\u{201c}type\u{201d}: 1}]", "quot"),
        (r#"[{"type": "a", "key": "b"} {}]"#, "comma"),
        (
            r#"[{"type": "a", "key": "b", "limit": "2"}]"#,
            "remove the quotes",
        ),
        (r#"[{"type": "a*b", "key": "b"}]"#, "only at its end"),
        (
            r#"[{"type": "a", "key": "b", "match": "x"}]"#,
            "needs a group",
        ),
        (
            r#"[{"type": "a", "key": "b", "where": {"c": "("}}]"#,
            "not a regular expression",
        ),
        (r#"{"rule": []}"#, "unknown field"),
        (r#"{"type": "a", "key": "b"}"#, "must be a list"),
    ];
    for (text, cause) in mistakes {
        let error = File::parse(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn as_and_ignore_case_shape_a_key() {
    let planned = json!({ "group": "Web", "name": "{1}/A", "id": "/Subscriptions/S/Nets/N1", "arn": "arn:Fn" });
    let cases = [
        (
            json!({ "key": ["group", "name"], "as": "{2} in {1}" }),
            "{1}/A in Web",
        ),
        (
            json!({ "key": "group", "as": "{x}{{1}}", "ignore_case": true }),
            "{x}{web}",
        ),
        (
            json!({ "key": "id", "match": "/(\\w+)/Nets/(\\w+)(/x)?", "as": "{2}@{1}{3}" }),
            "n1@s",
        ),
        (
            json!({ "key": "arn", "match": ":(Fn)", "ignore_case": true }),
            "fn",
        ),
        (json!({ "key": [], "as": "Fixed" }), "Fixed"),
    ];
    for (mut rule, expected) in cases {
        rule["type"] = json!("a_b");
        assert_eq!(
            keys(json!([rule]), "a_b", planned.clone()).unwrap(),
            [expected]
        );
    }
    for (template, why) in [
        (json!("{2}"), "as has {2}"),
        (json!("{0}"), "as has {0}"),
        (json!(1), "as must"),
    ] {
        let text = json!([{ "type": "a_b", "key": "name", "as": template }]).to_string();
        assert!(File::parse(&text).unwrap_err().to_string().contains(why));
    }
}

#[test]
fn siblings_name_their_parent_in_one_way() {
    let subnet = "/subscriptions/S/resourceGroups/Web/providers/Microsoft.Network/virtualNetworks/Main/subnets/a";
    let link =
        |name| format!("https://www.googleapis.com/compute/v1/projects/p/global/networks/{name}");
    let [a, b] = [
        "projects/p/global/networks/a",
        "projects/p/global/networks/b",
    ];
    let cases = [
        (
            "azurerm_subnet",
            json!({ "resource_group_name": "WEB", "virtual_network_name": "main" }),
            vec!["vnet/web/main"],
        ),
        (
            "azurerm_subnet_route_table_association",
            json!({ "subnet_id": subnet }),
            vec!["vnet/web/main"],
        ),
        (
            "google_compute_network_peering",
            json!({ "network": link("a"), "peer_network": b }),
            vec![a, b],
        ),
        (
            "google_compute_route",
            json!({ "project": "p", "network": "a" }),
            vec![a],
        ),
        (
            "google_compute_route",
            json!({ "project": "other", "network": link("a") }),
            vec![a],
        ),
        (
            "google_compute_router_nat",
            json!({ "project": "p", "region": "?", "router": "r" }),
            vec!["cloud-router/p//r"],
        ),
        (
            "azuread_application_password",
            json!({ "application_id": "/applications/AB" }),
            vec!["entra-application/ab"],
        ),
        (
            "azurerm_federated_identity_credential",
            json!({ "parent_id": "?", "user_assigned_identity_id": "i" }),
            vec!["i"],
        ),
        ("aws_security_group", json!({ "id": "sg-1" }), vec!["sg-1"]),
        // A parent that is being made has no rival, and must not wait for others of its type.
        ("aws_security_group", json!({ "id": "?" }), vec![]),
        (
            "google_sql_database_instance",
            json!({ "project": "p", "name": "?" }),
            vec![],
        ),
    ];
    for (type_name, planned, expected) in cases {
        assert_eq!(
            keys(json!([]), type_name, planned).unwrap(),
            expected,
            "{type_name}"
        );
    }
}

#[test]
fn every_built_in_rule_is_whole() {
    let rules = parse("[]").at_synth();
    let mut ids = std::collections::BTreeSet::new();
    for rule in rules.of_keylatch() {
        assert!(
            ids.insert(&rule.id) && !rule.why.is_empty() && rule.source.starts_with("https://")
        );
        // A user's rule is checked for gaps that have no value.
        let mut written = json!({ "type": rule.type_name, "key": rule.key, "match": rule.capture, "as": rule.template });
        written
            .as_object_mut()
            .unwrap()
            .retain(|_, value| !value.is_null());
        File::parse(&json!([written]).to_string()).unwrap();
    }
    assert!(ids.len() > 150);
}

#[test]
fn a_parent_has_one_key() {
    let id = |end| format!("/subscriptions/S/resourceGroups/Web/providers/Microsoft.{end}");
    let machine = id("Compute/virtualMachines/One");
    let state = json!({
        "function_name": "hook",
        "virtual_machine_id": machine,
        "cluster_name": "Logs",
        "cluster_id": id("Kusto/clusters/Logs"),
        "type": "Microsoft.Network/virtualNetworks/subnets@2024-05-01",
        "parent_id": id("Network/virtualNetworks/Main"),
    });
    let cases = [
        ("aws_lambda_permission", "lambda-function/hook"),
        (
            "aws_lambda_function_event_invoke_config",
            "lambda-function/hook",
        ),
        ("azurerm_virtual_machine_data_disk_attachment", "vm/web/one"),
        ("azurerm_virtual_machine_extension", "vm/web/one"),
        (
            "azurerm_virtual_machine_gallery_application_assignment",
            "vm/web/one",
        ),
        (
            "azurerm_kusto_cluster_customer_managed_key",
            "kusto-cluster/logs",
        ),
        (
            "azurerm_kusto_cluster_managed_private_endpoint",
            "kusto-cluster/logs",
        ),
        ("azapi_resource", "vnet/web/main"),
    ];
    for (type_name, expected) in cases {
        let found = keys(json!([]), type_name, state.clone()).unwrap();
        assert_eq!(found, [expected], "{type_name}");
    }
}

/// Such a key would make strangers wait: every stack of a company, or things that only share a name.
#[test]
fn no_built_in_key_at_apply_is_a_constant_or_a_bare_name() {
    for rule in parse("[]").of_keylatch() {
        let last = rule.key.last().expect(&rule.id);
        let is_unique = last.ends_with("_id") || last == "id";
        assert!(is_unique || rule.template.is_some(), "{}", rule.id);
    }
}

#[test]
fn what_the_provider_runs_together_takes_no_key() {
    let rules = parse("[]");
    for type_name in [
        "aws_cloudformation_stack_set_instance",
        "aws_vpc_security_group_ingress_rule",
        "postgresql_grant",
        "postgresql_role",
    ] {
        assert!(rules.for_type(type_name).is_empty(), "{type_name}");
    }

    let id = |end| format!("/subscriptions/S/resourceGroups/Web/providers/Microsoft.Network/{end}");
    let link = state(&json!({
        "network_interface_id": id("networkInterfaces/one"),
        "network_security_group_id": id("networkSecurityGroups/front"),
    }));
    let keys_of = |prior, planned| {
        let type_name = "azurerm_network_interface_security_group_association";
        Vec::from_iter(rules.claims(type_name, prior, planned).keys.into_keys())
    };
    assert_eq!(
        keys_of(&Attribute::Null, &link),
        ["nic/web/one", "nsg/web/front"]
    );
    assert_eq!(keys_of(&link, &Attribute::Null), ["nic/web/one"]);
}

#[test]
fn a_network_takes_the_keys_of_what_its_inline_subnets_attach() {
    let id = |end| format!("/subscriptions/S/resourceGroups/Web/providers/Microsoft.Network/{end}");
    let inline = json!([
        { "security_group": id("networkSecurityGroups/Front"), "route_table_id": "" },
        { "security_group": "", "route_table_id": id("routeTables/Out") },
    ]);
    let cases = [
        (
            inline,
            vec!["nsg/web/front", "route-table/web/out", "vnet/web/main"],
        ),
        (json!([]), vec!["vnet/web/main"]),
        // With subnets as resources of their own, the provider fills the list in later.
        (json!("?"), vec!["vnet/web/main"]),
    ];
    for (subnets, expected) in cases {
        let planned = json!({ "resource_group_name": "web", "name": "main", "subnet": subnets });
        let mut found = keys(json!([]), "azurerm_virtual_network", planned).unwrap();
        found.sort();
        assert_eq!(found, expected);
    }
}
