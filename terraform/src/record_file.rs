//! Where the [`Record`] is kept: in Terraform's data folder, with one file for each workspace.
//!
//! Losing it does no harm, so no error here stops a command.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::decide::Record;
use crate::invocation::Invocation;

/// `None` for `test`, whose objects do not outlive it.
pub fn path_for(invocation: &Invocation) -> Option<PathBuf> {
    if invocation.subcommand == "test" {
        return None;
    }
    // A workspace's name is the user's text, and may be no file name.
    let workspace = invocation.workspace().unwrap_or_default();
    let name = hex::encode(&Sha256::digest(workspace)[..8]);
    Some(invocation.data.join(format!("keylatch-{name}.json")))
}

/// A record that is missing, damaged or of another version counts as empty.
pub fn load(path: Option<&Path>) -> Record {
    let bytes = path.and_then(|path| std::fs::read(path).ok());
    let record = bytes.and_then(|bytes| Record::parse(&bytes));
    record.unwrap_or_else(|| Record::new(fastrand::u128(..)))
}

#[cfg_attr(not(unix), allow(dead_code))]
pub fn save(path: &Path, record: &Record) -> io::Result<()> {
    if record.is_empty() {
        return std::fs::remove_file(path);
    }
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(&serde_json::to_vec(record)?)?;
    draft.persist(path)?;
    Ok(())
}
