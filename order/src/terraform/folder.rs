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
    /// The folder of the root module, and the names of the calls that lead from there to here.
    root: Option<(PathBuf, String)>,
    files: Vec<(String, String)>,
    /// Files that could not be read.
    pub warnings: Vec<Diagnostic>,
}

fn is_configuration(name: &str) -> bool {
    let is_ignored = name.starts_with('.');
    !is_ignored
        && [".tf", ".tf.json", ".tofu", ".tofu.json"]
            .iter()
            .any(|end| name.ends_with(end))
}

impl Folder {
    /// The other files beside `file`. A file that Terraform would not load has none.
    pub fn beside(file: &Path) -> Self {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let path = file
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        if is_configuration(&name) {
            Self {
                root: Some((path.into(), String::new())),
                ..Self::read(path, |other| other != name)
            }
        } else {
            Self::default()
        }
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
        let root = self
            .root
            .as_ref()
            .map(|(root, calls)| (root.clone(), format!("{calls}.{name}")));
        let installed = || {
            let (root, calls) = root.as_ref()?;
            let data = root.join(std::env::var_os("TF_DATA_DIR").unwrap_or(".terraform".into()));
            let manifest: Value =
                serde_json::from_str(&read_text(&data.join("modules/modules.json")).ok()?).ok()?;
            let entry = manifest["Modules"]
                .as_array()?
                .iter()
                .find(|entry| entry["Key"] == calls[1..])?;
            Some(root.join(entry["Dir"].as_str()?))
        };
        let path = match source {
            _ if Path::new(source).is_absolute() => source.into(),
            _ if source.starts_with("./") || source.starts_with("../") => {
                self.path.as_ref()?.join(source)
            }
            _ => installed()?,
        };
        Some(Self {
            root,
            ..Self::read(&path, |_| true)
        })
        .filter(|module| !module.files.is_empty() && module.warnings.is_empty())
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
                folder.warnings.push(Diagnostic::new("", format!("its folder cannot be listed ({error}), so references through other files are not seen")));
                return folder;
            }
        };
        let mut names =
            Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
        names.sort();
        for name in names
            .into_iter()
            .filter(|name| is_configuration(name) && is_wanted(name))
        {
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
