//! Keys, and the limits on them.

use std::fmt;

/// The longest key, in bytes of UTF-8.
pub const MAX_KEY_BYTES: usize = 64 * 1024;

/// The most keys in one request.
pub const MAX_KEYS: usize = 4096;

/// A key as errors and snapshots report it.
///
/// It is UTF-8, except that Python and JavaScript strings may hold lone surrogates, which are
/// encoded like any other code point.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "helper", derive(serde::Serialize, serde::Deserialize))]
pub struct Key(Box<[u8]>);

impl Key {
    /// A key with exactly these bytes.
    pub fn new(bytes: &[u8]) -> Self {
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

/// One key from parts, the same in every language: each part with `%` and `/` escaped, joined by `/`.
///
/// ```
/// assert_eq!(keylatch::key(["us-east-1", "a/b", "5%"]), "us-east-1/a%2Fb/5%25");
/// ```
pub fn key(parts: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let escape = |part: String| part.replace('%', "%25").replace('/', "%2F");
    let parts: Vec<String> = parts
        .into_iter()
        .map(|part| escape(part.to_string()))
        .collect();
    parts.join("/")
}

/// A keyed hash, so that nobody can choose keys that collide.
pub(crate) struct KeyHasher(ahash::RandomState);

impl KeyHasher {
    pub fn new([a, b]: [u64; 2]) -> Self {
        Self(ahash::RandomState::with_seeds(
            a,
            b,
            a.rotate_left(32),
            b.rotate_left(32),
        ))
    }

    #[inline]
    pub fn hash(&self, key: &[u8]) -> u64 {
        self.0.hash_one(key)
    }
}

pub fn random_seed() -> [u64; 2] {
    use std::hash::{BuildHasher, RandomState};
    // Loom replays a test many times, and needs the keys in the same shards each time.
    if cfg!(loom) {
        return [0, 1];
    }
    [0, 1].map(|part| RandomState::new().hash_one(part))
}
