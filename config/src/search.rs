//! Finding every `keylatch.json` that counts for a folder.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use crate::cdktf::{self, LINK_FILE, Link};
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
    /// The stack's CDKTF project, if that named a store when the stack was synthesized.
    pub project_with_url: Option<PathBuf>,
}

/// Reads the files that count for `folder`, up to one that is a root.
pub(crate) fn search(folder: &Path, saved_plan: Option<&Path>) -> Result<Found, Error> {
    let link = Link::read(folder).map_err(|why| Error::Link(folder.join(LINK_FILE), why))?;
    let origin = match &link {
        Some(link) => Some(link.project.clone()).filter(|project| project.is_dir()),
        None => terragrunt::unit_of(folder).or_else(|| cdktf::project_that_runs(folder)),
    };
    let mut found = read_files(folders_to_search(folder, origin, saved_plan))?;
    found.project_with_url = link.filter(|link| link.has_url).map(|link| link.project);
    Ok(found)
}

/// Makes the files that count in `project` count for the CDKTF stack that is synthesized into `stack`.
pub fn link_to_project(stack: &Path, project: &Path) -> Result<(), Error> {
    let link = || -> io::Result<()> {
        let project = dunce::canonicalize(project)?;
        let has_url = match read_files(folders_to_search(&project, None, None)) {
            Ok(found) if found.files.is_empty() => return remove_if_there(&stack.join(LINK_FILE)),
            Ok(found) => found.files.iter().any(|file| file.url.is_some()),
            // The command that needs the file will say what is wrong with it.
            Err(_) => false,
        };
        fs::create_dir_all(stack)?;
        Link::write(&dunce::canonicalize(stack)?, &project, has_url)
    };
    link().map_err(|why| Error::Link(stack.join(LINK_FILE), why))
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(why) if why.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

fn read_files(folders: Vec<PathBuf>) -> Result<Found, Error> {
    let mut found = Found::default();
    for folder in folders {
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
/// `origin` is the Terragrunt unit or the CDKTF project that `folder` was made from.
fn folders_to_search(
    folder: &Path,
    origin: Option<PathBuf>,
    saved_plan: Option<&Path>,
) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = folder.ancestors().map(Path::to_owned).collect();
    if let Some(origin) = origin {
        // Go up from the folder until the two ways meet, and then up from the origin.
        folders.retain(|above| !origin.starts_with(above));
        folders.extend(origin.ancestors().map(Path::to_owned));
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
