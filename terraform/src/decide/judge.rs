//! Reading a provider's reply: whether the call worked, and if not, whether it may be sent again.

use std::collections::HashSet;

use keylatch_config::Signs;
use keylatch_config::rules::Attribute;
use serde::{Deserialize, Serialize};

use super::proofs;
use super::signs::{Recogniser, Sign, describe};
use super::states::{Action, Digest, States, gather_texts, id_of, names_of};

/// An error can quote a whole web page. Its cause is at the start.
const MOST_BYTES: usize = 16 << 10;

/// What a provider has made of one sending.
#[derive(Debug, Clone)]
pub struct Reply {
    /// `None` if it worked.
    pub fault: Option<Fault>,
    /// The object that it has told Terraform to record.
    pub object: Option<Object>,
}

/// An object that exists.
#[derive(Debug, Clone)]
pub struct Object {
    pub digest: Digest,
    pub names: Vec<String>,
}

/// How a sending has failed.
#[derive(Debug, Clone)]
pub struct Fault {
    pub sign: Sign,
    /// On one line. It may repeat a secret.
    pub error: String,
    /// The error's status and code. It has none of the provider's own text, so it can be shown.
    pub shown: String,
    /// The same for two errors that differ only in their names, IDs and times.
    pub kind: String,
    /// What forbids a second sending. `None` if there is proof that one is harmless.
    pub bar: Option<NotResent>,
}

/// Why a failure was passed on to Terraform.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NotResent {
    NoProof,
    /// A create has returned a state, or an update has returned another ID.
    MadeObject,
    /// A delete could hit an object that this command has created or updated.
    NameInUse,
    Crashed,
    Interrupted,
    /// Nothing suggests a collision.
    NoCollision,
    /// It, or another change with the same error, was sent again in vain.
    FailedAgain,
    OutOfTime,
    CannotHold,
    /// Terraform needed the slot.
    SlotsFull,
}

/// Reads replies, by the built-in signs and proofs and by the user's signs.
#[derive(Default)]
pub struct Judge {
    recogniser: Recogniser,
}

impl Reply {
    pub const WORKED: Self = Self {
        fault: None,
        object: None,
    };

    /// For a call that its provider did not answer.
    pub fn crashed() -> Self {
        let fault = Fault {
            sign: Sign::Unknown,
            error: String::new(),
            shown: String::new(),
            kind: String::new(),
            bar: Some(NotResent::Crashed),
        };
        Self {
            fault: Some(fault),
            object: None,
        }
    }
}

impl Judge {
    pub fn new(signs: Signs) -> Self {
        Self {
            recogniser: Recogniser::new(signs),
        }
    }

    /// Reads the reply to a change. `provider` is the provider's configuration, with its variables
    /// under `environment`. `new` is the state in
    /// the reply, which is unknown if it cannot be read.
    pub fn change(
        &self,
        states: &States,
        provider: &Attribute,
        errors: &[String],
        new: &Attribute,
    ) -> Reply {
        let action = states.action();
        let is_made = action != Action::Delete && *new != Attribute::Null;
        let object = is_made.then(|| Object {
            digest: Digest::of_object(&states.type_name, new),
            names: names_of(new),
        });
        if errors.is_empty() && (is_made || action == Action::Delete) {
            return Reply {
                fault: None,
                object,
            };
        }

        let mut fault = self.fault(states, errors);
        let is_new_object = match action {
            Action::Create => is_made,
            Action::Update => is_made && id_of(new) != id_of(&states.prior),
            Action::Delete => false,
        };
        let is_proven = |error: &str| {
            let is_vouched_for = self.recogniser.is_vouched_for(error);
            proofs::is_proven(states, provider, error, is_vouched_for)
        };
        // An update that comes back empty has lost its object, and a second one would not find it.
        let is_lost = action == Action::Update && errors.is_empty();
        // A create that comes back empty has no error, and needs a type that is repeatable.
        let each_is_proven = errors.iter().all(|error| is_proven(&tidy(error)));
        if is_new_object {
            fault.bar = Some(NotResent::MadeObject);
        } else if is_lost || !each_is_proven || (errors.is_empty() && !is_proven("")) {
            fault.bar = Some(NotResent::NoProof);
        }
        Reply {
            fault: Some(fault),
            object,
        }
    }

    /// Reads the errors of a read or a plan. Those may always be sent again.
    pub fn read(&self, states: &States, errors: &[String]) -> Reply {
        Reply {
            fault: Some(self.fault(states, errors)),
            object: None,
        }
    }

    fn fault(&self, states: &States, errors: &[String]) -> Fault {
        let mut values = Vec::new();
        for state in [&states.prior, &states.planned, &states.configuration] {
            gather_texts(state, &mut values);
        }
        let sign_of = |error: &String| self.recogniser.sign_of(&tidy(error), &values);
        let sign = together(errors.iter().map(sign_of).collect());

        let error = tidy(&errors.join(" "));
        Fault {
            sign,
            shown: describe(sign, &error, &values),
            kind: kind_of(&error, &values),
            error,
            bar: None,
        }
    }
}

/// What several errors look like together. One that no resend could cure decides.
fn together(signs: Vec<Sign>) -> Sign {
    let weight = |sign: &Sign| match sign {
        Sign::Throttled(_) => 0,
        Sign::Conflict(_) => 1,
        Sign::Unknown => 2,
        Sign::Quota => 3,
        Sign::LookAlike => 4,
    };
    signs
        .into_iter()
        .max_by_key(weight)
        .unwrap_or(Sign::Unknown)
}

/// The start of an error, on one line and with no control characters.
fn tidy(error: &str) -> String {
    let start = &error[..error.floor_char_boundary(MOST_BYTES)];
    let words = start.split(|letter: char| letter.is_whitespace() || letter.is_control());
    Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ")
}

/// The words of an error, without those that have a digit or a part of one of the values.
fn kind_of(error: &str, values: &[&str]) -> String {
    let parts_of = |text: &str| {
        let parts = text.split(|letter: char| !letter.is_alphanumeric());
        Vec::from_iter(parts.filter(|part| !part.is_empty()).map(String::from))
    };
    let own: HashSet<String> = values.iter().flat_map(|value| parts_of(value)).collect();
    let is_fixed = |word: &&str| {
        let is_status = word.len() == 3 && word.parse::<u16>().is_ok();
        let is_own = parts_of(word).iter().any(|part| own.contains(part));
        is_status || !(is_own || word.is_empty() || word.contains(char::is_numeric))
    };
    let words = error.split(|letter: char| !letter.is_alphanumeric() && !"-_/".contains(letter));
    Vec::from_iter(words.filter(is_fixed)).join(" ")
}
