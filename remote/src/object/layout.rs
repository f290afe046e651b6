//! Which objects there are, and which one has a key or a lease. This is a stored format.
//!
//! | Object, under the URL's prefix | Content |
//! |---|---|
//! | `keylatch.locks.json` | The marker: `"last_ticket": 7`, the last one of version 1 |
//! | `keylatch.locks/leases/N.json` | `"sessions": {"ID": {"sequence": 3, "lease_ms": 54000, "renewed": null}}` |
//! | `keylatch.locks/keys/N.json` | A queue: `"last_ticket": 9, "sessions": {"ID": {"1": {"ticket": 9, "since": null, "record": {...}}}}` |
//!
//! `N` is the 64-bit FNV-1a hash of the session's id or of the key, modulo 1,021.
//!
//! Each object is JSON, and is made when first needed. It is replaced with `If-Match`, or on Google on its
//! generation. Each has `"version": 2`, and a `nonce` that keeps its ETag from repeating. Times are the
//! server's, in milliseconds. A writer leaves its own as `null`, and the next fills them in from
//! `Last-Modified`.

use std::fmt;

/// The version that every object of the format states.
pub const VERSION: u64 = 2;

/// How many objects the keys are spread over, and the leases too. It is prime, so that every bit of a
/// hash counts.
pub const SHARDS: u64 = 1021;

/// What every object's name starts with.
pub const STEM: &str = "keylatch.locks";

/// The folder of the queues.
pub const QUEUES: &str = "keylatch.locks/keys";

/// The number of one object among the queues, or among the leases.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shard(u64);

impl Shard {
    /// For a key or a session's id, by its FNV-1a hash.
    pub fn of(bytes: &[u8]) -> Self {
        let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
        for byte in bytes {
            hash = (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
        }
        Self(hash % SHARDS)
    }

    /// `None` for a file that is not one of ours.
    pub fn of_file(name: &str) -> Option<Self> {
        let number = name.strip_suffix(".json")?.parse().ok()?;
        (number < SHARDS).then_some(Self(number))
    }

    /// This shard's first ticket above `last`. No other shard gives the same one.
    pub fn ticket_after(self, last: u64) -> u64 {
        let next = last + 1;
        next + (self.0 + SHARDS - next % SHARDS) % SHARDS
    }
}

/// An object. It displays as its path under the URL's prefix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    /// The one object of version 1, and then the marker that has replaced it.
    Marker,
    Queue(Shard),
    Leases(Shard),
}

impl Name {
    pub fn lease_of(session: &str) -> Self {
        Self::Leases(Shard::of(session.as_bytes()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Marker => write!(f, "{STEM}.json"),
            Self::Queue(Shard(number)) => write!(f, "{QUEUES}/{number}.json"),
            Self::Leases(Shard(number)) => write!(f, "{STEM}/leases/{number}.json"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_names_are_pinned() {
        // FNV-1a's published value for "a" is 0xaf63dc4c8601ec8c.
        assert_eq!(Shard::of(b"a"), Shard(0xaf63_dc4c_8601_ec8c % 1021));
        let name = Name::Queue(Shard(7)).to_string();
        assert_eq!(name, "keylatch.locks/keys/7.json");
    }

    #[test]
    fn keys_that_differ_in_a_number_seldom_share_an_object() {
        let shard = |number| Shard::of(format!("sg-{number}").as_bytes());
        assert!(HashSet::<Shard>::from_iter((0..100).map(shard)).len() > 90);
    }

    #[test]
    fn tickets_rise_and_tell_their_shard() {
        for last in [0, 6, 7, 8, 1020, 1021] {
            let ticket = Shard(7).ticket_after(last);
            assert!(ticket > last && ticket <= last + SHARDS && ticket % SHARDS == 7);
        }
    }
}
