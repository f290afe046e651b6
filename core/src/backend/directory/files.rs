//! The directory's lock, and claim files.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::record::{self, Name, RELEASED_MARK};
use crate::backend::interface::{BackendError, BackendErrorKind, ClaimRecord};
use crate::fork::UnsharedFile;
use crate::key::Key;
use crate::scratch::private_folder;

const FORMAT_FILE: &str = "keylatch.format";
const FORMAT: &[u8] = b"keylatch locks 1\n";

/// How a file is locked.
#[derive(Clone, Copy)]
enum Mode {
    Shared,
    Exclusive,
}

/// On Windows nobody else can read a file that is locked exclusively, so there the roles swap: the
/// owner shares, and those who check on it do not.
const OWNER_SHARES: bool = cfg!(windows);
const CHECKERS_MODE: Mode = if OWNER_SHARES {
    Mode::Exclusive
} else {
    Mode::Shared
};

pub(super) fn explain(directory: &Path, error: &io::Error) -> BackendError {
    const TOO_MANY_OPEN_FILES: i32 = 24;
    let advice = match error.kind() {
        ErrorKind::InvalidData => "",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "; free some space",
        _ if cfg!(unix) && error.raw_os_error() == Some(TOO_MANY_OPEN_FILES) => {
            "; each held request keeps one open, so hold fewer or raise ulimit -n"
        }
        _ => "; choose a writable directory on a local file system",
    };
    BackendError::new(
        BackendErrorKind::Directory,
        format!("cannot lock in {directory:?}: {error}{advice}"),
    )
}

pub(super) fn invalid(why: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}

pub(super) fn create_private(directory: &Path) -> io::Result<()> {
    private_folder().recursive(true).create(directory)
}

/// Opens nothing through a symbolic link, and does not hang on a named pipe.
fn open(
    path: &Path,
    configure: impl FnOnce(&mut OpenOptions) -> &mut OpenOptions,
) -> io::Result<LockFile> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    {
        use rustix::fs::OFlags;
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
        std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, flags);
    }
    #[cfg(windows)]
    {
        const FILE_FLAG_OPEN_REPARSE_POINT: u32 = 0x0020_0000;
        std::os::windows::fs::OpenOptionsExt::custom_flags(
            &mut options,
            FILE_FLAG_OPEN_REPARSE_POINT,
        );
    }
    let options = configure(options.read(true));
    let file = UnsharedFile::open(|| options.open(path))?;
    Ok(LockFile(file))
}

/// Whatever the umask, everyone who can enter the directory must be able to read the file.
fn create(path: &Path) -> io::Result<LockFile> {
    let file = open(path, |options| options.write(true).create_new(true))?;
    #[cfg(unix)]
    // Some file systems have no modes to set.
    let _ = file
        .0
        .set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644));
    Ok(file)
}

/// Another user has only just created the file, or died before writing to it.
fn is_being_created(path: &Path, error: &io::Error) -> bool {
    error.kind() == ErrorKind::PermissionDenied
        && path.symlink_metadata().is_ok_and(|file| file.len() == 0)
}

/// A file that is unlocked outright when dropped, because a child process may have a copy of its handle.
struct LockFile(UnsharedFile);

impl LockFile {
    /// Returns whether it got the lock.
    fn try_lock(&self, mode: Mode) -> io::Result<bool> {
        let outcome = match mode {
            Mode::Shared => self.0.try_lock_shared(),
            Mode::Exclusive => self.0.try_lock(),
        };
        match outcome {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn file(&self) -> &File {
        &self.0
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        if !self.0.is_inherited() {
            let _ = self.0.unlock();
        }
    }
}

/// The lock on the format file. It is held only while a claim is numbered and written, so whoever
/// lists the claims under it sees none half made.
pub(super) struct DirectoryLock(LockFile);

impl DirectoryLock {
    /// Creates what is missing. `None` if another process has the lock.
    pub fn try_take(directory: &Path) -> io::Result<Option<Self>> {
        let path = directory.join(FORMAT_FILE);
        let file = match open(&path, |options| options.write(true)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                create_private(directory).and_then(|()| create(&path))
            }
            // Another user made it.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                open(&path, |options| options)
            }
            opened => opened,
        };
        let lock = match file {
            Err(_) if path.is_symlink() => {
                return Err(invalid(format!(
                    "{FORMAT_FILE} is a symbolic link; remove it"
                )));
            }
            Err(error)
                if error.kind() == ErrorKind::AlreadyExists || is_being_created(&path, &error) =>
            {
                return Ok(None);
            }
            file => file?,
        };
        if !lock.try_lock(Mode::Exclusive)? {
            return Ok(None);
        }
        if !has_whole_format(lock.file())? {
            // Only its creator may be able to write to it, and any start of the text will do.
            let mut file = lock.file();
            let _ = file.rewind().and_then(|()| file.write_all(FORMAT));
        }
        Ok(Some(Self(lock)))
    }

