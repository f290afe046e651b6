//! What is in the store, and removing what no stack uses.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use serde::Serialize;
use walkdir::WalkDir;

use super::layout::{Store, WHOLE_STORE};
use super::package::{DEPTH, below};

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

impl Store {
    pub fn list(&self) -> io::Result<Vec<Listed>> {
        let links = self.links(false)?;
        let describe = |entry: PathBuf| {
            let parts: Vec<_> =
                entry.iter().map(|part| part.to_string_lossy().into_owned()).collect();
            let path = self.packages().join(&entry);
            let files =
                WalkDir::new(&path).into_iter().flatten().filter_map(|file| file.metadata().ok());
            Listed {
                provider: parts[..3].join("/"),
                version: parts[3].clone(),
                platform: parts[4].clone(),
                bytes: files.filter(|file| file.is_file()).map(|file| file.len()).sum(),
                stacks: links
                    .iter()
                    .filter(|(_, target)| *target == path)
                    .map(|(stack, _)| stack.clone())
                    .collect(),
                path,
            }
        };
        Ok(below(&self.packages(), DEPTH + 1).into_iter().map(describe).collect())
    }

    /// Removes the packages that no stack links to, and what killed inits left. Returns the former.
    pub fn prune<'a>(
        &'a self,
        acquire: impl Fn(keylatch::Request<'a, '_>) -> Result<keylatch::Guard<'a>, keylatch::Error>,
    ) -> io::Result<Vec<Listed>> {
        let _no_inits =
            acquire(self.locks.request([WHOLE_STORE]).label("prune")).map_err(io::Error::other)?;
        let links = self.links(true)?;
        for leftover in below(&self.tmp(), 1).into_iter().map(|name| self.tmp().join(name)) {
            let is_used = |(stack, _): &(PathBuf, PathBuf)| {
                below(stack, DEPTH).iter().any(|name| {
                    fs::read_link(stack.join(name)).is_ok_and(|to| to.starts_with(&leftover))
                })
            };
            if !links.iter().any(is_used) {
                fs::remove_dir_all(leftover)?;
            }
        }
        let mut unused = self.list()?;
        unused.retain(|package| package.stacks.is_empty());
        unused.iter().try_for_each(|package| self.discard(&package.path))?;
        Ok(unused)
    }

    /// Each known stack's provider folder, with each package that it uses.
    fn links(&self, forget_deleted: bool) -> io::Result<Vec<(PathBuf, PathBuf)>> {
        let mut links = Vec::new();
        for record in below(&self.stacks(), 1).into_iter().map(|name| self.stacks().join(name)) {
            let Ok(stack) = fs::read_to_string(&record).map(PathBuf::from) else { continue };
            match stack.read_dir() {
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::NotFound && forget_deleted => {
                    fs::remove_file(record)?
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => {
                    return Err(io::Error::new(
                        error.kind(),
                        format!("cannot see what {stack:?} uses: {error}"),
                    ));
                }
            }
            let targets = below(&stack, DEPTH)
                .into_iter()
                .filter_map(|name| stack.join(name).canonicalize().ok());
            links.extend(targets.map(|target| (stack.clone(), target)));
        }
        Ok(links)
    }
}
