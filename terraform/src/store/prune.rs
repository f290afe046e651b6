//! What is in the store, and removing what no stack uses.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::Serialize;
use walkdir::WalkDir;

use super::layout::{Store, WHOLE_STORE, read_link};
use crate::package::{DEPTH, below};

/// A package in the store.
#[derive(Serialize)]
pub struct Listed {
    /// `HOST/NAMESPACE/TYPE`.
    pub provider: String,
    pub version: String,
    pub platform: String,
    pub bytes: u64,
    pub path: PathBuf,
    /// The provider folders of the stacks that link to it.
    pub stacks: Vec<PathBuf>,
}

/// One package's place in a stack.
struct Link {
    /// The stack's provider folder.
    stack: PathBuf,
    path: PathBuf,
}

impl Store {
    pub fn list(&self) -> io::Result<Vec<Listed>> {
        let mut users = HashMap::<PathBuf, Vec<PathBuf>>::new();
        for link in self.links()? {
            if let Ok(target) = dunce::canonicalize(link.path) {
                users.entry(target).or_default().push(link.stack);
            }
        }
        let mut packages = Vec::new();
        for entry in below(&self.packages(), DEPTH + 1) {
            let parts = Vec::from_iter(entry.iter().map(|part| part.to_string_lossy()));
            let path = self.packages().join(&entry);
            packages.push(Listed {
                provider: parts[..3].join("/"),
                version: parts[3].to_string(),
                platform: parts[4].to_string(),
                bytes: size_of_folder(&path),
                stacks: users.remove(&path).unwrap_or_default(),
                path,
            });
        }
        Ok(packages)
    }

    /// Removes the packages that no stack links to, and what killed inits left. Returns those packages.
    pub fn prune<'a>(
        &'a self,
        acquire: impl Fn(keylatch::Request<'a, '_>) -> Result<keylatch::Guard<'a>, keylatch::Error>,
    ) -> io::Result<Vec<Listed>> {
        let request = self.locks.request([WHOLE_STORE]).label("prune");
        let _no_inits = acquire(request).map_err(io::Error::other)?;
        self.forget_deleted_stacks()?;
        self.remove_leftovers()?;
        let mut unused = self.list()?;
        unused.retain(|package| package.stacks.is_empty());
        for package in &unused {
            self.discard(&package.path)?;
        }
        Ok(unused)
    }

    fn forget_deleted_stacks(&self) -> io::Result<()> {
        for (record, stack) in self.known_stacks() {
            if !is_there(&stack)? {
                fs::remove_file(record)?;
            }
        }
        Ok(())
    }

    /// Removes the private caches of killed inits, except those that a stack still links into.
    fn remove_leftovers(&self) -> io::Result<()> {
        let links = self.links()?;
        let targets: Vec<PathBuf> = links
            .iter()
            .filter_map(|link| read_link(&link.path).ok())
            .collect();
        for name in below(&self.tmp(), 1) {
            let leftover = self.tmp().join(name);
            if !targets.iter().any(|target| target.starts_with(&leftover)) {
                fs::remove_dir_all(leftover)?;
            }
        }
        Ok(())
    }

    /// The file of each record, with the provider folder that it names.
    fn known_stacks(&self) -> Vec<(PathBuf, PathBuf)> {
        let mut stacks = Vec::new();
        for name in below(&self.stacks(), 1) {
            let record = self.stacks().join(name);
            if let Ok(stack) = fs::read_to_string(&record) {
                stacks.push((record, stack.into()));
            }
        }
        stacks
    }

    fn links(&self) -> io::Result<Vec<Link>> {
        let mut links = Vec::new();
        for (_, stack) in self.known_stacks() {
            if !is_there(&stack)? {
                continue;
            }
            for name in below(&stack, DEPTH) {
                links.push(Link {
                    stack: stack.clone(),
                    path: stack.join(name),
                });
            }
        }
        Ok(links)
    }
}

/// Whether a stack's provider folder still exists. It fails for one that cannot be read.
fn is_there(stack: &Path) -> io::Result<bool> {
    match stack.read_dir() {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => {
            let why = format!("cannot see what {stack:?} uses: {error}");
            Err(io::Error::new(error.kind(), why))
        }
    }
}

fn size_of_folder(folder: &Path) -> u64 {
    let mut bytes = 0;
    for entry in WalkDir::new(folder).into_iter().flatten() {
        if let Ok(file) = entry.metadata()
            && file.is_file()
        {
            bytes += file.len();
        }
    }
    bytes
}
