//! Finding the unit of which Terragrunt has made a copy, and the copies of a unit.
//!
//! Terragrunt runs Terraform in `DOWNLOADS/UNIT/SOURCE`, which can lie outside the repository. It tells
//! Terraform nothing of where the unit is, but `UNIT` is a hash of the unit's path. So the unit is the
//! folder with that hash, at or below the one in which Terragrunt was started.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sha1::{Digest, Sha1};
use walkdir::{DirEntry, WalkDir};

use crate::processes;

/// Terragrunt leaves this in the top folder of a copy.
const MARK: &str = ".terragrunt-source-version";

/// Bounds the search, in case Terragrunt was started in a home directory.
const MOST_ENTRIES: usize = 200_000;

/// The unit, if `folder` is in Terragrunt's copy of one. If the unit cannot be found, the folder in
/// which Terragrunt was started stands in for it.
pub(crate) fn unit_of(folder: &Path) -> Option<PathBuf> {
    let copy = folder
        .ancestors()
        .find(|folder| folder.join(MARK).exists())?;
    let hash = copy.parent()?.file_name()?;
    // By default the copy is inside the unit.
    if let Some(unit) = copy.ancestors().find(|folder| has_hash(folder, hash)) {
        return Some(unit.into());
    }
    let starts = start_folders();
    let unit = starts.iter().find_map(|start| find_below(start, hash));
    unit.or(starts.into_iter().next())
}

/// Every folder in the copies of `unit`. Terraform runs in one of them, which the unit's source names.
pub(crate) fn folders_in_copies_of(unit: &Path) -> Vec<PathBuf> {
    let named = ["TG_DOWNLOAD_DIR", "TERRAGRUNT_DOWNLOAD"].map(std::env::var_os);
    let named = named.into_iter().flatten().find(|path| !path.is_empty());
    let downloads = unit.join(named.unwrap_or(".terragrunt-cache".into()));
    let is_worth_entering = |entry: &DirEntry| {
        entry.file_type().is_dir() && !entry.file_name().to_string_lossy().starts_with('.')
    };
    let copies = WalkDir::new(downloads.join(hash_of(unit))).sort_by_file_name();
    let folders = copies.into_iter().filter_entry(is_worth_entering);
    folders.flatten().map(DirEntry::into_path).collect()
}

fn hash_of(folder: &Path) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha1::digest(folder.as_os_str().as_encoded_bytes()))
}

fn has_hash(folder: &Path, hash: &OsStr) -> bool {
    *hash == *hash_of(folder)
}

fn find_below(start: &Path, hash: &OsStr) -> Option<PathBuf> {
    let is_worth_entering = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_hidden = name.starts_with('.') && name != ".terragrunt-stack";
        entry.depth() == 0 || !(is_hidden || name == "node_modules")
    };
    let entries = WalkDir::new(start)
        .into_iter()
        .filter_entry(is_worth_entering)
        .take(MOST_ENTRIES);
    let mut folders = entries.flatten().filter(|entry| entry.file_type().is_dir());
    folders
        .find(|entry| has_hash(entry.path(), hash))
        .map(DirEntry::into_path)
}

/// Where Terragrunt may have been started, the surest first. It passes on the `$PWD` that it was given.
fn start_folders() -> Vec<PathBuf> {
    let inherited = std::env::var_os("PWD").map(PathBuf::from);
    let working_dir = std::env::var_os("TG_WORKING_DIR").unwrap_or_default();
    let starts = working_folder_of_terragrunt().into_iter().chain(inherited);
    starts
        .filter_map(|start| dunce::canonicalize(start.join(&working_dir)).ok())
        .collect()
}

/// That of the nearest ancestor process that is named terragrunt. Only Linux shows it.
fn working_folder_of_terragrunt() -> Option<PathBuf> {
    let terragrunt = processes::lineage().find(|process| process.name.starts_with("terragrunt"));
    terragrunt?.working_folder
}
