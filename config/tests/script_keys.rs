//! The keys that a script is given, and each case in which it gets an error in their place.

use std::collections::BTreeMap;

use keylatch_config::rules::Attribute;
use keylatch_config::{File, Rules};

const SUBNET: &str = "/subscriptions/S/resourceGroups/Web/providers/Microsoft.Network/virtualNetworks/Main/subnets/a";

/// An empty value stands for null.
fn keys_for(rules: &str, type_name: &str, values: &[(&str, &str)]) -> Result<Vec<String>, String> {
    let rules = Rules::new(vec![File::parse(rules).unwrap().rules], Default::default()).unwrap();
    let mut members = BTreeMap::new();
    for (name, value) in values {
        let value = match *value {
            "" => Attribute::Null,
            text => Attribute::Text(text.into()),
        };
        members.insert((*name).to_owned(), value);
    }
    let found = rules.keys_for(type_name, &Attribute::Object(members));
    found.map_err(|why| why.to_string())
}

#[test]
fn a_script_gets_the_keys_of_every_rule() {
    let filter = "aws_cloudwatch_log_metric_filter";
    let own = r#"[{"type": "aws_*", "key": "name"}]"#;
    let values = [("log_group_name", "/aws/lambda/hook"), ("name", "errors")];
    assert_eq!(
        keys_for(own, filter, &values).unwrap(),
        ["errors", "log-group//aws/lambda/hook"]
    );
    // One of the two rules of a route is for a link to the network, and does not match a name.
    let values = [("project", "p"), ("network", "main")];
    assert_eq!(
        keys_for("[]", "google_compute_route", &values).unwrap(),
        ["projects/p/global/networks/main"]
    );
    let values = [("subnet_id", SUBNET), ("route_table_id", "")];
    assert_eq!(
        keys_for("[]", "azurerm_subnet_route_table_association", &values).unwrap(),
        ["vnet/web/main"]
    );
}

#[test]
fn a_script_never_gets_too_few_keys() {
    let link = "azurerm_subnet_route_table_association";
    let off = r#"[{"type": "azurerm_*", "enabled": false}]"#;
    let own = r#"[{"type": "kid", "key": "parent", "match": "^(x)"}]"#;
    let other_kind = [("parent_id", SUBNET), ("type", "Microsoft.Web/sites@1")];
    let cases: [(_, _, &[_], _); 8] = [
        ("[]", "aws_vpc", &[], "no rule covers"),
        (
            "[]",
            "postgresql_grant",
            &[("database", "app")],
            "no rule covers",
        ),
        (off, link, &[("subnet_id", SUBNET)], "no rule covers"),
        ("[]", link, &[("subnet_id", SUBNET)], "lack route_table_id;"),
        ("[]", "azapi_resource", &[], "lack parent_id and type;"),
        ("[]", "azapi_resource", &other_kind, "no rule gives a key"),
        (
            "[]",
            "aws_security_group",
            &[("id", "")],
            "no rule gives a key",
        ),
        (own, "kid", &[("parent", "y")], "does not match"),
    ];
    for (rules, type_name, values, expected) in cases {
        let error = keys_for(rules, type_name, values).unwrap_err();
        assert!(error.contains(expected), "{type_name}: {error}");
    }
}
