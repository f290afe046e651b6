//! A private temporary folder that does not pile up when its process is killed.
//!
//! The owner keeps a file in the folder locked. Whoever makes the next folder of the same kind removes
//! those whose file is no longer locked.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::fork::UnsharedFile;
use crate::key::random_seed;

const OWNER_FILE: &str = "owner";

/// A folder that only this user can enter. Dropping it removes the folder.
pub struct Scratch {
    path: PathBuf,
    _owner: UnsharedFile,
}

impl Scratch {
    /// Makes a folder in `parent` whose name starts with `prefix`.
    pub fn create(parent: &Path, prefix: &str) -> io::Result<Self> {
        Self::remove_abandoned(parent, prefix);
        let path = parent.join(format!("{prefix}{:012x}", random_seed()[0] >> 16));
        private_folder().create(&path)?;
        match take_ownership(&path) {
            Ok(owner) => Ok(Self {
                path,
                _owner: owner,
            }),
            Err(error) => {
                let _ = fs::remove_dir_all(&path);
                Err(error)
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Removes this user's folders of one kind whose owners have died.
    pub fn remove_abandoned(parent: &Path, prefix: &str) {
        for entry in parent.read_dir().into_iter().flatten().flatten() {
            let is_of_kind = entry.file_name().to_string_lossy().starts_with(prefix);
            if is_of_kind && owner_of(&entry.path()) == Owner::Dead {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }

    /// Whether `path` is such a folder of this user's, and its owner lives.
    pub(crate) fn is_alive(path: &Path) -> bool {
        owner_of(path) == Owner::Alive
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

fn take_ownership(folder: &Path) -> io::Result<UnsharedFile> {
    let owner = UnsharedFile::open(|| File::create_new(folder.join(OWNER_FILE)))?;
    owner.lock()?;
    // While the file is empty, others know that it may not be locked yet.
    (&*owner).write_all(b"\n")?;
    owner.share_if_asked()?;
    Ok(owner)
}

/// Whether the process that made a scratch folder still runs.
#[derive(PartialEq)]
enum Owner {
    Alive,
    Dead,
    /// The folder is gone, is someone else's, or is still being made.
    Unknown,
}

fn owner_of(folder: &Path) -> Owner {
    let found = folder.symlink_metadata();
    if !found.is_ok_and(|found| found.is_dir() && is_private(&found)) {
        return Owner::Unknown;
    }
    let Ok(file) = File::open(folder.join(OWNER_FILE)) else {
        return Owner::Unknown;
    };
    if !file.metadata().is_ok_and(|found| found.len() > 0) {
        return Owner::Unknown;
    }
    match file.try_lock_shared() {
        Ok(()) => Owner::Dead,
        Err(TryLockError::WouldBlock) => Owner::Alive,
        Err(TryLockError::Error(_)) => Owner::Unknown,
    }
}

/// Makes folders that only this user can enter.
pub(crate) fn private_folder() -> DirBuilder {
    #[cfg_attr(not(unix), allow(unused_mut))]
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
}

/// Whether a folder is this user's, and closed to everyone else.
#[cfg(unix)]
pub(crate) fn is_private(folder: &fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    folder.uid() == rustix::process::geteuid().as_raw() && folder.mode() & 0o077 == 0
}

/// Elsewhere a user's home and temporary folder are private already.
#[cfg(not(unix))]
pub(crate) fn is_private(_: &fs::Metadata) -> bool {
    true
}
