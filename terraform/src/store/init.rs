//! One `terraform init`, with a cache of its own.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use keylatch::Guard;
use tempfile::TempDir;

use super::layout::{Store, WHOLE_STORE, link, read_link};
use crate::invocation::Invocation;
use crate::package::{DEPTH, Locked, below, locked_providers, platform};

/// One `terraform init`, with its private cache and its holds on the provider store.
pub struct Init<'a> {
    store: &'a Store,
    providers: PathBuf,
    cache: TempDir,
    _downloads: Guard<'a>,
    _not_pruned: Guard<'a>,
}

impl Store {
    /// Prepares the private cache. `acquire` takes a request's keys, and can say why it waits.
    pub fn begin<'a>(
        &'a self,
        stack: &Invocation,
        acquire: impl Fn(keylatch::Request<'a, '_>) -> Result<Guard<'a>, keylatch::Error>,
    ) -> io::Result<Init<'a>> {
        let label = format!("init in {}", stack.directory.display());
        let request = self.locks.request([WHOLE_STORE]).shared().label(&label);
        let not_pruned = acquire(request).map_err(io::Error::other)?;
        let providers = stack.data.join("providers");
        self.remember(&providers)?;
        let cache = self.scratch()?;

        // With `-upgrade`, Terraform may disregard the lock file, and would write through a link.
        let mut unlinked = if stack.is_set("upgrade") {
            Vec::new()
        } else {
            locked_providers(&stack.directory)
        };
        let downloads = loop {
            // An entry that this lock file cannot vouch for is downloaded again whoever goes first.
            let mut missing = self.link_into(cache.path(), &mut unlinked)?;
            // Terraform downloads neither of these, so the store would never get it, and inits would
            // take turns for ever.
            missing.retain(|name| {
                !providers.join(name).exists() && !self.mirror_note(name.as_ref()).exists()
            });
            let request = self.locks.request(&missing).label(&label);
            let guard = acquire(request).map_err(io::Error::other)?;
            // Whoever went first may have brought some of them.
            let has_arrived =
                |name: &String| self.has_any(name) || self.mirror_note(name.as_ref()).exists();
            if !missing.iter().any(has_arrived) {
                break guard;
            }
        };
        Ok(Init {
            store: self,
            providers,
            cache,
            _downloads: downloads,
            _not_pruned: not_pruned,
        })
    }

    /// Links the entries that the lock file vouches for, which Terraform will therefore not touch.
    /// Returns the packages of which the store has no copy at all.
    fn link_into(&self, cache: &Path, unlinked: &mut Vec<Locked>) -> io::Result<Vec<String>> {
        let mut missing = Vec::new();
        for provider in std::mem::take(unlinked) {
            let name = format!("{}/{}", provider.release, platform());
            // Asked first, so that an entry that arrives meanwhile is either linked or waited for.
            let was_absent = !self.has_any(&name);
            let is_linked = self.link_provider(cache, &provider)?;
            if !is_linked && (was_absent || !self.has_any(&name)) {
                missing.push(name);
                unlinked.push(provider);
            }
        }
        Ok(missing)
    }

    /// Links one provider's sound entries, for any platform. Returns whether it linked one.
    fn link_provider(&self, cache: &Path, provider: &Locked) -> io::Result<bool> {
        let in_store = self.packages().join(&provider.release);
        let in_cache = cache.join(&provider.release);
        let mut is_linked = false;
        for entry in below(&in_store, 2) {
            let Some(platform) = entry.parent() else {
                continue;
            };
            let is_vouched_for = provider.hashes.iter().any(|hash| entry.ends_with(hash));
            let package = in_store.join(&entry);
            if is_vouched_for && self.verify(&package)? {
                fs::create_dir_all(&in_cache)?;
                // Without the right to make links, as on Windows, Terraform downloads again.
                is_linked |= link(&package, &in_cache.join(platform)).is_ok();
            }
        }
        Ok(is_linked)
    }
}

impl Init<'_> {
    /// The value for `TF_PLUGIN_CACHE_DIR`.
    pub fn cache(&self) -> &Path {
        self.cache.path()
    }

    /// Publishes what Terraform installed, whether or not all went well, and points the stack there.
    /// Terraform links a package only once it is complete and checked.
    pub fn finish(mut self) -> io::Result<()> {
        // If this fails part way, the stack may still need the private cache.
        self.cache.disable_cleanup(true);
        for name in below(&self.providers, DEPTH) {
            let in_stack = self.providers.join(&name);
            // The private cache may also be that of an earlier init, which was killed.
            let is_private =
                |target: &PathBuf| target.starts_with(self.store.tmp()) && target.exists();
            let Some(in_cache) = read_link(&in_stack).ok().filter(is_private) else {
                continue;
            };
            let target = match read_link(&in_cache) {
                Ok(_) => dunce::canonicalize(&in_cache)?,
                Err(_) => self.store.publish(&in_cache, &name)?,
            };
            if target.starts_with(self.store.packages()) {
                self.store.forget_mirror(&name)?;
            } else {
                self.store.note_mirror(&name)?;
            }
            let staged = in_stack.with_added_extension("keylatch");
            let _ = fs::remove_file(&staged);
            link(&target, &staged)?;
            if cfg!(windows) {
                fs::remove_dir(&in_stack)?;
            }
            fs::rename(&staged, &in_stack)?;
        }
        self.cache.disable_cleanup(false);
        Ok(())
    }
}
