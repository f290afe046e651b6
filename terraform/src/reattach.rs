//! `TF_REATTACH_PROVIDERS`, which tells Terraform of providers that are running already.

use std::process::Command;

use serde_json::{Map, Value};

pub const REATTACH: &str = "TF_REATTACH_PROVIDERS";

/// The start of the name of a sidecar's folder, by which its entries are known.
pub const FOLDER_PREFIX: &str = "keylatch-proxy-";

/// The variable's value: an entry for each provider, by its source address.
pub type Entries = Map<String, Value>;

/// The variable's entries, without those of a wrapper that started this one through a provisioner.
/// `None` if it is not set, or not for us to read.
pub fn users_entries() -> Option<Entries> {
    let mut entries: Entries = serde_json::from_str(&std::env::var(REATTACH).ok()?).ok()?;
    entries.retain(|_, entry| {
        let address = entry["Addr"]["String"].as_str().unwrap_or_default();
        !address.contains(FOLDER_PREFIX)
    });
    Some(entries)
}

/// Leaves a command only the user's own entries. A provisioner inherits those of the apply that runs it.
pub fn without_outer_proxy(command: &mut Command) {
    match users_entries() {
        Some(entries) if entries.is_empty() => command.env_remove(REATTACH),
        Some(entries) => command.env(REATTACH, Value::Object(entries).to_string()),
        None => command,
    };
}
