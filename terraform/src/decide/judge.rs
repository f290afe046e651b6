//! Reading a provider's reply: whether the call worked, and if not, whether it may be sent again.

use std::collections::HashSet;

use keylatch_config::Signs;
use keylatch_config::rules::Attribute;
use serde::{Deserialize, Serialize};

use super::proofs;
use super::signs::{Recogniser, Sign};
use super::states::{Action, Digest, States, gather_texts, id_of, names_of};

/// An error can quote a whole web page. Its cause is at the start.
const MOST_BYTES: usize = 16 << 10;

/// A shorter word is no secret.
const SHORTEST_SECRET: usize = 3;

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
    /// The error without any word of the resource's or the provider's values, so that it can be shown.
    pub shown: String,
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
            bar: Some(NotResent::Crashed),
        };
        Self {
            fault: Some(fault),
            object: None,
        }
    }
}

impl Fault {
    /// The same for two errors that differ only in their names, IDs and times.
    pub(super) fn kind(&self) -> String {
        let is_status = |word: &str| word.len() == 3 && word.parse::<u16>().is_ok();
        let is_fixed = |word: &&str| is_status(word) || !word.contains(char::is_numeric);
        let words = self.shown.split(|letter: char| !is_in_id(letter));
        let words = words.filter(|word| !word.is_empty() && !word.contains('*'));
        Vec::from_iter(words.filter(is_fixed)).join(" ")
    }
}

impl Judge {
    pub fn new(signs: Signs) -> Self {
        Self {
            recogniser: Recogniser::new(signs),
        }
    }

    /// Reads the reply to a change. `provider` is the provider's configuration. `new` is the state in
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

        let mut fault = self.fault(states, provider, errors);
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
    pub fn read(&self, states: &States, provider: &Attribute, errors: &[String]) -> Reply {
        Reply {
            fault: Some(self.fault(states, provider, errors)),
            object: None,
        }
    }

    fn fault(&self, states: &States, provider: &Attribute, errors: &[String]) -> Fault {
        let mut values = Vec::new();
        for state in [&states.prior, &states.planned, &states.configuration] {
            gather_texts(state, &mut values);
        }
        let sign_of = |error: &String| self.recogniser.sign_of(&tidy(error), &values);
        let sign = together(errors.iter().map(sign_of).collect());

        gather_texts(provider, &mut values);
        let error = tidy(&errors.join(" "));
        Fault {
            sign,
            shown: without_words_of(&values, &error),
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

/// Puts a star for each word that stands in one of the values. Any of them may be a secret.
fn without_words_of(values: &[&str], error: &str) -> String {
    let ends_word = |letter: char| !letter.is_alphanumeric();
    let words = values.iter().flat_map(|value| value.split(ends_word));
    let hidden: HashSet<&str> = words.filter(|word| word.len() >= SHORTEST_SECRET).collect();
    let mut shown = String::new();
    for piece in error.split_inclusive(ends_word) {
        let word = piece.trim_end_matches(ends_word);
        shown += if hidden.contains(word) { "*" } else { word };
        shown += &piece[word.len()..];
    }
    shown
}

fn is_in_id(letter: char) -> bool {
    letter.is_alphanumeric() || "-_/*".contains(letter)
}
