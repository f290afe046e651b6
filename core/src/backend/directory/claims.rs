//! What this process knows of the directory's claims.
//!
//! It reads each claim once. When it adds one it knows every earlier name, so what it knows can be
//! stale only by still having a claim that has ended. That delays a grant, and never makes a wrong one.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use super::files::{self, DirectoryLock, OwnClaim, invalid};
use super::record::{Name, SEVERAL};
use super::watch::{Changes, FileChange};
use crate::backend::interface::ClaimRecord;
use crate::backend::replay::Replay;
use crate::key::Key;
use crate::state::KeyInfo;

/// The most claims in a directory, held and waiting, of all processes together.
const MAX_CLAIMS: usize = 16_384;

/// Up to this many claims, each new one lists the directory. Beyond it, reported changes stand in
/// for that where there are any, so that the cost of a claim does not grow with the others.
const FEW_CLAIMS: usize = 64;

/// The claim files of a directory, as this process last saw them.
pub(super) struct Claims {
    directory: Arc<Path>,
    pub replay: Replay<Name>,
    /// Every claim file, live or not.
    names: BTreeSet<Name>,
    unread: BTreeSet<Name>,
    unreadable: BTreeMap<Name, io::Error>,
    /// The live claims that this thread did not make, and so must check on.
    foreign: BTreeSet<Name>,
    pub changes: Option<Changes>,
    /// Whether `names` was listed under the lock since `changes` began.
    is_complete: bool,
    /// What has happened since the caller last took it.
    pub news: News,
}

/// What has changed since the claims were last asked.
#[derive(Default)]
pub(super) struct News {
    pub granted: Vec<Name>,
    pub freed_keys: Vec<Key>,
    /// A claim is about to end, so check again soon.
    pub expects_release: bool,
}

impl Claims {
    pub fn new(directory: Arc<Path>) -> Self {
        Self {
            directory,
            replay: Replay::default(),
            names: BTreeSet::new(),
            unread: BTreeSet::new(),
            unreadable: BTreeMap::new(),
            foreign: BTreeSet::new(),
            changes: None,
            is_complete: false,
            news: News::default(),
        }
    }

    /// Adds a claim to the end of the list. `None` if another process has the directory's lock.
    pub fn add(&mut self, record: &ClaimRecord) -> io::Result<Option<OwnClaim>> {
        let Some(lock) = DirectoryLock::try_take(&self.directory)? else {
            return Ok(None);
        };
        self.learn_names(&lock)?;
        let last_number = self.names.last().map_or(0, |last| last.number);
        let Some(number) = last_number.checked_add(1) else {
            return Err(invalid("a claim has the last number; remove it".into()));
        };
        let claim = OwnClaim::create(&self.directory, &lock, number, record)?;
        drop(lock);

        for name in std::mem::take(&mut self.unread) {
            match files::read(&self.directory, &name) {
                Ok(Some(record)) => {
                    self.foreign.insert(name);
                    self.replay.push(name, record);
                }
                Ok(None) => files::remove_dead(&self.directory, &name),
                Err(error) => {
                    self.unreadable.insert(name, error);
                }
            }
        }
        self.check_readable(&record.keys)?;
        if self.names.len() >= MAX_CLAIMS {
            self.check_foreign();
            if self.replay.ids().count() >= MAX_CLAIMS {
                return Err(invalid(format!(
                    "it has {MAX_CLAIMS} claims, which is the most; hold fewer, or ask for several keys in one request"
                )));
            }
        }
        self.names.insert(claim.name);
        self.replay.push(claim.name, record.clone());
        Ok(Some(claim))
    }

    pub fn remove(&mut self, name: &Name) {
        self.names.remove(name);
        self.unread.remove(name);
        self.unreadable.remove(name);
        self.end(name);
    }

