//! Keys, and the limits on them.

use std::fmt;
use std::ops::Deref;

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

/// Room for one key after another. A resource ID fits without an allocation.
pub(crate) enum KeyBuffer {
    Short(u8, [u8; SHORT_KEY_BYTES]),
    Long(Vec<u8>),
}

const SHORT_KEY_BYTES: usize = 30;

impl Default for KeyBuffer {
    fn default() -> Self {
        Self::Short(0, [0; SHORT_KEY_BYTES])
    }
}

impl KeyBuffer {
    #[inline(always)]
    pub fn set(&mut self, key: &[u8]) {
        match self {
            Self::Long(bytes) => {
                bytes.clear();
                bytes.extend_from_slice(key);
            }
            Self::Short(length, bytes) if key.len() <= SHORT_KEY_BYTES => {
                *length = key.len() as u8;
                bytes[..key.len()].copy_from_slice(key);
            }
            Self::Short(..) => *self = Self::Long(key.to_vec()),
        }
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        match self {
            Self::Short(..) => SHORT_KEY_BYTES,
            Self::Long(bytes) => bytes.capacity(),
        }
    }
}

impl Deref for KeyBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Short(length, bytes) => &bytes[..usize::from(*length)],
            Self::Long(bytes) => bytes,
        }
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
