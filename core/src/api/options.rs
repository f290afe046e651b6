//! A request's keys and options.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::error::{Error, check_key, check_key_count};
use crate::key::Key;
use crate::state::{Actor, HoldOptions, KeyInfo, Limit, Owner};
use crate::table::{AcquireError, Table};

/// Hears of a slow wait: how long it has been, and who is in the way.
pub(super) type OnSlow<'k> = &'k (dyn Fn(Duration, &[KeyInfo]) + Sync + std::panic::RefUnwindSafe);

/// All that a request has been told so far.
#[derive(Clone)]
pub(super) struct Options<'a, 'k> {
    pub table: &'a Arc<Table>,
    pub keys: SmallVec<[&'k [u8]; 3]>,
    pub timeout: Option<Duration>,
    pub warn_after: Option<Duration>,
    pub on_slow: Option<OnSlow<'k>>,
    pub shared: bool,
    pub limit: Option<usize>,
    pub label: Option<&'k str>,
    pub reentrant: bool,
}

impl<'a, 'k> Options<'a, 'k> {
    pub fn new(
        table: &'a Arc<Table>,
        warn_after: Option<Duration>,
        keys: SmallVec<[&'k [u8]; 3]>,
    ) -> Self {
        Self {
            table,
            keys,
            timeout: None,
            warn_after,
            on_slow: None,
            shared: false,
            limit: None,
            label: None,
            reentrant: false,
        }
    }

    pub fn check<'s>(
        &'s self,
        owner: Owner,
        caller: &'s [Actor],
    ) -> Result<HoldOptions<'s>, Error> {
        check_key_count(self.keys.len())?;
        for key in &self.keys {
            check_key(key)?;
        }
        let limit = match (self.shared, self.limit) {
            (true, Some(_)) => Err("shared and limit cannot be combined"),
            (true, None) => Ok(Limit::SHARED),
            (false, limit) => {
                Limit::new(limit.unwrap_or(1) as u64).ok_or("limit must be at least 1")
            }
        };
        Ok(HoldOptions {
            limit: limit.map_err(Error::InvalidOption)?,
            owner,
            label: self.label.map(str::as_bytes),
            borrows_from: self.reentrant.then_some(caller),
            ..HoldOptions::PLAIN
        })
    }

    pub fn error(&self, error: AcquireError) -> Error {
        match error {
            AcquireError::Busy(blockers) => Error::Timeout {
                keys: self.keys.iter().map(|key| Key::new(key)).collect(),
                blockers,
            },
            AcquireError::QueueFull(key) => Error::QueueFull { key },
            AcquireError::Deadlock(cycle) => Error::Deadlock { cycle },
            AcquireError::Backend(error) => error.into(),
            AcquireError::Lost(why) => Error::Lost(why),
        }
    }
}
