//! Sleeping until this process has work for the directory, or a claim file changes.
//!
//! A wait for a file lock cannot be cancelled, so nothing here waits for one. Linux reports changes
//! through inotify. Elsewhere, or when a user has run out of inotify instances, waiters poll.

use super::record::Name;

/// What the operating system says has happened to a claim file.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(super) enum FileChange {
    Created(Name),
    Deleted(Name),
    Written(Name),
    /// Its owner has died, or is releasing it. Its lock goes a moment after this is reported.
    Closed(Name),
    /// Changes were missed, and no more will be reported.
    Unknown,
}

pub(super) use os::{Changes, Waker};

#[cfg(target_os = "linux")]
mod os {
    use std::io;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::path::Path;
    use std::time::Duration;

    use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    use super::{FileChange, Name};

    pub struct Waker(OwnedFd);

    impl Waker {
        pub fn new() -> io::Result<Self> {
            let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
            Ok(Self(eventfd(0, flags)?))
        }

        pub fn wake(&self) {
            let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
        }

        pub fn sleep(&self, changes: Option<&Changes>, at_most: Duration) {
            let mut files = vec![PollFd::new(&self.0, PollFlags::IN)];
            if let Some(changes) = changes {
                files.push(PollFd::new(&changes.0, PollFlags::IN));
            }
            let _ = poll(&mut files, at_most.try_into().ok().as_ref());
            let _ = rustix::io::read(&self.0, &mut [0; 8]);
        }
    }

    pub struct Changes(OwnedFd);

    impl Changes {
        pub fn start(directory: &Path) -> Option<Self> {
            let watcher = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            let names =
                WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
            let contents = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
            inotify::add_watch(&watcher, directory, names | contents).ok()?;
            Some(Self(watcher))
        }

        /// A change is reported within the call that makes it, so this has all that are complete.
        pub fn take(&self) -> Vec<FileChange> {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut reader = inotify::Reader::new(&self.0, &mut buffer);
            let mut changes = Vec::new();
            loop {
                let event = match reader.next() {
                    Ok(event) => event,
                    Err(rustix::io::Errno::AGAIN) => return changes,
                    Err(_) => return vec![FileChange::Unknown],
                };
                changes.extend(change_in(&event));
            }
        }
    }

    /// `None` if the event is about a file that is no claim.
    fn change_in(event: &inotify::Event) -> Option<FileChange> {
        let is = |flags| event.events().intersects(flags);
        if is(ReadFlags::QUEUE_OVERFLOW | ReadFlags::IGNORED | ReadFlags::MOVE_SELF) {
            return Some(FileChange::Unknown);
        }
        let name = Name::parse(event.file_name()?.to_str().ok()?)?;
        if is(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
            Some(FileChange::Created(name))
        } else if is(ReadFlags::DELETE | ReadFlags::MOVED_FROM) {
            Some(FileChange::Deleted(name))
        } else if is(ReadFlags::MODIFY) {
            Some(FileChange::Written(name))
        } else {
            Some(FileChange::Closed(name))
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod os {
    use std::io;
    use std::path::Path;
    use std::sync::{Condvar, Mutex, PoisonError};
    use std::time::Duration;

    use super::FileChange;
    use crate::platform::lock;

    #[derive(Default)]
    pub struct Waker(Mutex<bool>, Condvar);

    impl Waker {
        pub fn new() -> io::Result<Self> {
            Ok(Self::default())
        }

        pub fn wake(&self) {
            *lock(&self.0) = true;
            self.1.notify_one();
        }

        pub fn sleep(&self, _: Option<&Changes>, at_most: Duration) {
            let woken = self
                .1
                .wait_timeout_while(lock(&self.0), at_most, |is_woken| !*is_woken);
            let (mut is_woken, _) = woken.unwrap_or_else(PoisonError::into_inner);
            *is_woken = false;
        }
    }

    pub enum Changes {}

    impl Changes {
        pub fn start(_: &Path) -> Option<Self> {
            None
        }

        pub fn take(&self) -> Vec<FileChange> {
            match *self {}
        }
    }
}
