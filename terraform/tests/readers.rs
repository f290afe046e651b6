//! Terraform's command line and settings files, read as Terraform reads them.

#[path = "../../tests/fuzz.rs"]
mod fuzz;

use std::ffi::OsString;

use keylatch_terraform::{Invocation, Settings};

const SETTINGS: [&str; 4] = [
    "plugin_cache_dir = \"/a b\"",
    "\u{feff}# plugin_cache_dir = \"/no\"\r\n\"plugin_cache_dir\"=\"/a b\" // mine\r\n",
    "credentials \"h\" { plugin_cache_dir = \"/no\" }\n/* { */ disable_checkpoint = true plugin_cache_dir = \"/a\\u0020b\"",
    r#"{"provider_installation": [{"dev_overrides": {"a/b": "/c"}}], "plugin_cache_dir": "/a b"}"#,
];

fn read(line: &str) -> Option<Invocation> {
    Invocation::read(&Vec::from_iter(line.split(' ').map(OsString::from)))
}

#[test]
fn the_cache_is_found_in_every_spelling() {
    for text in SETTINGS {
        let mut settings = Settings::default();
        settings.add(text);
        assert_eq!(settings.cache, Some("/a b".into()), "{text}");
    }
}

#[test]
fn a_flag_counts_only_where_terraform_takes_it_for_one() {
    let upgrades = |line: &str| read(line).unwrap().is_set("upgrade");
    assert!(
        [
            "init -upgrade",
            "init --upgrade=1",
            "init -var a=b -upgrade"
        ]
        .into_iter()
        .all(upgrades)
    );
    let others = [
        "init -backend-config=key=pre-upgrade",
        "init -backend-config -upgrade",
        "init -upgrade -upgrade=false",
    ];
    assert!(!others.into_iter().any(upgrades));
}

#[test]
fn a_flag_is_added_after_the_others_and_only_where_that_is_sure() {
    let with_flag = |line: &str| {
        let args = read(line).unwrap().with_flag("n", "9")?;
        Some(args.join(" ".as_ref()).into_string().unwrap())
    };
    for (line, expected) in [
        ("apply", Some("apply -n=9")),
        (
            "-chdir=. apply -n=3 -var -n=4 plan",
            Some("-chdir=. apply -n=3 -var -n=4 -n=9 plan"),
        ),
        ("apply -lock -- -plan", Some("apply -lock -n=9 -- -plan")),
        (
            "apply -new=x plan -no-color",
            Some("apply -new=x -n=9 plan -no-color"),
        ),
        ("apply -new x", None),
        ("apply -var", None),
    ] {
        assert_eq!(with_flag(line).as_deref(), expected, "{line}");
    }
    assert_eq!(read("apply -- -plan").unwrap().operand.unwrap(), "-plan");
}

#[test]
fn no_input_makes_a_reader_panic() {
    fuzz::fuzz(&SETTINGS, |text| Settings::default().add(text));
    fuzz::fuzz(
        &[
            "-chdir=. apply -var a=b -- -x",
            "init -upgrade=true -plugin-dir",
        ],
        |line| {
            read(line).map(|invocation| invocation.with_flag("var", "1"));
        },
    );
    let plan = r#"{"planned_values": {}, "resource_changes": [{"address": "a", "mode": "managed", "type": "aws_security_group_rule",
        "change": {"actions": ["update"], "before": {"security_group_id": ["a"]}, "after": {}, "after_unknown": {"security_group_id": [true]}}}]}"#;
    let rules = keylatch_config::Rules::new(Vec::new(), Default::default()).unwrap();
    fuzz::fuzz(&[plan], |text| {
        drop(keylatch_terraform::plan::explain(text, &rules))
    });
}
