//! Finding the rules. Without any, nothing is proxied.

use std::io::Read;
use std::path::{Path, PathBuf};

use keylatch_order::rules::Config;
use serde::Deserialize;

/// The rules for the stack in `directory`: from `$KEYLATCH_CONFIG` or else the nearest `keylatch.json`,
/// and from what `serialize` wrote into the stack. A saved plan carries its own copy of the stack.
pub fn find_rules(directory: &Path, saved_plan: Option<&Path>) -> Result<Option<Config>, String> {
    let named =
        std::env::var_os("KEYLATCH_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
    let mut config =
        named.or_else(|| nearest_file(directory)).map(|path| Config::read(&path)).transpose()?;
    let stack_files = saved_plan.and_then(files_in_plan).unwrap_or_else(|| files_in(directory));
    for (name, text) in stack_files {
        if let Some(carried) =
            carried_rules(&text).map_err(|why| format!("{}: {why}", name.escape_debug()))?
        {
            config.get_or_insert_default().entries.extend(carried.entries);
        }
    }
    Ok(config)
}

/// Outside a repository only the stack's own folder counts: a file further up could be anyone's.
fn nearest_file(directory: &Path) -> Option<PathBuf> {
    let depth = directory.ancestors().position(|folder| folder.join(".git").exists()).unwrap_or(0);
    let candidates =
        directory.ancestors().take(depth + 1).map(|folder| folder.join("keylatch.json"));
    // A broken link is an error to report, not an absence.
    candidates.into_iter().find(|path| path.symlink_metadata().is_ok())
}

fn files_in(directory: &Path) -> Vec<(String, String)> {
    let paths = directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let stacks = paths.filter(|path| path.to_string_lossy().ends_with(".tf.json"));
    stacks
        .filter_map(|path| Some((path.display().to_string(), std::fs::read_to_string(path).ok()?)))
        .collect()
}

/// `None` if it is no zip file, as an encrypted plan of OpenTofu's is not.
fn files_in_plan(plan: &Path) -> Option<Vec<(String, String)>> {
    let mut archive = zip::ZipArchive::new(std::fs::File::open(plan).ok()?).ok()?;
    let is_stack = |name: &&str| name.starts_with("tfconfig/m-/") && name.ends_with(".tf.json");
    let mut files = Vec::new();
    for name in Vec::from_iter(archive.file_names().filter(is_stack).map(String::from)) {
        let mut text = String::new();
        archive.by_name(&name).ok()?.read_to_string(&mut text).ok()?;
        files.push((format!("{name} in {}", plan.display()), text));
    }
    Some(files)
}

fn carried_rules(text: &str) -> Result<Option<Config>, String> {
    #[derive(Deserialize)]
    struct Stack {
        #[serde(rename = "//")]
        comment: serde_json::Value,
    }
    // Terraform reports a file that is no JSON.
    let stack = text
        .contains("\"keylatch\"")
        .then(|| serde_json::from_str::<Stack>(text.trim_start_matches('\u{feff}')).ok())
        .flatten();
    let Some(carried) = stack.as_ref().and_then(|stack| stack.comment.get("keylatch")) else {
        return Ok(None);
    };
    match carried["rules"].as_str() {
        Some(rules) if carried["version"] == 1 => {
            Config::parse(rules).map(Some).map_err(|error| error.to_string())
        }
        _ => Err("a newer keylatch wrote this stack's rules; upgrade keylatch".into()),
    }
}
