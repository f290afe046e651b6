//! What is in the store, and removing what no stack uses.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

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

impl Store {
    pub fn list(&self) -> io::Result<Vec<Listed>> {
        let mut users = HashMap::<PathBuf, Vec<PathBuf>>::new();
        for (stack, link) in self.links(false)? {
            if let Ok(target) = dunce::canonicalize(link) {
                users.entry(target).or_default().push(stack.clone());
            }
        }
        let describe = |entry: PathBuf| {
            let parts: Vec<_> = entry
                .iter()
                .map(|part| part.to_string_lossy().into_owned())
                .collect();
            let path = self.packages().join(&entry);
            let files = WalkDir::new(&path)
                .into_iter()
                .flatten()
                .filter_map(|file| file.metadata().ok());
            Listed {
                provider: parts[..3].join("/"),
                version: parts[3].clone(),
                platform: parts[4].clone(),
                bytes: files
                    .filter(|file| file.is_file())
                    .map(|file| file.len())
                    .sum(),
                stacks: users.get(&path).cloned().unwrap_or_default(),
                path,
            }
        };
        Ok(below(&self.packages(), DEPTH + 1)
            .into_iter()
            .map(describe)
            .collect())
    }

    /// Removes the packages that no stack links to, and what killed inits left. Returns the former.
    pub fn prune<'a>(
        &'a self,
        acquire: impl Fn(keylatch::Request<'a, '_>) -> Result<keylatch::Guard<'a>, keylatch::Error>,
    ) -> io::Result<Vec<Listed>> {
        let _no_inits =
            acquire(self.locks.request([WHOLE_STORE]).label("prune")).map_err(io::Error::other)?;
        let targets = self
            .links(true)?
            .into_iter()
            .filter_map(|(_, link)| read_link(&link).ok());
        let in_use: HashSet<_> = targets
            .filter_map(|target| {
                Some(PathBuf::from(
                    target.strip_prefix(self.tmp()).ok()?.iter().next()?,
                ))
            })
            .collect();
        for leftover in below(&self.tmp(), 1)
            .into_iter()
            .filter(|name| !in_use.contains(name))
        {
            fs::remove_dir_all(self.tmp().join(leftover))?;
        }
        let mut unused = self.list()?;
        unused.retain(|package| package.stacks.is_empty());
        unused
            .iter()
            .try_for_each(|package| self.discard(&package.path))?;
        Ok(unused)
    }

    /// Each known stack's provider folder, with each package's place in it.
    fn links(&self, forget_deleted: bool) -> io::Result<Vec<(PathBuf, PathBuf)>> {
        let mut links = Vec::new();
        for record in below(&self.stacks(), 1)
            .into_iter()
            .map(|name| self.stacks().join(name))
        {
            let Ok(stack) = fs::read_to_string(&record).map(PathBuf::from) else {
                continue;
            };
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
            links.extend(
                below(&stack, DEPTH)
                    .into_iter()
                    .map(|name| (stack.clone(), stack.join(name))),
            );
        }
        Ok(links)
    }
}
