//! Sleeping until this process has work for the directory, or a claim file changes.
//!
//! A wait for a file lock cannot be cancelled, so nothing here waits for one. Linux reports changes
//! through inotify. Elsewhere, or when a user has run out of inotify instances, waiters poll.

use super::record::Name;

/// What the operating system says has happened to a claim file.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(super) enum Change {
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

    use super::{Change, Name};

    pub struct Waker(OwnedFd);

    impl Waker {
        pub fn new() -> io::Result<Self> {
            Ok(Self(eventfd(
                0,
                EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK,
            )?))
        }

        pub fn wake(&self) {
            let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
        }

        pub fn sleep(&self, changes: Option<&Changes>, at_most: Duration) {
            let files = [&self.0]
                .into_iter()
                .chain(changes.map(|changes| &changes.0));
            let mut files = Vec::from_iter(files.map(|file| PollFd::new(file, PollFlags::IN)));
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
            inotify::add_watch(
                &watcher,
                directory,
                names | WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE,
            )
            .ok()?;
            Some(Self(watcher))
        }

        /// A change is reported within the call that makes it, so this has all that are complete.
        pub fn take(&self) -> Vec<Change> {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut reader = inotify::Reader::new(&self.0, &mut buffer);
            let mut changes = Vec::new();
            loop {
                let event = match reader.next() {
                    Ok(event) => event,
                    Err(rustix::io::Errno::AGAIN) => return changes,
                    Err(_) => return vec![Change::Unknown],
                };
                let is = |flags| event.events().intersects(flags);
                let name = event
                    .file_name()
                    .and_then(|name| Name::parse(name.to_str().ok()?));
                changes.push(match name {
                    _ if is(ReadFlags::QUEUE_OVERFLOW
                        | ReadFlags::IGNORED
                        | ReadFlags::MOVE_SELF) =>
                    {
                        Change::Unknown
                    }
                    None => continue,
                    Some(name) if is(ReadFlags::CREATE | ReadFlags::MOVED_TO) => {
                        Change::Created(name)
                    }
                    Some(name) if is(ReadFlags::DELETE | ReadFlags::MOVED_FROM) => {
                        Change::Deleted(name)
                    }
                    Some(name) if is(ReadFlags::MODIFY) => Change::Written(name),
                    Some(name) => Change::Closed(name),
                });
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod os {
    use std::io;
    use std::path::Path;
    use std::sync::{Condvar, Mutex, PoisonError};
    use std::time::Duration;

    use super::Change;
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
            *woken.unwrap_or_else(PoisonError::into_inner).0 = false;
        }
    }

    pub enum Changes {}

    impl Changes {
        pub fn start(_: &Path) -> Option<Self> {
            None
        }

        pub fn take(&self) -> Vec<Change> {
            match *self {}
        }
    }
}
