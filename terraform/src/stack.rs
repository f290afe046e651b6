//! The text of a stack and of its modules, for the few questions that keylatch has before Terraform runs.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use hcl_edit::structure::Body;
use keylatch_config::rules::RuleList;
use keylatch_config::text::BOM;
use keylatch_config::{CarriedError, carried_by};
use serde::Deserialize;
use serde_json::Value;

use crate::invocation::Invocation;

/// In a saved plan, each module's files are in a folder that starts with this. The root has no more.
const MODULE_IN_PLAN: &str = "tfconfig/m-";

/// The files of a stack. One that cannot be read is left out, since Terraform will report it.
#[derive(Default)]
pub struct Stack {
    /// The root module comes first.
    pub(crate) modules: Vec<Vec<SourceFile>>,
    /// Whether the files are the copies that a saved plan carries.
    pub(crate) is_from_plan: bool,
}

/// One file of a stack's configuration.
pub(crate) struct SourceFile {
    pub name: String,
    pub text: String,
}

impl Stack {
    /// What the command will run: the saved plan's copy of the stack, or else the files on disk.
    pub(crate) fn of(invocation: &Invocation) -> Self {
        if let Some(plan) = invocation.saved_plan()
            && let Some(stack) = Self::in_plan(&plan)
        {
            return stack;
        }
        Self::on_disk(&invocation.directory, &invocation.data)
    }

    /// The root module in a folder, and the modules that `init` has recorded in `data`.
    pub(crate) fn on_disk(directory: &Path, data: &Path) -> Self {
        let mut stack = Self {
            modules: vec![files_in(directory)],
            is_from_plan: false,
        };
        for folder in module_folders(directory, data) {
            stack.modules.push(files_in(&folder));
        }
        stack
    }

    /// `None` if it is no zip file, as an encrypted plan of OpenTofu's is not.
    fn in_plan(plan: &Path) -> Option<Self> {
        let mut archive = zip::ZipArchive::new(std::fs::File::open(plan).ok()?).ok()?;
        let mut root = Vec::new();
        let mut others = Vec::new();
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index).ok()?;
            let Some(in_module) = entry.name().strip_prefix(MODULE_IN_PLAN) else {
                continue;
            };
            let is_in_root = in_module.starts_with('/');
            let name = format!("{}/{}", plan.display(), entry.name());
            let mut text = String::new();
            entry.read_to_string(&mut text).ok()?;
            let file = SourceFile { name, text };
            if is_in_root {
                root.push(file);
            } else {
                others.push(file);
            }
        }
        Some(Self {
            modules: vec![root, others],
            is_from_plan: true,
        })
    }

    /// Whether `word` stands anywhere in the stack, even in a comment.
    pub(crate) fn mentions(&self, word: &str) -> bool {
        self.modules
            .iter()
            .flatten()
            .any(|file| file.text.contains(word))
    }

    /// Whether a rule's type, which may end in `*`, stands anywhere in the stack as a word of its own.
    pub(crate) fn mentions_type(&self, pattern: &str) -> bool {
        let start = pattern.trim_end_matches('*');
        let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
        let has_it = |file: &SourceFile| {
            file.text.match_indices(start).any(|(at, _)| {
                let goes_on = file.text[at + start.len()..].starts_with(is_in_name);
                !file.text[..at].ends_with(is_in_name) && (pattern != start || !goes_on)
            })
        };
        self.modules.iter().flatten().any(has_it)
    }

    pub(crate) fn has_provisioner(&self) -> bool {
        self.modules
            .iter()
            .flatten()
            .any(SourceFile::may_have_provisioner)
    }

    /// The rules that `serialize` wrote into the stack. `None` if it wrote none, not even an empty list.
    pub fn carried_rules(&self) -> Result<Option<RuleList>, CarriedError> {
        let mut all: Option<RuleList> = None;
        for file in self.modules.first().into_iter().flatten() {
            if file.is_json()
                && let Some(rules) = carried_by(&file.name, &file.text)?
            {
                all.get_or_insert_default().append(rules);
            }
        }
        Ok(all)
    }
}

impl SourceFile {
    pub fn is_json(&self) -> bool {
        self.name.ends_with(".json")
    }

    pub fn as_hcl(&self) -> Option<Body> {
        self.text.trim_start_matches(BOM).parse().ok()
    }

    pub fn as_json<'a, T: Deserialize<'a>>(&'a self) -> Option<T> {
        serde_json::from_str(self.text.trim_start_matches(BOM)).ok()
    }

    /// When in doubt it says yes, which costs only speed.
    fn may_have_provisioner(&self) -> bool {
        if self.is_json() {
            return self.text.contains("\"provisioner\"");
        }
        if !self.text.contains("provisioner") {
            return false;
        }
        let Some(body) = self.as_hcl() else {
            return true;
        };
        body.blocks()
            .any(|block| block.body.has_blocks("provisioner"))
    }
}

/// The folders of the modules that `init` has recorded, each once.
fn module_folders(directory: &Path, data: &Path) -> BTreeSet<PathBuf> {
    let bytes = std::fs::read(data.join("modules/modules.json")).unwrap_or_default();
    let manifest: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let modules = manifest["Modules"].as_array().into_iter().flatten();
    let folders = modules.filter_map(|module| module["Dir"].as_str());
    folders
        .filter(|folder| *folder != ".")
        .map(|folder| directory.join(folder))
        .collect()
}

fn files_in(folder: &Path) -> Vec<SourceFile> {
    const ENDINGS: [&str; 4] = [".tf", ".tf.json", ".tofu", ".tofu.json"];
    let mut files = Vec::new();
    let Ok(entries) = folder.read_dir() else {
        return files;
    };
    for entry in entries.flatten() {
        let is_hidden = entry.file_name().to_string_lossy().starts_with('.');
        let name = entry.path().display().to_string();
        if is_hidden || !ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            continue;
        }
        if let Ok(bytes) = std::fs::read(entry.path()) {
            files.push(SourceFile {
                name,
                text: String::from_utf8_lossy(&bytes).into_owned(),
            });
        }
    }
    files
}