    pub fn keep_only(&mut self, name: &Name, keys: &[Key]) {
        if let Some(record) = self.replay.get(name)
            && record.keys.len() > keys.len()
        {
            self.news.freed_keys.extend_from_slice(&record.keys);
            self.news.granted.extend(self.replay.keep_only(name, keys));
        }
    }

    /// Asks to be told of changes from now on.
    pub fn watch(&mut self) {
        if self.changes.is_none() {
            self.changes = Changes::start(&self.directory);
            self.is_complete = false;
        }
    }

    pub fn apply_changes(&mut self) {
        let Some(changes) = &self.changes else { return };
        for change in changes.take() {
            match change {
                FileChange::Created(name) => self.learn(name),
                FileChange::Deleted(name) => self.remove(&name),
                FileChange::Written(name)
                    if name.tag == SEVERAL && self.foreign.contains(&name) =>
                {
                    self.check(&name)
                }
                FileChange::Closed(name) if self.foreign.contains(&name) => {
                    self.news.expects_release = true
                }
                FileChange::Unknown => {
                    self.changes = None;
                    self.is_complete = false;
                    self.news.expects_release = true;
                }
                _ => {}
            }
        }
    }

    /// Reads every other process's claim again, oldest first.
    pub fn check_foreign(&mut self) {
        for name in &self.foreign.clone() {
            self.check(name);
        }
    }

    fn learn_names(&mut self, _: &DirectoryLock) -> io::Result<()> {
        if self.names.len() > FEW_CLAIMS {
            self.watch();
        }
        self.apply_changes();
        if self.is_complete && self.names.len() > FEW_CLAIMS {
            return Ok(());
        }
        let listed: HashSet<_> = files::list(&self.directory)?.into_iter().collect();
        let mut gone = self.names.clone();
        gone.retain(|name| !listed.contains(name));
        for name in &gone {
            self.remove(name);
        }
        for name in listed {
            self.learn(name);
        }
        self.is_complete = self.changes.is_some();
        Ok(())
    }

    fn learn(&mut self, name: Name) {
        if self.names.insert(name) {
            self.unread.insert(name);
        }
    }

    /// Fails if a claim that could not be read is still live, and may be on one of `keys`.
    fn check_readable(&mut self, keys: &[Key]) -> io::Result<()> {
        let is_dead = |name: &Name| matches!(files::read(&self.directory, name), Ok(None));
        self.unreadable.retain(|name, _| !is_dead(name));
        for (name, error) in &self.unreadable {
            if name.may_claim(keys) {
                return Err(io::Error::new(error.kind(), error.to_string()));
            }
        }
        Ok(())
    }

    /// A claim that cannot be read just now counts as unchanged.
    fn check(&mut self, name: &Name) {
        match files::read(&self.directory, name) {
            Ok(Some(record)) => {
                self.replay.set_since(name, record.since);
                self.keep_only(name, &record.keys);
            }
            Ok(None) => {
                files::remove_dead(&self.directory, name);
                self.end(name);
            }
            Err(_) => {}
        }
    }

    fn end(&mut self, name: &Name) {
        self.foreign.remove(name);
        if let Some(record) = self.replay.get(name) {
            self.news.freed_keys.extend_from_slice(&record.keys);
        }
        self.news.granted.extend(self.replay.remove(name));
    }
}

/// Every live claim, read afresh. It creates nothing, and what it cannot read is an error.
pub fn snapshot(directory: &Path) -> io::Result<Vec<KeyInfo>> {
    let lock = DirectoryLock::try_take_existing(directory)?;
    let names = match files::list(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        names => names?,
    };
    let may_delete = lock.is_some();
    let mut replay = Replay::default();
    drop(lock);
    for name in BTreeSet::from_iter(names) {
        match files::read(directory, &name)? {
            Some(record) => {
                replay.push(name, record);
            }
            None if may_delete => files::remove_dead(directory, &name),
            None => {}
        }
    }
    Ok(replay.snapshot())
}
