//! Writing a backend's settings as a store's URL.

use std::collections::BTreeMap;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::record::Record;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Settings that say where in the store the state is, or how Terraform treats it. The store is given
/// all the others, and refuses one that it does not know.
const ONLY_FOR_THE_STATE: &str = "key prefix workspace_key_prefix schema_name table_name index_name \
    snapshot encryption_key kms_encryption_key state_tags lock_tags use_lockfile dynamodb_table dynamodb_endpoint iam_endpoint \
    allowed_account_ids forbidden_account_ids max_retries retry_mode timeout_seconds \
    skip_credentials_validation skip_region_validation skip_requesting_account_id \
    skip_schema_creation skip_table_creation skip_index_creation use_legacy_workflow";

/// Settings that can name a file.
const PATHS: &str = "shared_config_files shared_credentials_file shared_credentials_files \
    custom_ca_bundle web_identity_token_file credentials client_id_file_path \
    client_secret_file_path oidc_token_file_path";

/// Settings that tell one store from another.
const PLACE: [&str; 8] = [
    "/bucket",
    "/container_name",
    "/storage_account_name",
    "/environment",
    "/endpoint",
    "/endpoints/s3",
    "/storage_custom_endpoint",
    "/conn_str",
];

/// Values by name. A nested one has a name such as `assume_role.role_arn` or `shared_config_files.0`.
type Parameters = BTreeMap<String, String>;

/// `None` for a backend in which keylatch cannot lock.
pub(super) fn of(record: &Record) -> Option<String> {
    let mut parameters = Parameters::new();
    for (name, value) in record.settings.as_object()? {
        if !is_in(ONLY_FOR_THE_STATE, name) {
            add(&mut parameters, name, value, &record.folder);
        }
    }
    let mut in_bucket = |scheme: &str, setting: &str| {
        let bucket = escape(&parameters.remove(setting)?);
        Some(format!("{scheme}://{bucket}/keylatch"))
    };
    let place = match record.kind.as_str() {
        "s3" => in_bucket("s3", "bucket")?,
        "gcs" => in_bucket("gs", "bucket")?,
        "azurerm" => in_bucket("az", "container_name")?,
        "pg" => "postgres://".into(),
        _ => return None,
    };
    let mut url = format!("{place}?as_backend=true");
    for (name, value) in &parameters {
        url.push_str(&format!("&{}={}", escape(name), escape(value)));
    }
    Some(url)
}

pub(super) fn same_place(one: &Record, other: &Record) -> bool {
    let text = |record: &Record, path| record.settings.pointer(path)?.as_str().map(String::from);
    one.kind == other.kind
        && PLACE
            .iter()
            .all(|path| text(one, path) == text(other, path))
}

fn add(parameters: &mut Parameters, name: &str, value: &Value, folder: &Path) {
    let text = match value {
        Value::Null => return,
        Value::Object(fields) => {
            for (field, value) in fields {
                add(parameters, &format!("{name}.{field}"), value, folder);
            }
            return;
        }
        Value::Array(items) => {
            for (index, value) in items.iter().enumerate() {
                add(parameters, &format!("{name}.{index}"), value, folder);
            }
            return;
        }
        Value::String(text) if text.is_empty() => return,
        Value::String(text) if name.split('.').any(|part| is_in(PATHS, part)) => {
            existing_file(text, folder).unwrap_or(text.clone())
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    parameters.insert(name.into(), text);
}

/// The whole path of the file that Terraform would find, since the store is opened from another folder.
fn existing_file(text: &str, folder: &Path) -> Option<String> {
    let path = match text.strip_prefix("~/") {
        Some(in_home) => std::env::home_dir()?.join(in_home),
        None => folder.join(text),
    };
    path.is_file().then(|| path.to_string_lossy().into_owned())
}

fn is_in(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|each| each == name)
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}
