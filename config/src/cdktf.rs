//! Finding the stacks of a CDKTF project.

use std::path::{Path, PathBuf};

use serde_json::Value;

const PROJECT_FILE: &str = "cdktf.json";

/// The folders of the stacks, if `project` is a CDKTF project that has been synthesized.
pub(crate) fn stacks_of(project: &Path) -> Vec<PathBuf> {
    let Ok(bytes) = std::fs::read(project.join(PROJECT_FILE)) else {
        return Vec::new();
    };
    let settings: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let output = settings["output"].as_str().unwrap_or("cdktf.out");
    let entries = std::fs::read_dir(project.join(output).join("stacks"));
    let entries = entries.into_iter().flatten().flatten();
    let mut stacks = Vec::from_iter(entries.map(|entry| entry.path()));
    stacks.sort();
    stacks
}
