//! One call, from its arrival until it has left.

use std::time::Duration;

use super::events::{Change, Work};
use super::history::SendingId;
use super::judge::{Fault, NotResent, Object};
use super::learner::ErrorKind;
use super::parent::WrittenRule;
use super::schedule::Keys;

/// What the machine knows of one call.
pub struct Call {
    pub provider: usize,
    pub work: Work,
    pub stage: Stage,
    pub keys: CallKeys,
    pub sendings: usize,
    /// The last sending of a change.
    pub sending: Option<SendingId>,
    /// Its failure, while that is kept from Terraform.
    pub setback: Option<Setback>,
}

/// Where a call is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stage {
    /// It waits for a slot, and for its keys within this command.
    Queued,
    /// It waits for its keys against other processes.
    Asking,
    /// It has its keys, but gave its slot away while it waited. Without a new one, it lets them go.
    Granted {
        until: Duration,
    },
    AtProvider {
        since: Duration,
    },
    /// It has failed, and has no slot and no key. It waits for this time, and for its rivals.
    Resting {
        until: Duration,
    },
    Answered,
}

/// The keys of one call.
#[derive(Default, Clone, PartialEq)]
pub struct CallKeys {
    /// They are held against other processes too.
    pub public: Keys,
    /// They order only the calls of this command. A whole type is too wide a guess to share.
    pub private: Keys,
    /// The rules behind the keys that were learned in this command.
    pub learned: Vec<WrittenRule>,
}

/// A failure that is held back, so that the call can be sent again.
pub struct Setback {
    pub remedy: Remedy,
    pub first: Fault,
    pub kind: ErrorKind,
    /// The last sending of a change that has failed.
    pub sending: Option<SendingId>,
    /// How long the first sending took.
    pub first_try: Duration,
    pub next_pause: Duration,
    /// How many sendings have failed with no sibling at work.
    pub lone_tries: usize,
}

/// Why a second sending may work.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Remedy {
    /// The error says nothing. The change is sent once more, to see whether a sibling was the cause.
    Experiment,
    /// The error is known to pass.
    Retry,
}

/// A call that has been answered, and that the summary or the record will need.
pub struct Ending {
    pub work: Work,
    pub sendings: usize,
    pub sending: Option<SendingId>,
    /// `None` if it has never failed.
    pub first_fault: Option<Fault>,
    /// `None` if it worked in the end.
    pub passed_on: Option<NotResent>,
    /// Whether Terraform had been interrupted when its last sending ended.
    pub was_cut_short: bool,
    pub object: Option<Object>,
}

impl Work {
    pub(super) fn as_change(&self) -> Option<&Change> {
        match self {
            Self::Change(change) => Some(change),
            Self::Read(_) | Self::Action(_) => None,
        }
    }

    pub(super) fn type_name(&self) -> &str {
        match self {
            Self::Read(type_name) => type_name,
            Self::Action(_) => "",
            Self::Change(change) => &change.facts.type_name,
        }
    }
}

impl Call {
    /// Whether it has yet to go to its provider, for the first time or again.
    pub fn is_waiting(&self) -> bool {
        !matches!(self.stage, Stage::AtProvider { .. } | Stage::Answered)
    }

    pub fn is_at_provider(&self) -> bool {
        matches!(self.stage, Stage::AtProvider { .. })
    }
}

impl CallKeys {
    pub fn all(&self) -> Keys {
        let mut all = self.public.clone();
        all.extend(self.private.clone());
        all
    }

    pub fn is_empty(&self) -> bool {
        self.public.is_empty() && self.private.is_empty()
    }
}
