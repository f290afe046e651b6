//! A keyed hash, so that nobody can choose keys that collide.

#[cfg(not(target_family = "wasm"))]
pub(crate) struct KeyHasher(ahash::RandomState);

#[cfg(not(target_family = "wasm"))]
impl KeyHasher {
    pub fn new([a, b]: [u64; 2]) -> Self {
        Self(ahash::RandomState::with_seeds(a, b, a.rotate_left(32), b.rotate_left(32)))
    }

    #[inline]
    pub fn hash(&self, key: &[u8]) -> u64 {
        use std::hash::{BuildHasher, Hasher};
        // `write` mixes in the length itself, so this skips the prefix that `hash_one` would add.
        let mut hasher = self.0.build_hasher();
        hasher.write(key);
        hasher.finish()
    }
}

/// aHash needs wide multiplication, which WASM lacks.
#[cfg(target_family = "wasm")]
pub(crate) struct KeyHasher(siphasher::sip::SipHasher13);

#[cfg(target_family = "wasm")]
impl KeyHasher {
    pub fn new([a, b]: [u64; 2]) -> Self {
        Self(siphasher::sip::SipHasher13::new_with_keys(a, b))
    }

    #[inline]
    pub fn hash(&self, key: &[u8]) -> u64 {
        self.0.hash(key)
    }
}
