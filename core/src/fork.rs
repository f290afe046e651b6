//! Surviving `fork`. A child has none of its parent's threads, so it must not touch anything that
//! they may have had locked, and it must neither keep its parent's claims alive nor end them.
//!
//! A host that forks calls [`before_fork`] and [`ForkGuard::in_child`].

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock};

use crate::platform::lock;

static GENERATION: AtomicU64 = AtomicU64::new(0);

/// The descriptors of every [`UnsharedFile`]. They are opened and closed under this lock.
static DESCRIPTORS: Mutex<BTreeSet<i32>> = Mutex::new(BTreeSet::new());

static COMMANDS_INHERIT: AtomicBool = AtomicBool::new(false);

/// Lets the commands that this process starts inherit the claims that it makes from now on. Those
/// last until this process releases them or, if it is killed, until those commands have ended too.
pub fn share_claims_with_children() {
    COMMANDS_INHERIT.store(true, Relaxed);
}

/// How many forks lie between the first process and this one.
pub fn generation() -> u64 {
    GENERATION.load(Relaxed)
}

/// Keeps other threads from opening and closing lock files while the process forks.
pub struct ForkGuard(MutexGuard<'static, BTreeSet<i32>>);

pub fn before_fork() -> ForkGuard {
    ForkGuard(lock(&DESCRIPTORS))
}

impl ForkGuard {
    /// Starts a new generation. Returns the inherited descriptors, which the caller must close.
    pub fn in_child(mut self) -> impl Iterator<Item = i32> {
        GENERATION.fetch_add(1, Relaxed);
        std::mem::take(&mut *self.0).into_iter()
    }
}

/// A value that each forked child makes anew. The parent's is neither used nor dropped there.
pub struct PerProcess<T> {
    first: OnceLock<Box<Version<T>>>,
}

/// The value that one generation of processes uses.
struct Version<T> {
    generation: u64,
    value: T,
    later: PerProcess<T>,
}

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self {
            first: OnceLock::new(),
        }
    }

    #[inline]
    pub fn get_or_init(&self, make: impl Fn() -> T) -> &T {
        match self.first.get() {
            Some(version) if version.generation == generation() => &version.value,
            _ => self.find_or_make(make),
        }
    }

    #[cold]
    fn find_or_make(&self, make: impl Fn() -> T) -> &T {
        let generation = generation();
        let mut slot = self;
        loop {
            match slot.first.get() {
                Some(version) if version.generation == generation => return &version.value,
                Some(version) => slot = &version.later,
                None => {
                    let version = Box::new(Version {
                        generation,
                        value: make(),
                        later: Self::new(),
                    });
                    // A fork in the middle of `set` would leave the child waiting for it.
                    let no_fork = lock(&DESCRIPTORS);
                    let _loser = slot.first.set(version);
                    drop(no_fork);
                }
            }
        }
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if let Some(first) = self.first.take()
            && first.generation != generation()
        {
            let Version { value, .. } = *first;
            std::mem::forget(value);
        }
    }
}

/// A file or a pipe that a forked child does not keep open.
pub(crate) struct UnsharedFile {
    file: Option<File>,
    generation: u64,
}

impl UnsharedFile {
    pub fn open(open: impl FnOnce() -> io::Result<File>) -> io::Result<Self> {
        let mut descriptors = lock(&DESCRIPTORS);
        let file = open()?;
        descriptors.extend(descriptor(&file));
        Ok(Self {
            file: Some(file),
            generation: generation(),
        })
    }

    /// For a file that keeps claims alive. See [`share_claims_with_children`].
    pub fn share_if_asked(&self) -> io::Result<()> {
        #[cfg(unix)]
        if COMMANDS_INHERIT.load(Relaxed) {
            rustix::io::fcntl_setfd(&**self, rustix::io::FdFlags::empty())?;
        }
        Ok(())
    }

    pub fn is_inherited(&self) -> bool {
        self.generation != generation()
    }
}

impl Deref for UnsharedFile {
    type Target = File;

    fn deref(&self) -> &File {
        self.file.as_ref().expect("only drop takes it")
    }
}

impl Drop for UnsharedFile {
    #[allow(
        clippy::forget_non_drop,
        clippy::drop_non_drop,
        reason = "WASM has no real files"
    )]
    fn drop(&mut self) {
        let Some(file) = self.file.take() else { return };
        if self.is_inherited() {
            // It was closed at the fork, and its number may be another file's by now.
            return std::mem::forget(file);
        }
        let mut descriptors = lock(&DESCRIPTORS);
        if let Some(number) = descriptor(&file) {
            descriptors.remove(&number);
        }
        drop(file);
    }
}

#[cfg(unix)]
fn descriptor(file: &File) -> Option<i32> {
    Some(std::os::fd::AsRawFd::as_raw_fd(file))
}

#[cfg(not(unix))]
fn descriptor(_: &File) -> Option<i32> {
    None
}
