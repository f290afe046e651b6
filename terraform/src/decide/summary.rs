//! What the machine has done, for the report.

use serde::{Deserialize, Serialize};

use super::judge::NotResent;
use super::parent::WrittenRule;

/// The machine's part of the report. `docs/apply.md` describes its fields.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Summary {
    pub changes: usize,
    /// How many times a change went to its provider, with every resend.
    pub sendings: usize,
    /// How long at least one change that has a key was waiting for its turn.
    pub seconds_waited: f64,
    /// The rules under which changes have stopped colliding.
    pub learned: Vec<WrittenRule>,
    pub resent: Vec<Resent>,
    pub not_resent: Vec<PassedOn>,
    /// How many changes took turns because of an earlier apply.
    pub suspects_sent: usize,
    /// How many of those failed alone, and are no suspects any more.
    pub suspects_failed: usize,
    /// How many changes failed beside a sibling, and will take turns in the next apply.
    pub suspects_left: usize,
    /// The rules that would probably have kept the suspects apart.
    pub guessed: Vec<WrittenRule>,
}

/// A call that was sent more than once.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Resent {
    #[serde(rename = "type")]
    pub type_name: String,
    pub first_error: String,
    /// With the first.
    pub sendings: usize,
    pub worked: bool,
}

/// A failure that may have been a collision, and that Terraform was given.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PassedOn {
    #[serde(rename = "type")]
    pub type_name: String,
    pub why: NotResent,
}

impl Summary {
    /// Adds what the machine of another Terraform process has done.
    pub fn add(&mut self, other: Self) {
        self.changes += other.changes;
        self.sendings += other.sendings;
        self.seconds_waited += other.seconds_waited;
        self.learned.extend(other.learned);
        self.resent.extend(other.resent);
        self.not_resent.extend(other.not_resent);
    }
}
