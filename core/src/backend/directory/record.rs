//! The name and the content of a claim file. Keys never appear in a name, so any key is safe.
//!
//! The name is `NUMBER-TAG-NONCE.claim`, with 16 hex digits in each part. `NUMBER` is one more than the
//! highest present. `TAG` is the 64-bit FNV-1a hash of the key, or zero for several keys. `NONCE` is random.
//!
//! A claim has these lines, and unknown ones are ignored:
//!
//! ```text
//! pid 4242
//! limit 1            4294967295 if shared
//! label 6869         optional; UTF-8 in hex
//! site 612e70793a37  optional; the call site, in hex
//! key 73672d31       one for each key, in hex
//! end
//! ```
//!
//! A holder gives up some of its keys by overwriting the `k` of their lines with `#`.

use std::hash::{BuildHasher, RandomState};

use crate::backend::interface::ClaimRecord;
use crate::key::Key;
use crate::state::Limit;

/// `NUMBER-TAG-NONCE.claim`, each part 16 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Name {
    /// Higher than that of every claim that was there when it came.
    pub number: u64,
    /// A digest of its key, to spare others from opening it; [`SEVERAL`] if it has several.
    pub tag: u64,
    /// No name is used twice, so whoever deletes a dead claim cannot hit a new one.
    nonce: u64,
}

pub(super) const SEVERAL: u64 = 0;

/// Keys that collide only have each other's files read.
fn tag(key: &Key) -> u64 {
    digest(key.as_bytes())
}

/// FNV-1a.
pub fn digest(bytes: &[u8]) -> u64 {
    let mix = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, mix)
}

/// Reads exactly 16 lower-case hex digits.
fn parse_part(part: &str) -> Option<u64> {
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    if part.len() != 16 || !part.bytes().all(is_digit) {
        return None;
    }
    u64::from_str_radix(part, 16).ok()
}

impl Name {
    pub fn new(number: u64, keys: &[Key]) -> Self {
        let tag = if let [key] = keys { tag(key) } else { SEVERAL };
        // A forked child inherits the random state, so the time and the process go in too.
        let nonce = RandomState::new().hash_one((std::time::SystemTime::now(), std::process::id()));
        Self { number, tag, nonce }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (number, rest) = name.strip_suffix(".claim")?.split_once('-')?;
        let (tag, nonce) = rest.split_once('-')?;
        Some(Self {
            number: parse_part(number)?,
            tag: parse_part(tag)?,
            nonce: parse_part(nonce)?,
        })
    }

    /// Whether the claim can be on one of `keys`, as far as its name tells.
    pub fn may_claim(&self, keys: &[Key]) -> bool {
        self.tag == SEVERAL || keys.iter().any(|key| tag(key) == self.tag)
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{:016x}-{:016x}-{:016x}.claim",
            self.number, self.tag, self.nonce
        )
    }
}

/// Written over the `k` of `key`, it makes a line that every reader ignores. One byte cannot be torn.
pub(super) const RELEASED_MARK: &[u8] = b"#";

/// The text, and where each key's line starts.
pub fn encode(record: &ClaimRecord) -> (String, Vec<u64>) {
    let mut text = format!("pid {}\nlimit {}\n", record.pid, record.limit.get());
    for (field, value) in [("label", &record.label), ("site", &record.call_site)] {
        if let Some(value) = value {
            text += &format!("{field} {}\n", hex::encode(value));
        }
    }
    let mut offsets = Vec::new();
    for key in &record.keys {
        offsets.push(text.len() as u64);
        text += &format!("key {}\n", hex::encode(key.as_bytes()));
    }
    (text + "end\n", offsets)
}

pub fn decode(text: &str) -> Option<ClaimRecord> {
    let mut pid = None;
    let mut limit = None;
    let mut record = ClaimRecord::new(Vec::new(), Limit::EXCLUSIVE);
    for line in text.strip_suffix("end\n")?.lines() {
        match line.split_once(' ')? {
            ("pid", value) => pid = value.parse().ok(),
            ("limit", value) => limit = Limit::new(value.parse().ok()?),
            ("label", value) => record.label = Some(hex::decode(value).ok()?.into()),
            ("site", value) => record.call_site = Some(hex::decode(value).ok()?.into()),
            ("key", value) => record.keys.push(Key::new(&hex::decode(value).ok()?)),
            _ => {}
        }
    }
    Some(ClaimRecord {
        pid: pid?,
        limit: limit?,
        ..record
    })
}
