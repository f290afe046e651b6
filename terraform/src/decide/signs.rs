//! What a provider's error looks like, by the service's code and by what its message says.
//!
//! A sign never makes a resend safe: only a [proof](super::proofs) does. It saves the experiment that
//! would otherwise find the collision. The signs are in `signs.json`, each with the public page that it
//! comes from, and the first that fits decides. The list is closed: add no more.

use std::sync::LazyLock;

use keylatch_config::{Pattern, Signs};
use regex_lite::{Regex, RegexBuilder};
use serde::Deserialize;

/// The statuses that back up the words of an error.
const STATUSES: [&str; 3] = ["409", "423", "429"];

/// What an error looks like.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sign {
    /// Something else is at work on the same thing.
    Conflict(Strength),
    /// There were too many requests for the time.
    Throttled(Strength),
    /// A quota is used up, which taking turns does not help.
    Quota,
    /// The user has said that it is no collision.
    LookAlike,
    Unknown,
}

/// How far a sign can be trusted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Strength {
    /// The service's code, words together with a 409, 423 or 429, or a sign of the user's.
    Sure,
    /// Only words, which many invalid requests have too.
    Words,
}

/// One way to recognise a kind of error.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    means: Meaning,
    /// Error codes, each matched as a whole word and in its exact case.
    #[serde(default)]
    codes: Vec<String>,
    /// Regular expressions for the message, in any case.
    #[serde(default)]
    says: Vec<Phrase>,
    #[serde(rename = "source")]
    _source: String,
}

/// What an entry says of the errors that it fits.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Meaning {
    Conflict,
    Throttled,
    Quota,
    /// It keeps the later entries from fitting.
    Other,
}

/// A regular expression for the text of an error.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Phrase(Regex);

impl TryFrom<String> for Phrase {
    type Error = regex_lite::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        RegexBuilder::new(&text)
            .case_insensitive(true)
            .build()
            .map(Self)
    }
}

static ENTRIES: LazyLock<Vec<Entry>> =
    LazyLock::new(|| serde_json::from_str(include_str!("signs.json")).expect("tests read it"));

/// The built-in signs, and the user's own, which go first.
#[derive(Default)]
pub struct Recogniser {
    own: Signs,
}

impl Recogniser {
    pub fn new(own: Signs) -> Self {
        Self { own }
    }

    /// `error` is on one line. `values` are the resource's own, which the error may only be repeating.
    pub fn sign_of(&self, error: &str, values: &[&str]) -> Sign {
        if fits_any(&self.own.look_alike, error) {
            return Sign::LookAlike;
        }
        if fits_any(&self.own.conflict, error) {
            return Sign::Conflict(Strength::Sure);
        }
        if fits_any(&self.own.throttled, error) {
            return Sign::Throttled(Strength::Sure);
        }
        let Some(first) = ENTRIES.iter().find(|entry| entry.fits(error, values)) else {
            return Sign::Unknown;
        };
        match first.means {
            Meaning::Conflict => Sign::Conflict(strength_of(error, values)),
            Meaning::Throttled => Sign::Throttled(strength_of(error, values)),
            Meaning::Quota => Sign::Quota,
            Meaning::Other => Sign::Unknown,
        }
    }

    /// Whether the user has vouched that a change with this error has made nothing.
    pub(super) fn is_vouched_for(&self, error: &str) -> bool {
        fits_any(&self.own.refused, error)
    }
}

impl Entry {
    fn fits(&self, error: &str, values: &[&str]) -> bool {
        let is_own = |words: &str| values.iter().any(|value| value.contains(words));
        let is_said = |phrase: &Phrase| {
            let mut matches = phrase.0.find_iter(error);
            matches.any(|found| !is_own(found.as_str()))
        };
        self.has_code_in(error, values) || self.says.iter().any(is_said)
    }

    fn has_code_in(&self, error: &str, values: &[&str]) -> bool {
        self.codes.iter().any(|code| has_word(error, code, values))
    }
}

/// An error in keylatch's own words. The provider's words may repeat a secret, and so are never shown.
pub(super) fn describe(sign: Sign, error: &str, values: &[&str]) -> String {
    let mut codes = ENTRIES.iter().flat_map(|entry| &entry.codes);
    let what = match (codes.find(|code| has_word(error, code, values)), sign) {
        (Some(code), _) => code,
        (None, Sign::Conflict(_)) => "the words of a conflict",
        (None, Sign::Throttled(_)) => "the words of a rate limit",
        (None, _) => "no known sign",
    };
    match (400..600).find(|status| has_word(error, &status.to_string(), values)) {
        Some(status) => format!("status {status}, with {what}"),
        None => format!("an error with {what}"),
    }
}

fn fits_any(patterns: &[Pattern], error: &str) -> bool {
    patterns.iter().any(|each| each.is_match_in_any_case(error))
}

fn strength_of(error: &str, values: &[&str]) -> Strength {
    let has_code = ENTRIES.iter().any(|entry| entry.has_code_in(error, values));
    let has_status = STATUSES.iter().any(|code| has_word(error, code, values));
    if has_code || has_status {
        Strength::Sure
    } else {
        Strength::Words
    }
}

/// Whether the error has the word, and the resource's own values have not.
fn has_word(error: &str, word: &str, values: &[&str]) -> bool {
    stands_alone(word, error) && !values.iter().any(|value| stands_alone(word, value))
}

/// Whether the word is in the text, and is not a part of a longer name.
fn stands_alone(word: &str, text: &str) -> bool {
    let is_in_name = |letter: char| letter.is_alphanumeric() || "-_/".contains(letter);
    text.match_indices(word).any(|(at, _)| {
        !text[..at].ends_with(is_in_name) && !text[at + word.len()..].starts_with(is_in_name)
    })
}
