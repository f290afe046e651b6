//! Finding every `keylatch.json` that counts for a folder.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::file::File;
use crate::terragrunt;

const FILE_NAME: &str = "keylatch.json";

/// A file that does not count, because anyone could have put it there.
#[derive(Debug, Clone)]
pub struct Skipped(PathBuf);

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} is skipped: it is someone else's, in a folder that anyone can write to; \
            to use it, name it in KEYLATCH_CONFIG",
            self.0
        )
    }
}

/// The files that a search found, the nearest first.
#[derive(Default)]
pub(crate) struct Found {
    pub files: Vec<File>,
    pub skipped: Vec<Skipped>,
}

/// Reads the files that count for `folder`, up to one that is a root.
pub(crate) fn search(folder: &Path, saved_plan: Option<&Path>) -> Result<Found, Error> {
    let mut found = Found::default();
    for folder in folders_to_search(folder, saved_plan) {
        let path = folder.join(FILE_NAME);
        // A broken link is an error to report, not an absence.
        if path.symlink_metadata().is_err() {
            continue;
        }
        if anyone_could_have_written(&path) {
            found.skipped.push(Skipped(path));
            continue;
        }
        let file = File::read(&path)?;
        let is_root = file.is_root;
        found.files.push(file);
        if is_root {
            break;
        }
    }
    Ok(found)
}

/// The folders from `folder` upwards, the nearest first, and last the one that has the saved plan.
fn folders_to_search(folder: &Path, saved_plan: Option<&Path>) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = folder.ancestors().map(Path::to_owned).collect();
    if let Some(unit) = terragrunt::unit_of(folder) {
        // Go up from Terragrunt's copy until the two ways meet, and then up from the unit.
        folders.retain(|above_copy| !unit.starts_with(above_copy));
        folders.extend(unit.ancestors().map(Path::to_owned));
    }
    let saved_plan = saved_plan.and_then(|plan| dunce::canonicalize(plan).ok());
    if let Some(beside_plan) = saved_plan.as_deref().and_then(Path::parent)
        && !folders.iter().any(|folder| folder == beside_plan)
    {
        folders.push(beside_plan.to_owned());
    }
    folders
}

/// Whether another user owns the file, in a folder such as `/tmp`. Root's files are trusted.
#[cfg(unix)]
fn anyone_could_have_written(path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    const OTHERS_MAY_WRITE: u32 = 0o002;

    let folder = path.parent().and_then(|folder| folder.metadata().ok());
    let is_open_to_all = folder.is_some_and(|folder| folder.mode() & OTHERS_MAY_WRITE != 0);
    let trusted = [0, rustix::process::geteuid().as_raw()];
    let file = path.symlink_metadata();
    is_open_to_all && file.is_ok_and(|file| !trusted.contains(&file.uid()))
}

/// Windows gives each user a temporary folder of their own.
#[cfg(not(unix))]
fn anyone_could_have_written(_: &Path) -> bool {
    false
}
