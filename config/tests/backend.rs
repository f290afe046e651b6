//! What `"url": "backend"` stands for. tests/remote/test_backend.py has the real tools and stores.

use std::fs;
use std::path::Path;

use keylatch_config::{Stack, State};
use serde_json::{Value, json};

/// A folder as `terraform init` leaves it.
fn initialized(folder: &Path, kind: &str, settings: Value) -> Stack {
    fs::create_dir_all(folder.join(".terraform")).unwrap();
    let record = json!({ "version": 3, "backend": { "type": kind, "config": settings } });
    let path = folder.join(".terraform/terraform.tfstate");
    fs::write(path, record.to_string()).unwrap();
    stack_in(folder)
}

fn stack_in(folder: &Path) -> Stack {
    Stack {
        folder: folder.into(),
        saved_plan: None,
    }
}

fn url_of(kind: &str, settings: Value) -> String {
    let folder = tempfile::tempdir().unwrap();
    let stack = initialized(folder.path(), kind, settings);
    assert_eq!(stack.state(), State::Lockable(kind.into()));
    stack.resolve("backend").unwrap()
}

#[test]
fn each_backend_gives_its_place_and_its_settings() {
    let s3 = json!({
        "bucket": "team", "key": "web.tfstate", "profile": null, "token": "", "encrypt": true,
        "assume_role": { "role_arn": "a/b", "policy_arns": ["c&d"] },
    });
    assert_eq!(
        url_of("s3", s3),
        "s3://team/keylatch?as_backend=true\
        &assume_role.policy_arns.0=c%26d&assume_role.role_arn=a%2Fb&encrypt=true"
    );
    assert_eq!(
        url_of("gcs", json!({ "bucket": "team", "prefix": "web" })),
        "gs://team/keylatch?as_backend=true"
    );
    let azure = json!({ "container_name": "state", "storage_account_name": "team", "key": "web" });
    assert_eq!(
        url_of("azurerm", azure),
        "az://state/keylatch?as_backend=true&storage_account_name=team"
    );
    assert_eq!(
        url_of("pg", json!({ "conn_str": "host=db", "schema_name": "web" })),
        "postgres://?as_backend=true&conn_str=host%3Ddb"
    );
}

#[test]
fn a_relative_path_starts_at_the_stack() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("key.json"), "{}").unwrap();
    let settings = json!({ "bucket": "team", "credentials": "key.json" });
    let url = initialized(folder.path(), "gcs", settings).resolve("backend");
    let url = url.unwrap();
    let (_, path) = url.split_once("credentials=").unwrap();
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    assert_eq!(Path::new(&*path), folder.path().join("key.json"));
}

#[test]
fn without_a_backend_to_lock_in_it_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |stack: &Stack| stack.resolve("backend").unwrap_err().to_string();
    let stack = stack_in(folder.path());
    assert_eq!(stack.state(), State::Local);
    assert!(refusal(&stack).contains("has recorded no backend"));
    assert_eq!(stack.resolve("s3://other").unwrap(), "s3://other");

    initialized(folder.path(), "local", json!({}));
    assert_eq!(stack.state(), State::Local);
    assert!(refusal(&stack).contains(r#"cannot lock in the "local" backend"#));

    initialized(folder.path(), "http", json!({ "password": "secret" }));
    assert_eq!(stack.state(), State::Remote("http".into()));
    assert!(refusal(&stack).contains(r#"cannot lock in the "http" backend"#));

    let record = folder.path().join(".terraform/terraform.tfstate");
    fs::write(record, r#"{"backend": "secret"#).unwrap();
    assert!(refusal(&stack).ends_with("is not valid JSON; run init again"));
}

#[test]
fn a_cdktf_project_stands_for_its_stacks_if_they_agree() {
    let project = tempfile::tempdir().unwrap();
    fs::write(project.path().join("cdktf.json"), r#"{"output": "out"}"#).unwrap();
    let add = |name: &str, bucket: &str| {
        let folder = project.path().join("out/stacks").join(name);
        initialized(&folder, "s3", json!({ "bucket": bucket, "key": name }));
        stack_in(project.path()).resolve("backend")
    };
    add("api", "team").unwrap();
    let url = add("web", "team").unwrap();
    assert_eq!(url, "s3://team/keylatch?as_backend=true");
    let refusal = add("data", "other").unwrap_err().to_string();
    assert!(refusal.contains("have their state in different places"));
}
