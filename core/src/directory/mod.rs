//! A lock for every process on this machine, on the operating system's file locks.
//!
//! Each request is one numbered file, which its process keeps locked for as long as it holds or
//! waits. Who holds is not written down: it follows from the files that are still locked, by the
//! same rules as within a process. So a process that dies has left every queue, at that instant.
//! `docs/processes.md` describes the format.

mod clerk;
mod files;
mod record;
mod verdict;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use clerk::{ForkGuard, before_fork, share_with_children};

use crate::Error;
use crate::reach::Seam;
use crate::table::{Settings, Table};

static TABLES: Mutex<BTreeMap<PathBuf, Arc<Table>>> = Mutex::new(BTreeMap::new());

/// These locks are `std`'s for the same reason as in `wait/thread.rs`.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// This process's one table for a directory, which is created if need be. `None` is the default
/// directory: `$KEYLATCH_DIR`, or `.keylatch/locks` in the user's home.
pub fn open_directory(path: Option<&Path>) -> Result<(PathBuf, Arc<Table>), Error> {
    let from_env = std::env::var_os("KEYLATCH_DIR").filter(|path| !path.is_empty());
    let path = match path.map(Path::to_owned).or(from_env.map(PathBuf::from)) {
        Some(path) => files::prepare(&path, false),
        None => match std::env::home_dir() {
            Some(home) => files::prepare(&home.join(".keylatch").join("locks"), true),
            None => Err("there is no home directory for the locks; set KEYLATCH_DIR".into()),
        },
    };
    let path = path.map_err(Error::Unavailable)?;
    let directory = clerk::Directory::open(&path).map_err(Error::Unavailable)?;
    let new = || Arc::new(Table::new(Settings::default()).reaching(Seam::new(Arc::new(directory))));
    let table = lock(&TABLES).entry(path.clone()).or_insert_with(new).clone();
    Ok((path, table))
}