    /// For a reader, which creates nothing. `None` if there is no format file, or it is locked.
    pub fn try_take_existing(directory: &Path) -> io::Result<Option<Self>> {
        let path = directory.join(FORMAT_FILE);
        let lock = match open(&path, |options| options) {
            Err(error)
                if error.kind() == ErrorKind::NotFound || is_being_created(&path, &error) =>
            {
                return Ok(None);
            }
            opened => Self(opened?),
        };
        let is_taken = lock.0.try_lock(Mode::Exclusive)?;
        // Windows refuses to read a file that another process has locked.
        if is_taken || !OWNER_SHARES {
            has_whole_format(lock.0.file())?;
        }
        Ok(is_taken.then_some(lock))
    }
}

fn has_whole_format(file: &File) -> io::Result<bool> {
    let mut format = Vec::with_capacity(64);
    file.take(64).read_to_end(&mut format)?;
    if !FORMAT.starts_with(&format) {
        let found = String::from_utf8_lossy(&format);
        return Err(invalid(format!(
            "its format is {found:?}; upgrade keylatch, or choose another directory"
        )));
    }
    Ok(format == FORMAT)
}

/// This process's claim. Dropping it ends the claim.
pub(super) struct OwnClaim {
    pub name: Name,
    path: PathBuf,
    /// Each key, and where its line starts.
    keys: Vec<(Key, u64)>,
    file: LockFile,
}

impl OwnClaim {
    pub fn create(
        directory: &Path,
        _: &DirectoryLock,
        number: u64,
        record: &ClaimRecord,
    ) -> io::Result<Self> {
        let name = Name::new(number, &record.keys);
        let path = directory.join(name.to_string());
        let (text, offsets) = record::encode(record);
        let keys = record.keys.iter().cloned().zip(offsets).collect();
        let claim = Self {
            name,
            file: create(&path)?,
            path,
            keys,
        };
        claim.file.file().write_all(text.as_bytes())?;
        // A reader that does not have the directory's lock may be checking on it for a moment.
        if OWNER_SHARES {
            claim.file.0.lock_shared()?;
        } else {
            claim.file.0.lock()?;
        }
        claim.file.0.share_if_asked()?;
        Ok(claim)
    }

    /// Starts its age again, as a holder's.
    pub fn touch(&self) {
        let _ = self.file.0.set_modified(SystemTime::now());
    }

    /// Returns whether it could. If the file cannot be written, as on Windows, the other keys stay
    /// claimed until it ends.
    pub fn keep_only(&mut self, keys: &[Key]) -> bool {
        let kept = std::collections::HashSet::<&Key>::from_iter(keys);
        let mut file = self.file.file();
        let mut strike = |offset| {
            file.seek(SeekFrom::Start(offset))
                .and_then(|_| file.write_all(RELEASED_MARK))
        };
        self.keys
            .retain(|(key, offset)| kept.contains(key) || strike(*offset).is_err());
        self.keys.len() <= kept.len()
    }
}

impl Drop for OwnClaim {
    fn drop(&mut self) {
        if !self.file.0.is_inherited() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// In no order.
pub(super) fn list(directory: &Path) -> io::Result<Vec<Name>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_str().and_then(Name::parse)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
        {
            names.push(name);
        }
    }
    Ok(names)
}

/// The claim, if its process still has it locked.
pub(super) fn read(directory: &Path, name: &Name) -> io::Result<Option<ClaimRecord>> {
    let path = directory.join(name.to_string());
    let file = match open(&path, |options| options) {
        // Windows gives the second for a file that is being deleted.
        Err(error) if error.kind() == ErrorKind::NotFound || !path.is_file() => return Ok(None),
        Err(error) if is_being_created(&path, &error) => return Ok(None),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            return Err(invalid(format!(
                "the claim {name} cannot be read ({error}); its owner must upgrade keylatch, or use umask 022"
            )));
        }
        opened => opened?,
    };
    if file.try_lock(CHECKERS_MODE)? {
        return Ok(None);
    }
    // Where checkers lock exclusively, the lock may be another checker's. Only an owner's is shared.
    if OWNER_SHARES && !file.try_lock(Mode::Shared)? {
        return Ok(None);
    }
    let damaged = || {
        invalid(format!(
            "the claim {name} is damaged; stop the process that has it open"
        ))
    };
    let text = io::read_to_string(file.file())?;
    let mut record = record::decode(&text).ok_or_else(damaged)?;
    record.since = file.0.metadata()?.modified()?;
    Ok(Some(record))
}

/// Deletes a dead claim. That is safe only for a name that was listed under the directory's lock.
pub(super) fn remove_dead(directory: &Path, name: &Name) {
    let _ = fs::remove_file(directory.join(name.to_string()));
}
