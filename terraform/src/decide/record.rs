//! What one apply leaves for the next. It has salted hashes, and no values. Losing it does no harm.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::parent::ParentRule;
use super::states::Digest;

const VERSION: u32 = 1;

/// A chance match would only make a change take turns.
const HASH_BYTES: usize = 8;

/// A salted [`Digest`], in hex.
pub type Hash = String;

/// The record of one workspace.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    salt: String,
    /// By the hash of the configuration or, for a delete, of the object.
    pub(super) suspects: BTreeMap<Hash, Suspect>,
    /// The changes that failed beside siblings which all failed too, with their ages. Mostly that is
    /// an outage, so such a change becomes a suspect only if it happens again.
    pub(super) failed_together: BTreeMap<Hash, u8>,
    pub(super) batches: Vec<Batch>,
    /// The longest time that a change took to work, in the applies that left these.
    pub(super) longest_seconds: u32,
}

/// A change that may have collided.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Suspect {
    #[serde(rename = "type")]
    pub type_name: String,
    pub cause: Cause,
    /// Where it may name its parent. With none, it takes turns with the other suspects of its type.
    pub parents: Vec<ParentRule>,
    /// The parent that it has probably collided on. The other children of that take turns too.
    pub collided_on: Option<Hash>,
    /// Whether it was a suspect before, too. It then takes turns with its whole type.
    pub is_repeat: bool,
    /// How many applies have gone by without it.
    pub age: u8,
}

/// Why a change is a suspect.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Failed,
    Crashed,
    /// It worked, and its object was gone afterwards.
    Lost,
}

/// Objects of one type that were made beside a sibling, and that no refresh has looked for yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    #[serde(rename = "type")]
    pub type_name: String,
    /// Where each named a parent that it shared with a sibling.
    pub parents: Vec<ParentRule>,
    pub were_suspects: bool,
    /// The hash of each one's configuration, by the hash of the object.
    pub objects: BTreeMap<Hash, Hash>,
}

impl Record {
    pub fn new(salt: u128) -> Self {
        Self {
            version: VERSION,
            salt: format!("{salt:032x}"),
            suspects: BTreeMap::new(),
            failed_together: BTreeMap::new(),
            batches: Vec::new(),
            longest_seconds: 0,
        }
    }

    /// `None` if it is damaged, or of another version.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let record: Self = serde_json::from_slice(bytes).ok()?;
        (record.version == VERSION).then_some(record)
    }

    pub fn is_empty(&self) -> bool {
        self.suspects.is_empty() && self.failed_together.is_empty() && self.batches.is_empty()
    }

    pub fn has_suspects(&self) -> bool {
        !self.suspects.is_empty()
    }

    pub fn has_suspects_that_failed(&self) -> bool {
        self.suspects.values().any(|each| each.cause != Cause::Lost)
    }

    pub(super) fn hash(&self, digest: Digest) -> Hash {
        let salted = Sha256::new()
            .chain_update(&self.salt)
            .chain_update(digest.0);
        hex::encode(&salted.finalize()[..HASH_BYTES])
    }
}
