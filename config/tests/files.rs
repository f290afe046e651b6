//! Finding the files, and adding them up.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use keylatch_config::{Config, File, Rules};
use serde_json::Value;

/// Writes each file below a new folder, which is a root so that no real file counts.
fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
    let top = tempfile::tempdir().unwrap();
    fs::write(top.path().join("keylatch.json"), r#"{"root": true}"#).unwrap();
    for (name, text) in files {
        let path = top.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    top
}

fn found_from(top: &Path, folder: &str, plan: Option<&str>) -> Vec<PathBuf> {
    let top = top.canonicalize().unwrap();
    let config = Config::find(
        &top.join(folder),
        plan.map(|plan| top.join(plan)).as_deref(),
    )
    .unwrap();
    let folder_of = |file: &File| {
        file.path
            .parent()
            .unwrap()
            .strip_prefix(&top)
            .unwrap()
            .to_owned()
    };
    config.files.iter().map(folder_of).collect()
}

fn rules_of(nearer: &str, farther: &str) -> Rules {
    let files = [nearer, farther]
        .map(|text| File::parse(text).unwrap())
        .into();
    Config {
        files,
        ..Config::default()
    }
    .rules(Default::default())
    .unwrap()
}

fn keys_for(rules: &Rules, type_name: &str) -> Vec<String> {
    rules
        .for_type(type_name)
        .iter()
        .flat_map(|rule| rule.key.clone())
        .collect()
}

#[test]
fn every_file_counts_up_to_a_root_and_git_ends_nothing() {
    let top = tree(&[
        ("a/keylatch.json", "[]"),
        ("a/b/.git", ""),
        ("a/b/c/keylatch.json", "[]"),
    ]);
    assert_eq!(
        found_from(top.path(), "a/b/c", None),
        ["a/b/c", "a", ""].map(PathBuf::from)
    );
    fs::write(top.path().join("a/keylatch.json"), r#"{"root": true}"#).unwrap();
    assert_eq!(
        found_from(top.path(), "a/b/c", None),
        ["a/b/c", "a"].map(PathBuf::from)
    );
}

#[test]
fn a_file_beside_the_saved_plan_counts() {
    let top = tree(&[
        ("stack/main.tf", ""),
        ("artifact/plan", ""),
        ("artifact/keylatch.json", "[]"),
    ]);
    fs::remove_file(top.path().join("keylatch.json")).unwrap();
    assert_eq!(
        found_from(top.path(), "stack", Some("artifact/plan")),
        [PathBuf::from("artifact")]
    );
}

#[cfg(unix)]
#[test]
fn only_someone_elses_file_in_an_open_folder_is_skipped() {
    use std::os::unix::fs::{PermissionsExt, chown};
    let top = tree(&[("open/keylatch.json", "[]")]);
    let open = top.path().join("open");
    fs::set_permissions(&open, fs::Permissions::from_mode(0o1777)).unwrap();
    assert_eq!(found_from(top.path(), "open", None).len(), 2);
    // Only root can give a file away, and CI runs as root.
    if chown(open.join("keylatch.json"), Some(12345), None).is_ok() {
        let config = Config::find(&open, None).unwrap();
        assert_eq!((config.files.len(), config.skipped.len()), (1, 1));
        fs::set_permissions(&open, fs::Permissions::from_mode(0o755)).unwrap();
        assert_eq!(found_from(top.path(), "open", None).len(), 2);
    }
}

#[test]
fn the_rules_of_all_files_add_up_unless_a_nearer_one_switches_them_off() {
    let rules = rules_of(
        r#"[{"type": "a_near", "key": "near"}, {"type": "b", "enabled": false}, {"type": "c_on", "key": "on"}]"#,
        r#"[{"type": "a_*", "key": "far"}, {"type": "b", "key": "far"}, {"type": "c_*", "enabled": false}]"#,
    );
    assert_eq!(keys_for(&rules, "a_near"), ["near", "far"]);
    assert_eq!(keys_for(&rules, "a_other"), ["far"]);
    assert!(keys_for(&rules, "b").is_empty());
    assert_eq!(keys_for(&rules, "c_on"), ["on"]);
    assert_eq!(keys_for(&rules, "aws_appsync_resolver"), ["api_id"]);
    assert_eq!(rules.of_user().count(), 3);
}

#[test]
fn each_setting_comes_from_the_nearest_file_that_has_it() {
    let files = [
        r#"{"learn": false}"#,
        r#"{"learn": true, "resend_for": 1.5}"#,
    ];
    let config = Config {
        files: files.map(|text| File::parse(text).unwrap()).into(),
        ..Config::default()
    };
    assert!(!config.learns());
    assert_eq!(config.resend_for(), Duration::from_millis(1500));
    assert_eq!(config.raise_parallelism(), None);
}

#[test]
fn comments_trailing_commas_and_a_schema_are_allowed() {
    let text = "\u{feff}// why\r\n{\t\"$schema\": \"x\", /* and */ \"rules\": [{\"type\": \"a\", \"key\": \"b//c\",},],}";
    assert_eq!(File::parse(text).unwrap().rules.rules[0].key, ["b//c"]);
}

/// The parser names every field that it knows when it meets one that it does not.
#[test]
fn the_json_schema_has_exactly_the_fields_that_the_parser_knows() {
    let schema: Value = serde_json::from_str(include_str!("../keylatch.schema.json")).unwrap();
    for (definition, text) in [("settings", r#"{"?": 1}"#), ("rule", r#"[{"?": 1}]"#)] {
        let error = File::parse(text).unwrap_err().to_string();
        let mut known = Vec::from_iter(error.split_once("; use ").unwrap().1.split(", "));
        known.sort();
        let described = schema["definitions"][definition]["properties"]
            .as_object()
            .unwrap();
        assert_eq!(Vec::from_iter(described.keys()), known);
    }
}
