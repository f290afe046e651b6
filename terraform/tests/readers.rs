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
fn a_flag_is_replaced_in_either_form() {
    let apply = read("-chdir=. apply -parallelism 3 -var a=b -parallelism=4 plan").unwrap();
    assert_eq!(
        (apply.value("parallelism"), apply.operand.as_deref()),
        (Some("4"), Some("plan"))
    );
    assert_eq!(
        apply.with_flag("parallelism", "9"),
        ["-chdir=.", "apply", "-parallelism=9", "-var", "a=b", "plan"]
    );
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
    let plan = r#"{"planned_values": {}, "resource_changes": [{"address": "a", "mode": "managed", "type": "postgresql_grant",
        "change": {"actions": ["update"], "before": {"database": ["a"]}, "after": {}, "after_unknown": {"database": [true]}}}]}"#;
    let rules = keylatch_config::Rules::new(Vec::new(), Default::default()).unwrap();
    fuzz::fuzz(&[plan], |text| {
        drop(keylatch_terraform::plan::explain(text, &rules))
    });
}
