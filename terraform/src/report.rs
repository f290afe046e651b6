//! What happened in one command, and saving that in `$KEYLATCH_REPORT`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use keylatch_config::variables;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::decide::Summary;
use crate::invocation::Invocation;

/// The JSON of the report. `docs/apply.md` describes its fields.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    /// The stack's folder.
    pub stack: String,
    pub workspace: String,
    /// Why nothing was locked, if nothing could be.
    pub not_locking: Option<String>,
    pub files: Vec<String>,
    /// A path, or a URL without its secrets.
    pub place: Option<String>,
    pub changes_locked: usize,
    pub waits: Vec<LongWait>,
    pub lost_keys: BTreeSet<String>,
    /// The types of the rules in the stack's own `keylatch.json` that it has no resource of.
    pub unmatched_rules: BTreeSet<String>,
    #[serde(flatten)]
    pub summary: Summary,
}

/// A change that waited long for another process.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LongWait {
    #[serde(rename = "type")]
    pub type_name: String,
    pub key: String,
    pub seconds: f64,
    /// Who was in the way.
    pub behind: Vec<String>,
}

/// The report cannot be written.
#[derive(Debug, thiserror::Error)]
#[error("cannot write the report {0:?}: {1}; check KEYLATCH_REPORT")]
pub struct ReportError(PathBuf, io::Error);

impl Report {
    pub fn new(invocation: &Invocation) -> Self {
        Self {
            stack: invocation.directory.display().to_string(),
            workspace: invocation.workspace().unwrap_or("default".into()),
            ..Self::default()
        }
    }

    /// Writes the report, if the user has asked for one.
    pub fn save(&self) -> Result<(), ReportError> {
        let Some(path) = variables::REPORT.get().map(PathBuf::from) else {
            return Ok(());
        };
        self.write_to(&path)
            .map_err(|error| ReportError(path, error))
    }

    /// Fails if the report is asked for in a place that cannot be written.
    pub fn check_can_be_saved() -> Result<(), ReportError> {
        let Some(path) = variables::REPORT.get().map(PathBuf::from) else {
            return Ok(());
        };
        if is_stream(&path) {
            return Ok(());
        }
        draft_beside(&target_of(&path))
            .map(drop)
            .map_err(|error| ReportError(path, error))
    }

    /// The file gets the newest report. One of another stack that is there moves to a file beside it.
    fn write_to(&self, path: &Path) -> io::Result<()> {
        let text = serde_json::to_string_pretty(self)? + "\n";
        if is_stream(path) {
            let mut stream = File::options().append(true).open(path)?;
            return stream.write_all(text.as_bytes());
        }
        let path = target_of(path);
        let mut whole = draft_beside(&path)?;
        whole.write_all(text.as_bytes())?;

        // Stacks that end together take turns here. Windows cannot lock a folder.
        let folder = whole.path().parent().map(File::open);
        if let Some(Ok(folder)) = &folder {
            let _ = folder.lock();
        }
        let own_name = name_beside(&path, &self.stack, &self.workspace);
        if let Some(other_name) = name_for_content_of(&path).filter(|name| *name != own_name) {
            std::fs::rename(&path, other_name)?;
        }
        let _ = std::fs::remove_file(own_name);
        whole.persist(path)?;
        Ok(())
    }
}

/// Where the report that is in a file would move to. `None` if the file has no report.
fn name_for_content_of(path: &Path) -> Option<PathBuf> {
    let report: Value = serde_json::from_slice(&std::fs::read(path).ok()?).ok()?;
    let (stack, workspace) = (report["stack"].as_str()?, report["workspace"].as_str()?);
    Some(name_beside(path, stack, workspace))
}

/// Such as `report.3f2a9c1b.json` for `report.json`.
fn name_beside(path: &Path, stack: &str, workspace: &str) -> PathBuf {
    let hash = Sha256::digest(format!("{stack}\0{workspace}"));
    let mut extension = std::ffi::OsString::from(hex::encode(&hash[..4]));
    if let Some(own) = path.extension() {
        extension.push(".");
        extension.push(own);
    }
    path.with_extension(extension)
}

/// Whether the path leads to a pipe or a device, which must be written to and not replaced.
fn is_stream(path: &Path) -> bool {
    let is_special = |found: std::fs::Metadata| !found.is_file() && !found.is_dir();
    let is_descriptor = path.starts_with("/dev/fd") || path.parent() == Some(Path::new("/dev"));
    is_descriptor || path.metadata().is_ok_and(is_special)
}

/// The file that a link leads to, so that the link itself stays.
fn target_of(path: &Path) -> PathBuf {
    match std::fs::read_link(path) {
        Ok(target) => path.with_file_name("").join(target),
        Err(_) => path.into(),
    }
}

/// A new file that can take the place of `path` in one step.
fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    if path.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let path = std::path::absolute(path)?;
    NamedTempFile::new_in(path.parent().unwrap_or(&path))
}
