//! The store on disk, in `.keylatch` inside the plug-in cache. This is a stored format.
//!
//! | Path | Content |
//! |---|---|
//! | `format` | `keylatch store 1` and a newline |
//! | `packages/HOST/NAMESPACE/TYPE/VERSION/PLATFORM/HASH/` | An unpacked provider. `HASH` is its `h1:` hash in hex |
//! | `stacks/ID` | The path of one stack's `providers` folder. `ID` is 32 hex digits of that path's SHA-256 |
//! | `mirrored/HOST/NAMESPACE/TYPE/VERSION/PLATFORM` | Optional. The package last came from an unpacked mirror, so no init waits for its download |
//! | `tmp/` | Private caches. Pruning removes what killed inits left |
//! | `locks/` | A lock directory. Inits share the key `store`, and pruning holds it alone |

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use keylatch::Locks;
use sha2::{Digest, Sha256};
use tempfile::{NamedTempFile, TempDir};

use crate::package::{self, below};

const FORMAT: &str = "keylatch store 1\n";

/// Every `init` shares this key, and pruning holds it alone.
pub(super) const WHOLE_STORE: &str = "store";

/// The provider store inside one plug-in cache.
pub struct Store {
    root: PathBuf,
    pub(super) locks: Locks,
}

impl Store {
    /// The store's folder. It is inside the cache, so that it is on the same file system and goes wherever
    /// the cache goes. Terraform ignores it there, because its name is no host name.
    pub fn root_in(cache: &Path) -> PathBuf {
        cache.join(".keylatch")
    }

    pub fn open(cache: &Path) -> io::Result<Self> {
        fs::create_dir_all(Self::root_in(cache))?;
        let root = Self::root_in(&dunce::canonicalize(cache)?);
        match fs::read_to_string(root.join("format")) {
            Ok(format) if format == FORMAT => {}
            Ok(other) => {
                return Err(io::Error::other(format!(
                    "its format is {other:?}; upgrade keylatch"
                )));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                write_whole(&root.join("format"), FORMAT.as_bytes())?
            }
            Err(error) => return Err(error),
        }
        for name in ["packages", "stacks", "tmp", "locks"] {
            fs::create_dir_all(root.join(name))?;
        }
        let locks = Locks::in_directory(root.join("locks")).map_err(io::Error::other)?;
        Ok(Self { root, locks })
    }

    pub(super) fn packages(&self) -> PathBuf {
        self.root.join("packages")
    }

    pub(super) fn stacks(&self) -> PathBuf {
        self.root.join("stacks")
    }

    pub(super) fn tmp(&self) -> PathBuf {
        self.root.join("tmp")
    }

    pub(super) fn scratch(&self) -> io::Result<TempDir> {
        tempfile::Builder::new()
            .prefix("init-")
            .tempdir_in(self.tmp())
    }

    /// Records where a stack keeps its provider links, so that pruning can look there.
    pub(super) fn remember(&self, providers: &Path) -> io::Result<()> {
        let path = providers
            .to_str()
            .ok_or_else(|| io::Error::other("the stack's path is not Unicode"))?;
        let record = self.stacks().join(&hex::encode(Sha256::digest(path))[..32]);
        if record.exists() {
            Ok(())
        } else {
            write_whole(&record, path.as_bytes())
        }
    }

    /// A file that is there if this package last came from an unpacked mirror, which Terraform links to.
    pub(super) fn mirror_note(&self, name: &Path) -> PathBuf {
        self.root.join("mirrored").join(name)
    }

    pub(super) fn note_mirror(&self, name: &Path) -> io::Result<()> {
        let note = self.mirror_note(name);
        if let Some(folder) = note.parent() {
            fs::create_dir_all(folder)?;
        }
        write_whole(&note, b"")
    }

    pub(super) fn forget_mirror(&self, name: &Path) -> io::Result<()> {
        match fs::remove_file(self.mirror_note(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    /// Whether the entry is there and matches the hash in its name. A damaged one is taken out.
    pub(super) fn verify(&self, entry: &Path) -> io::Result<bool> {
        let is_sound = || package::hash(entry).is_ok_and(|hash| entry.ends_with(hash));
        if !entry.exists() || is_sound() {
            return Ok(entry.exists());
        }
        // Under a lock, or this could take out the sound copy that another init has just put in.
        let key = format!("repair {}", entry.display());
        let _repairing = self.locks.lock(&key).map_err(io::Error::other)?;
        if entry.exists() && !is_sound() {
            self.discard(entry)?;
        }
        Ok(entry.exists())
    }

    /// Moves a downloaded package in, unless the same content is there. Returns its entry.
    pub(super) fn publish(&self, package: &Path, name: &Path) -> io::Result<PathBuf> {
        let folder = self.packages().join(name);
        let entry = folder.join(package::hash(package)?);
        fs::create_dir_all(&folder)?;
        if self.verify(&entry)? {
            return Ok(entry);
        }
        match fs::rename(package, &entry) {
            // Another init may have published the same content meanwhile.
            Err(error) if !entry.is_dir() => Err(error),
            _ => Ok(entry),
        }
    }

    /// Removes a folder in one step, as far as anyone else can see.
    pub(super) fn discard(&self, folder: &Path) -> io::Result<()> {
        fs::rename(folder, self.scratch()?.path().join("discarded"))
    }

    pub(super) fn has_any(&self, name: &str) -> bool {
        !below(&self.packages().join(name), 1).is_empty()
    }
}

fn write_whole(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(content)?;
    // Others who share the cache have to read it.
    #[cfg(unix)]
    file.as_file()
        .set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
    file.persist(path)?;
    Ok(())
}

/// A link's target. On Windows that starts with `\\?\`, which is cut off so that paths can be compared.
pub(super) fn read_link(link: &Path) -> io::Result<PathBuf> {
    Ok(dunce::simplified(&fs::read_link(link)?).into())
}

pub(super) fn link(target: &Path, link: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, link);
    #[cfg(windows)]
    return std::os::windows::fs::symlink_dir(target, link);
}
