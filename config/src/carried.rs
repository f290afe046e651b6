//! The rules that `serialize(at="apply")` writes into a stack, in a comment of its JSON.
//!
//! This is a stored format. The top-level `"//"` has `"keylatch": {"version": 1, "rules": TEXT}`, where
//! `TEXT` is a rules file as a string. The stack also declares the variable `keylatch_wrapper`, whose
//! validation fails unless the wrapper sets it. A stack without that variable is read all the same.

use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::error::FileError;
use crate::file::File;
use crate::rules::RuleList;
use crate::text::BOM;

/// Why the rules that a stack carries cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum CarriedError {
    #[error("{}: a newer keylatch wrote this stack's rules; upgrade keylatch", .0.escape_debug())]
    Newer(String),
    #[error("{}: {}", .0.escape_debug(), .1)]
    Invalid(String, FileError),
}

/// The rules of the stack in `folder`. A file that cannot be read is left out, as it is by an apply.
pub fn carried_in(folder: &Path) -> Result<RuleList, CarriedError> {
    let mut all = RuleList::default();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_json_of_stack = name.ends_with(".tf.json") || name.ends_with(".tofu.json");
        if name.starts_with('.') || !is_json_of_stack {
            continue;
        }
        let bytes = fs::read(entry.path()).unwrap_or_default();
        let carried = carried_by(&name, &String::from_utf8_lossy(&bytes))?;
        all.append(carried.unwrap_or_default());
    }
    Ok(all)
}

/// The rules in one file of a stack. `None` if it has none, not even an empty list.
pub fn carried_by(name: &str, text: &str) -> Result<Option<RuleList>, CarriedError> {
    let Some(comment) = keylatch_comment(text) else {
        return Ok(None);
    };
    let rules = match comment["rules"].as_str() {
        Some(rules) if comment["version"] == 1 => rules,
        _ => return Err(CarriedError::Newer(name.into())),
    };
    match File::parse(rules) {
        Ok(file) => Ok(Some(file.rules)),
        Err(cause) => Err(CarriedError::Invalid(name.into(), cause)),
    }
}

fn keylatch_comment(text: &str) -> Option<Value> {
    #[derive(Deserialize)]
    struct Commented {
        #[serde(rename = "//")]
        comment: Value,
    }
    if !text.contains("\"keylatch\"") {
        return None;
    }
    let file: Commented = serde_json::from_str(text.trim_start_matches(BOM)).ok()?;
    file.comment.get("keylatch").cloned()
}
