//! No input makes a reader panic, and what it rewrites can be read again.

#[path = "../../tests/fuzz.rs"]
mod fuzz;

use fuzz::fuzz;
use keylatch_order::cloudformation::{self, Template};
use keylatch_order::terraform::{self, Document, Folder, Options};
use keylatch_order::{Json, Rules};

const RULES: &str = r#"[{"type": "kid*", "key": ["p", "q.r"], "where": {"p": "."}}, {"type": "kid", "key": "p", "limit": 2}, {"type": "kid", "key": "m", "match": "(.)"}]"#;
const STACK: &str = r#"{"locals": {"l": {"a": "${pa.x[0].id}"}, "e": "${merge(var.v, {\"a\" = \"b\"})}"}, "variable": {"v": {}},
  "module": {"m": {"source": "./m", "in": "${kid.a.id}"}}, "resource": {"pa": {"x": {}}, "kid": [{"a": {"p": "${local.l[\"a\"]}"}},
  {"b": {"p": "x-%{ if true }${ local.e.a }%{ endif }", "depends_on": ["kid.a"]}, "c": {"//": "x", "p": "${resource.pa.x[0].id}", "m": "é"}}]}}"#;
const TEMPLATE: &str = r#"{"Resources": {"A": {"Type": "kid", "Properties": {"p": {"Fn::Sub": ["${P.Arn}-${!x}${v}", {"v": {"Ref": "P"}}]}}},
  "B": {"Type": "kid", "DependsOn": "P", "Condition": "c", "Properties": {"p": {"Fn::If": ["c", {"Fn::GetAtt": "P.Arn"}, {"Fn::Join": ["", ["a"]]}]}}},
  "C": {"Type": "kid", "Properties": {"p": "a"}}, "P": {"Type": "pa"}, "Fn::ForEach::L": ["N", ["1"], {"R${N}": {"Type": "kid"}}]}}"#;
const SIBLING: &str = "locals {\n x = [for k, v in kid.a : \"${v}\"]\n}\ndata \"d\" \"e\" {\n y = <<E\n${kid.b.id}\nE\n lifecycle {\n postcondition { condition = true }\n }\n}\n";

fn order_stack(text: &str, rules: &Rules, folder: Folder) -> Option<String> {
    let json = Json::parse(text).ok()?;
    let options = Options {
        folder,
        allow_deferred_reads: false,
    };
    let siblings = options.folder.parse();
    let document = Document::read(&json, &siblings).ok()?;
    Some(terraform::rewrite(
        &document,
        &terraform::order(&document, rules, &options).ok()?,
    ))
}

fn order_template(text: &str, rules: &Rules) -> Option<String> {
    let json = Json::parse(text).ok()?;
    let template = Template::read(&json).ok()?;
    Some(cloudformation::rewrite(
        &template,
        &cloudformation::order(&template, rules).ok()?,
    ))
}

#[test]
fn stacks_and_templates() {
    let rules = Rules::parse(RULES).unwrap();
    let order = |text: &str| {
        [
            order_stack(text, &rules, Folder::default()),
            order_template(text, &rules),
        ]
    };
    assert!(order(STACK)[0].is_some() && order(TEMPLATE)[1].is_some());
    fuzz(&[STACK, TEMPLATE], |text| {
        for rewritten in order(text).into_iter().flatten() {
            Json::parse(&rewritten).map(drop).unwrap();
        }
    });
}

#[test]
fn sibling_files() {
    let rules = Rules::parse(RULES).unwrap();
    let folder = tempfile::tempdir().unwrap();
    fuzz(&[SIBLING], |text| {
        std::fs::write(folder.path().join("other.tf"), text).unwrap();
        order_stack(
            STACK,
            &rules,
            Folder::beside(&folder.path().join("main.tf.json")),
        );
    });
}

#[test]
fn rules_files() {
    fuzz(
        &[RULES, include_str!("../../tests/samples/rules-1.json")],
        |text| {
            if let Ok(rules) = Rules::parse(text) {
                order_stack(STACK, &rules, Folder::default());
            }
        },
    );
}

#[test]
fn the_stated_depth_is_the_real_limit() {
    let nested = |depth: usize| {
        let open = "[".repeat(depth - 4);
        let close = "]".repeat(depth - 4);
        format!(r#"{{"resource": {{"kid": {{"a": {{"p": "1", "x": {open}{close}}}}}}}}}"#)
    };
    assert!(
        order_stack(
            &nested(255),
            &Rules::parse(RULES).unwrap(),
            Folder::default()
        )
        .is_some()
    );
    for depth in [256, 1_000_000] {
        assert!(
            Json::parse(&nested(depth))
                .map(drop)
                .unwrap_err()
                .to_string()
                .contains("255")
        );
    }
}

#[test]
fn deep_expressions_do_not_overflow_the_stack() {
    let rules = Rules::parse(RULES).unwrap();
    let folder = tempfile::tempdir().unwrap();
    for (open, close) in [
        ("(", ")"),
        ("[", "]"),
        ("\"${", "}\""),
        ("!", ""),
        ("a ? b : ", ""),
        ("1 + ", ""),
    ] {
        let deep = format!("{}1{}", open.repeat(50_000), close.repeat(50_000));
        std::fs::write(
            folder.path().join("other.tf"),
            format!("locals {{\n x = {deep}\n}}\n"),
        )
        .unwrap();
        let stack =
            serde_json::json!({ "resource": { "kid": { "a": { "p": format!("${{{deep}}}") } } } });
        order_stack(
            &stack.to_string(),
            &rules,
            Folder::beside(&folder.path().join("main.tf.json")),
        );
    }
}
