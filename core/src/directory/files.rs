//! Everything that touches the file system.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};

use super::record::{self, Name, Record, SEVERAL};
use crate::reach::Want;

const FORMAT_FILE: &str = "keylatch.format";
const FORMAT: &[u8] = b"keylatch locks 1\n";

pub(super) fn explain(directory: &Path, error: io::Error) -> String {
    let advice = match error.kind() {
        ErrorKind::InvalidData => "",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "; free some space",
        _ => "; choose a writable directory on a local file system",
    };
    format!("cannot lock in {directory:?}: {error}{advice}")
}

fn invalid(why: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}

/// Creates the directory, private to the user, unless it exists. Returns its one true path.
pub(super) fn prepare(directory: &Path, must_be_private: bool) -> Result<PathBuf, String> {
    let prepared = create(directory).and_then(|()| directory.canonicalize()).and_then(|path| {
        #[cfg(unix)]
        if must_be_private {
            use std::os::unix::fs::MetadataExt;
            let found = path.metadata()?;
            if found.uid() != rustix::process::geteuid().as_raw() || found.mode() & 0o077 != 0 {
                return Err(invalid(
                    "others have access to it; make it yours, with mode 700".into(),
                ));
            }
        }
        // Elsewhere a home directory is private already.
        let _ = must_be_private;
        Ok(path)
    });
    prepared.map_err(|error| explain(directory, error))
}

fn create(directory: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(directory)
}

/// Opens nothing through a symbolic link, and does not hang on a named pipe.
fn options() -> OpenOptions {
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
    options.read(true);
    options
}

/// A locked file. It is unlocked outright, because a child process may have a copy of its handle.
struct Locked(File);

impl Drop for Locked {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn got(result: Result<(), TryLockError>) -> io::Result<bool> {
    match result {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// On Windows nobody else can read a file that is locked exclusively, so there the roles swap: the
/// owner shares, and those who check on it do not.
const OWNER_SHARES: bool = cfg!(windows);

/// The lock on the format file. It is held only while a claim is numbered and written, so whoever
/// lists the claims under it sees none half made.
pub(super) struct Turnstile<'a> {
    directory: &'a Path,
    _lock: Locked,
}

impl<'a> Turnstile<'a> {
    /// `None` if someone else is in it.
    pub fn enter(directory: &'a Path) -> io::Result<Option<Self>> {
        let path = directory.join(FORMAT_FILE);
        let open = || options().write(true).create(true).open(&path);
        let file = match open() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                create(directory).and_then(|()| open())
            }
            // Another user may have made it.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                options().open(&path).or(Err(error))
            }
            opened => opened,
        };
        let file = file.map_err(|error| match path.is_symlink() {
            true => invalid(format!("{FORMAT_FILE} is a symbolic link; remove it")),
            false => error,
        })?;
        if !got(file.try_lock())? {
            return Ok(None);
        }
        let mut lock = Locked(file);
        let mut format = Vec::with_capacity(64);
        (&lock.0).take(64).read_to_end(&mut format)?;
        if !FORMAT.starts_with(&format) {
            let found = String::from_utf8_lossy(&format);
            return Err(invalid(format!(
                "its format is {found:?}; upgrade keylatch, or choose another directory"
            )));
        }
        if format != FORMAT {
            lock.0.rewind()?;
            lock.0.write_all(FORMAT)?;
        }
        Ok(Some(Self { directory, _lock: lock }))
    }

    /// Takes the next number. Returns the new claim, and the names of those before it.
    pub fn join(self, want: &Want) -> io::Result<(OwnFile, Vec<Name>)> {
        let earlier = list(self.directory)?;
        let number = earlier.last().map_or(Some(1), |last| last.number.checked_add(1));
        let name = Name::new(
            number.ok_or_else(|| invalid("a claim has the last number; remove it".into()))?,
            &want.keys,
        );
        let path = self.directory.join(name.to_string());
        let mut own =
            OwnFile { file: Some(options().write(true).create_new(true).open(&path)?), path };
        if let Some(file) = &mut own.file {
            file.write_all(record::encode(want).as_bytes())?;
            if OWNER_SHARES { file.lock_shared() } else { file.lock() }?;
        }
        Ok((own, earlier))
    }
}

/// This process's claim. Dropping it ends the claim.
pub(super) struct OwnFile {
    pub file: Option<File>,
    path: PathBuf,
}

impl Drop for OwnFile {
    fn drop(&mut self) {
        if let Some(file) = self.file.take() {
            let _ = fs::remove_file(&self.path);
            drop(Locked(file));
        }
    }
}

/// In order of arrival.
pub(super) fn list(directory: &Path) -> io::Result<Vec<Name>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_str().and_then(Name::parse);
        names.extend(name.filter(|_| entry.file_type().is_ok_and(|kind| kind.is_file())));
    }
    names.sort_unstable();
    Ok(names)
}

/// The claim's file, if its process still has it locked. With `sweep`, a dead one is deleted, which
/// is safe only for a name that was listed inside the turnstile.
pub(super) fn probe(directory: &Path, name: &Name, sweep: bool) -> io::Result<Option<File>> {
    let path = directory.join(name.to_string());
    let file = match options().open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    if !got(if OWNER_SHARES { file.try_lock() } else { file.try_lock_shared() })? {
        return Ok(Some(file));
    }
    drop(Locked(file));
    if sweep {
        let _ = fs::remove_file(path);
    }
    Ok(None)
}

pub(super) fn read(directory: &Path, name: &Name, sweep: bool) -> io::Result<Option<Record>> {
    let Some(file) = probe(directory, name, sweep)? else { return Ok(None) };
    let damaged =
        || invalid(format!("the claim {name} is damaged; stop the process that has it open"));
    record::decode(name.clone(), &io::read_to_string(file)?).ok_or_else(damaged).map(Some)
}

/// The live claims among `earlier` that can hold up `want`, directly or through each other.
pub(super) fn read_relevant(
    directory: &Path,
    earlier: &[Name],
    want: &Want,
) -> io::Result<Vec<Record>> {
    let mut keys: HashSet<_> = want.keys.iter().cloned().collect();
    let mut tags: HashSet<_> = keys.iter().map(record::tag).chain([SEVERAL]).collect();
    let mut relevant = Vec::new();
    for name in earlier.iter().rev() {
        let Some(record) =
            tags.contains(&name.tag).then(|| read(directory, name, true)).transpose()?.flatten()
        else {
            continue;
        };
        if record.want.keys.iter().any(|key| keys.contains(key)) {
            tags.extend(record.want.keys.iter().map(record::tag));
            keys.extend(record.want.keys.iter().cloned());
            relevant.push(record);
        }
    }
    relevant.reverse();
    Ok(relevant)
}

/// Blocks until the claim's process lets go of it.
pub(super) fn outlast(directory: &Path, name: &Name) -> io::Result<()> {
    let file = Locked(options().open(directory.join(name.to_string()))?);
    if OWNER_SHARES { file.0.lock() } else { file.0.lock_shared() }
}
