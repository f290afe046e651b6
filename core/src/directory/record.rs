//! The name and the content of a claim file. Keys never appear in a name, so any key is safe.

use std::fmt::Write;
use std::hash::{BuildHasher, RandomState};

use crate::Key;
use crate::reach::Want;
use crate::state::Limit;

/// `NUMBER-TAG-NONCE.claim`, each part 16 hex digits.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Name {
    /// Higher than that of every claim that was there when it came.
    pub number: u64,
    /// A digest of its key, to spare others from opening it; [`SEVERAL`] if it has several.
    pub tag: u64,
    /// No name is used twice, so whoever deletes a dead claim cannot hit a new one.
    nonce: u64,
}

pub(super) const SEVERAL: u64 = 0;

/// FNV-1a. Keys that collide only have each other's files read.
pub(super) fn tag(key: &Key) -> u64 {
    let mix = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    key.as_bytes().iter().fold(0xcbf2_9ce4_8422_2325, mix)
}

impl Name {
    pub fn new(number: u64, keys: &[Key]) -> Self {
        let tag = if let [key] = keys { tag(key) } else { SEVERAL };
        // A forked child inherits the random state, so the time and the process go in too.
        let nonce = RandomState::new().hash_one((std::time::SystemTime::now(), std::process::id()));
        Self { number, tag, nonce }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let mut parts =
            name.strip_suffix(".claim")?.split('-').map(|part| u64::from_str_radix(part, 16).ok());
        let parsed = Self { number: parts.next()??, tag: parts.next()??, nonce: parts.next()?? };
        (parsed.to_string() == name).then_some(parsed)
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:016x}-{:016x}-{:016x}.claim", self.number, self.tag, self.nonce)
    }
}

/// A live claim of any process.
#[derive(Clone)]
pub(super) struct Record {
    pub name: Name,
    pub pid: u32,
    pub want: Want,
}

pub(super) fn encode(want: &Want) -> String {
    let mut text = format!("pid {}\nlimit {}\n", std::process::id(), want.limit.get());
    let label = want.label.iter().map(|label| ("label ", &**label));
    for (field, bytes) in label.chain(want.keys.iter().map(|key| ("key ", key.as_bytes()))) {
        text.push_str(field);
        bytes.iter().for_each(|byte| _ = write!(text, "{byte:02x}"));
        text.push('\n');
    }
    text + "end\n"
}

pub(super) fn decode(name: Name, text: &str) -> Option<Record> {
    let bytes = |hex: &str| -> Option<Vec<u8>> {
        (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok())
            .collect()
    };
    let (mut pid, mut limit, mut label, mut keys) = (None, None, None, Vec::new());
    for line in text.strip_suffix("end\n")?.lines() {
        match line.split_once(' ')? {
            ("pid", value) => pid = value.parse().ok(),
            ("limit", value) => limit = Limit::new(value.parse().ok()?),
            ("label", value) => label = Some(bytes(value)?.into()),
            ("key", value) => keys.push(Key::new(&bytes(value)?)),
            _ => {}
        }
    }
    Some(Record { name, pid: pid?, want: Want { keys, limit: limit?, label } })
}
