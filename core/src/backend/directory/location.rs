//! Which directory to lock in, and whether it can be used.

use std::path::{Path, PathBuf};

use super::files::{DirectoryLock, create_private, explain, invalid};
use crate::backend::interface::{BackendError, BackendErrorKind};
use crate::scratch::is_private;

/// The directory that `path` names or, for `None`, `$KEYLATCH_DIR` or else `.keylatch/locks` in the
/// user's home. Also returns whether it is the last of those. It touches no file.
pub fn find_directory(path: Option<&Path>) -> Result<(PathBuf, bool), BackendError> {
    let refuse = |why: String| BackendError::new(BackendErrorKind::Directory, why);
    let from_env = std::env::var_os("KEYLATCH_DIR").filter(|path| !path.is_empty());
    let Some(path) = path.map(Path::to_owned).or(from_env.map(PathBuf::from)) else {
        let home = std::env::home_dir();
        let home = home.ok_or_else(|| {
            refuse("there is no home directory for the locks; set KEYLATCH_DIR".into())
        })?;
        return Ok((home.join(".keylatch").join("locks"), true));
    };
    match url_scheme(&path.to_string_lossy()) {
        // The rest of it may hold a password.
        Some(scheme) => Err(refuse(format!(
            "the lock directory is a {scheme}:// URL, not a path; to lock there use Locks.connect, --url or KEYLATCH_URL"
        ))),
        None => Ok((path, false)),
    }
}

/// Path types fold `//` into `/`, so one slash is enough. One letter is a Windows drive.
fn url_scheme(path: &str) -> Option<&str> {
    let (scheme, rest) = path.trim_start().split_once(':')?;
    let is_scheme = scheme.len() > 1
        && scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    (is_scheme && rest.starts_with(['/', '\\'])).then_some(scheme)
}

/// Finds the directory, creates it if need be, and fails now if it cannot be used. Returns its one
/// true path.
pub fn prepare_directory(path: Option<&Path>) -> Result<PathBuf, BackendError> {
    let (path, must_be_private) = find_directory(path)?;
    let prepare = || {
        create_private(&path)?;
        let path = path.canonicalize()?;
        if must_be_private && !is_private(&path.metadata()?) {
            return Err(invalid(
                "others have access to it; make it yours, with mode 700".into(),
            ));
        }
        DirectoryLock::try_take(&path)?;
        Ok(path)
    };
    prepare().map_err(|error| explain(&path, &error))
}
