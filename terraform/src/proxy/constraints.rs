//! Version constraints on providers, which Terraform does not check for one that it reattaches to.
//!
//! This only has to be sure when it says yes. Otherwise Terraform is asked.

use std::path::{Path, PathBuf};

use keylatch_order::terraform::Folder;
use serde_json::Value;

/// Whether every constraint that the stack or its modules put on these providers surely holds. Each
/// provider is its type and its version.
pub(super) fn surely_hold(directory: &Path, data: &Path, providers: &[(&str, &str)]) -> bool {
    let holds_in = |folder: PathBuf| {
        let Some(files) = Folder::files_that_mention(&folder, "version") else { return false };
        let mut declared = Vec::new();
        for file in &files {
            let required = blocks(file, "terraform")
                .flat_map(|settings| blocks(settings, "required_providers"));
            declared.extend(
                required.chain(blocks(file, "provider")).filter_map(Value::as_object).flatten(),
            );
        }
        let type_of = |local: &str| {
            let source = declared
                .iter()
                .filter(|(name, _)| *name == local)
                .find_map(|(_, entry)| entry["source"].as_str());
            source.unwrap_or(local).rsplit('/').next().unwrap_or_default().to_lowercase()
        };
        declared.iter().all(|(local, entries)| {
            let constraints = each(entries)
                .map(|entry| entry.get("version").unwrap_or(entry))
                .filter(|value| !value.is_object());
            let versions = providers.iter().filter(|(type_name, _)| *type_name == type_of(local));
            versions.into_iter().all(|(_, version)| {
                constraints
                    .clone()
                    .all(|text| text.as_str().and_then(|text| allows(text, version)) == Some(true))
            })
        })
    };
    module_folders(directory, data).into_iter().all(holds_in)
}

fn module_folders(directory: &Path, data: &Path) -> Vec<PathBuf> {
    let manifest = std::fs::read(data.join("modules/modules.json"))
        .ok()
        .and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    let listed = manifest
        .iter()
        .flat_map(|manifest| each(&manifest["Modules"]))
        .filter_map(|module| module["Dir"].as_str());
    let folders = std::collections::BTreeSet::from_iter(
        listed.chain(["."]).map(|folder| directory.join(folder)),
    );
    folders.into_iter().collect()
}

fn each(value: &Value) -> impl Iterator<Item = &Value> + Clone {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter()
}

fn blocks<'a>(body: &'a Value, name: &'a str) -> impl Iterator<Item = &'a Value> {
    each(body).filter_map(move |body| body.get(name)).flat_map(each)
}

/// `None` for anything but plain numbers, such as a pre-release.
fn allows(constraints: &str, version: &str) -> Option<bool> {
    let numbers = |text: &str| {
        text.trim()
            .split('.')
            .map(|part| part.parse::<u64>().ok())
            .collect::<Option<Vec<_>>>()
            .filter(|parts| parts.len() <= 3)
    };
    let padded = |parts: &[u64]| [0, 1, 2].map(|index| parts.get(index).copied().unwrap_or(0));
    let actual = padded(&numbers(version)?);
    let mut all_hold = true;
    for constraint in constraints.split(',') {
        let (operator, bound) = constraint.split_at(constraint.find(|c: char| c.is_ascii_digit())?);
        let parts = numbers(bound)?;
        let bound = padded(&parts);
        all_hold &= match operator.trim() {
            "" | "=" => actual == bound,
            "!=" => actual != bound,
            ">" => actual > bound,
            ">=" => actual >= bound,
            "<" => actual < bound,
            "<=" => actual <= bound,
            "~>" => actual >= bound && actual.starts_with(&parts[..(parts.len() - 1).max(1)]),
            _ => return None,
        };
    }
    Some(all_hold)
}

#[cfg(test)]
mod tests {
    use super::allows;

    #[test]
    fn constraints_are_read_as_terraform_reads_them_or_not_at_all() {
        for holds in
            ["3.2.4", "= 3.2.4", ">= 3", "~> 3.0", "~> 3.2.1", "~> 3", ">= 3.0, < 4.0, != 3.2.3"]
        {
            assert_eq!(allows(holds, "3.2.4"), Some(true), "{holds}");
        }
        for fails in ["3.2", "> 3.2.4", "~> 3.1.0", "~> 2.0", "~> 3.3", ">= 3.0, != 3.2.4"] {
            assert_eq!(allows(fails, "3.2.4"), Some(false), "{fails}");
        }
        for (constraint, version) in
            [(">= 3.0", "3.2.4-beta1"), ("3.2.4-beta1", "3.2.4"), ("^3", "3.2.4"), ("", "1.0.0")]
        {
            assert_eq!(allows(constraint, version), None, "{constraint}");
        }
    }
}
