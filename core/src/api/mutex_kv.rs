//! Lock and unlock by key, with no guard.

use std::collections::HashMap;
use std::sync::Mutex;

use super::guard::Guard;
use super::locks::Locks;
use crate::error::Error;
use crate::key::Key;
use crate::platform::lock;

/// A mutex for every key, in the manner of Terraform's `MutexKV`. Any thread may unlock.
///
/// Prefer [`Locks`] in new code: a guard cannot be forgotten on an early return.
#[derive(Debug, Default)]
pub struct MutexKv {
    locks: Locks,
    held: Mutex<HashMap<String, Guard<'static>>>,
}

impl MutexKv {
    /// No key is locked.
    pub fn new() -> Self {
        Self::default()
    }

    /// Blocks until `key` is locked.
    pub fn lock(&self, key: &str) -> Result<(), Error> {
        self.keep(key, self.locks.lock(key)?);
        Ok(())
    }

    /// Waits until `key` is locked.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up its place in the queue, and leaves nothing locked.
    pub async fn lock_async(&self, key: &str) -> Result<(), Error> {
        self.keep(key, self.locks.lock_async(key).await?);
        Ok(())
    }

    /// Unlocks `key`, or fails with [`Error::NotLocked`].
    pub fn unlock(&self, key: &str) -> Result<(), Error> {
        let guard = lock(&self.held).remove(key);
        let Some(guard) = guard else {
            let key = Key::new(key.as_bytes());
            return Err(Error::NotLocked { key });
        };
        guard.release();
        Ok(())
    }

    fn keep(&self, key: &str, guard: Guard) {
        lock(&self.held).insert(key.to_owned(), guard.into_owned());
    }
}
