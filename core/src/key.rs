//! Keys, and the limits on them.

use std::fmt;

use crate::Error;

/// The longest key, in bytes of UTF-8.
pub const MAX_KEY_BYTES: usize = 64 * 1024;

/// The most keys in one request.
pub const MAX_KEYS: usize = 4096;

/// A key as errors and snapshots report it.
///
/// It is UTF-8, except that Python and JavaScript strings may hold lone surrogates, which are
/// encoded like any other code point.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Box<[u8]>);

impl Key {
    pub(crate) fn new(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    /// The exact bytes that were locked.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl PartialEq<&str> for Key {
    fn eq(&self, other: &&str) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&String::from_utf8_lossy(&self.0), f)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&String::from_utf8_lossy(&self.0), f)
    }
}

/// Refuses a key longer than [`MAX_KEY_BYTES`].
#[inline]
pub fn check_key(key: &[u8]) -> Result<(), Error> {
    match key.len() {
        0..=MAX_KEY_BYTES => Ok(()),
        bytes => Err(Error::KeyTooLong { bytes }),
    }
}

/// Refuses a request for more than [`MAX_KEYS`] keys.
#[inline]
pub fn check_key_count(count: usize) -> Result<(), Error> {
    match count {
        0..=MAX_KEYS => Ok(()),
        count => Err(Error::TooManyKeys { count }),
    }
}
