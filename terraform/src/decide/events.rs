//! What goes into the machine, and what comes out.

use std::sync::Arc;

use super::facts::Facts;
use super::judge::Reply;
use super::parent::WrittenRule;
use super::schedule::{CallId, Keys};
use super::states::{Action, Digest, States, names_of};

/// What a call of Terraform's asks for.
#[derive(Debug)]
pub enum Work {
    /// It changes nothing, and needs only a slot. It has the type that it is about, if any.
    Read(String),
    /// An action, with the keys that the written rules give it. It is never sent again.
    Action(Keys),
    Change(Change),
}

/// One change to one resource.
#[derive(Debug)]
pub struct Change {
    pub(super) action: Action,
    pub(super) facts: Arc<Facts>,
    pub(super) digest: Digest,
    /// The ID and the name of its object, as far as they are known.
    pub(super) names: Vec<String>,
    /// The keys that the written rules give it.
    pub(super) keys: Keys,
}

/// Something that has happened.
#[derive(Debug)]
pub enum Event {
    /// Someone else has a key that the call was told to hold, or the store is out of reach.
    Busy(CallId),
    /// The call has the keys that it was told to hold.
    Granted(CallId),
    /// The store or the lock directory will not grant the call its keys, now or later.
    Refused(CallId),
    Replied(CallId, Reply),
    /// The call is over. A change keeps its slot until then, so that the state can catch up.
    Left(CallId),
    /// A refresh has looked for an object.
    Refreshed {
        object: Digest,
        is_there: bool,
    },
    /// Terraform has been told to stop.
    Interrupted,
    /// The time of [`Machine::next_alarm`](super::Machine::next_alarm) has come.
    Alarm,
}

/// Something to do.
#[derive(Debug, PartialEq)]
pub enum Order {
    /// Hold these keys against other processes. The hold ends with a reply, an answer, or `Release`.
    Hold(CallId, Keys),
    /// Let go of the keys, or stop asking for them.
    Release(CallId),
    /// Send the call to its provider.
    Send(CallId),
    Answer(CallId, Answer),
    Say(Notice),
}

/// What Terraform gets for a call.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Answer {
    FirstReply,
    LastReply,
    /// An error: it was still waiting when Terraform was interrupted.
    Interrupted,
    /// An error: keys can no longer be held.
    CannotHold,
}

/// What the user is told while the command runs.
#[derive(Debug, PartialEq)]
pub enum Notice {
    Learned(WrittenRule),
    /// A failure will be sent again after a pause.
    Pausing {
        type_name: String,
        is_throttled: bool,
        error: String,
    },
    /// A refresh has found this many objects gone that the last apply made beside a sibling.
    FoundLost(usize),
}

impl Change {
    /// `is_sensitive` says whether the provider's schema calls the value at a path a secret.
    pub fn new(states: &States, keys: Keys, is_sensitive: impl Fn(&str) -> bool) -> Self {
        let mut names = names_of(&states.prior);
        names.extend(names_of(&states.planned));
        Self {
            action: states.action(),
            facts: Arc::new(Facts::new(states, is_sensitive)),
            digest: states.digest(),
            names,
            keys,
        }
    }
}
