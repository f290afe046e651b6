//! `TF_REATTACH_PROVIDERS`, which tells Terraform of providers that are running already.

use serde_json::{Map, Value};

pub const REATTACH: &str = "TF_REATTACH_PROVIDERS";

/// The start of the name of a sidecar's folder, by which its entries are known.
pub(super) const FOLDER_PREFIX: &str = "keylatch-proxy-";

/// The variable's entries, without those of a wrapper that started this one through a provisioner.
/// `None` if it is not set, or not for us to read.
pub fn users_entries() -> Option<Map<String, Value>> {
    let mut entries: Map<_, _> = serde_json::from_str(&std::env::var(REATTACH).ok()?).ok()?;
    entries.retain(|_, entry| {
        !entry["Addr"]["String"].as_str().is_some_and(|address| address.contains(FOLDER_PREFIX))
    });
    Some(entries)
}
