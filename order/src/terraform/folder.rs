//! The files of a configuration, and of the modules that it calls.

use std::path::{Path, PathBuf};

use keylatch_config::text::read_text;
use serde_json::Value;

use super::hcl;
use crate::diagnostic::Diagnostic;
use crate::json::Json;

/// The files that Terraform or OpenTofu would load from one folder, each in the JSON syntax.
#[derive(Default)]
pub struct Folder {
    /// `None` for a stack that has no folder yet.
    path: Option<PathBuf>,
    /// The folder of the root module. `None` for a stack that has no folder yet.
    root: Option<PathBuf>,
    /// The names of the module calls that lead from the root module to here.
    calls: Vec<String>,
    /// Each file's name and text.
    files: Vec<(String, String)>,
    /// Files that could not be read.
    pub warnings: Vec<Diagnostic>,
}

fn is_configuration(name: &str) -> bool {
    const ENDS: [&str; 4] = [".tf", ".tf.json", ".tofu", ".tofu.json"];
    let is_hidden = name.starts_with('.');
    !is_hidden && ENDS.iter().any(|end| name.ends_with(end))
}

impl Folder {
    /// The other files beside `file`. A file that Terraform would not load has none.
    pub fn beside(file: &Path) -> Self {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        if !is_configuration(&name) {
            return Self::default();
        }
        let path = match file.parent() {
            Some(parent) if parent != Path::new("") => parent,
            _ => Path::new("."),
        };
        let mut folder = Self::read(path, |other| other != name);
        folder.root = Some(path.into());
        folder
    }

    /// The files that could be parsed, each with its name.
    pub fn parse(&self) -> Vec<(&str, Json<'_>)> {
        self.files
            .iter()
            .filter_map(|(name, text)| Some((name.as_str(), Json::parse(text).ok()?)))
            .collect()
    }

    /// The module that is called `name` here, if its source is local or `init` has fetched it.
    pub(super) fn module(&self, name: &str, source: &str) -> Option<Self> {
        let mut calls = self.calls.clone();
        calls.push(name.into());
        let path = if Path::new(source).is_absolute() {
            source.into()
        } else if source.starts_with("./") || source.starts_with("../") {
            self.path.as_ref()?.join(source)
        } else {
            installed_module(self.root.as_ref()?, &calls)?
        };
        let mut module = Self::read(&path, |_| true);
        if module.files.is_empty() || !module.warnings.is_empty() {
            return None;
        }
        module.root.clone_from(&self.root);
        module.calls = calls;
        Some(module)
    }

    /// `is_wanted` gets each file's name.
    fn read(path: &Path, is_wanted: impl Fn(&str) -> bool) -> Self {
        let mut folder = Self {
            path: Some(path.into()),
            ..Self::default()
        };
        let entries = match path.read_dir() {
            Ok(entries) => entries.flatten().filter(|entry| entry.path().is_file()),
            Err(error) => {
                let message = format!(
                    "its folder cannot be listed ({error}), so references through other files are not seen"
                );
                folder.warnings.push(Diagnostic::everywhere(message));
                return folder;
            }
        };
        let mut names =
            Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
        names.retain(|name| is_configuration(name) && is_wanted(name));
        names.sort();
        for name in names {
            match read_as_json(&path.join(&name)) {
                Ok(text) => folder.files.push((name, text)),
                Err(why) => folder.warnings.push(Diagnostic::new(
                    name.escape_debug().to_string(),
                    format!("it cannot be read ({why}), so references through it are not seen"),
                )),
            }
        }
        folder
    }
}

/// Where `init` has put the module that these calls lead to.
fn installed_module(root: &Path, calls: &[String]) -> Option<PathBuf> {
    let data = std::env::var_os("TF_DATA_DIR").unwrap_or(".terraform".into());
    let manifest = read_text(&root.join(data).join("modules/modules.json")).ok()?;
    let manifest: Value = serde_json::from_str(&manifest).ok()?;
    let key = calls.join(".");
    let entries = manifest["Modules"].as_array()?;
    let entry = entries.iter().find(|entry| entry["Key"] == key)?;
    Some(root.join(entry["Dir"].as_str()?))
}

/// A file of either syntax, as valid JSON.
fn read_as_json(path: &Path) -> Result<String, Diagnostic> {
    let whole = read_text(path).map_err(Diagnostic::everywhere)?;
    let text = whole.trim_start_matches('\u{feff}');
    let is_json = path
        .extension()
        .is_some_and(|extension| extension == "json");
    let in_json = if is_json {
        text.to_owned()
    } else {
        hcl::to_json(text)?
    };
    Json::parse(&in_json)?;
    Ok(in_json)
}
