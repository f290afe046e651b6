//! What a provider's error means, by the service's code and by what its message says.
//!
//! The HTTP status is a poor sign: most conflicts are no 409, and half the look-alikes are one. The
//! signs are in `signs.json`, each with the public page that it comes from. The first that fits decides.

use std::sync::LazyLock;

use keylatch_config::{Pattern, Signs};
use regex_lite::{Regex, RegexBuilder};
use serde::Deserialize;

use super::facts::Facts;

/// An error can quote a whole web page. Its cause is at the start.
const MOST_BYTES: usize = 16 << 10;

/// What to make of an error.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Meaning {
    /// Something else is at work on the same thing.
    Conflict,
    /// There were too many requests for the time.
    Throttled,
    /// Anything else, including all that only looks like one of those. It is passed on at once.
    Other,
}

/// The content of `signs.json`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    signs: Vec<Sign>,
    /// Signs that a create failed after its first request, or met that request when it sent it again.
    later_step: Vec<Sign>,
    /// The starts of the types whose provider creates an object by a PUT to its name.
    create_by_name: Vec<String>,
}

/// One way to recognise a kind of error.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sign {
    means: Option<Meaning>,
    /// Error codes, each matched as a whole word and in its exact case.
    #[serde(default)]
    codes: Vec<String>,
    /// Regular expressions for the message, in any case.
    #[serde(default)]
    says: Vec<Phrase>,
    #[serde(rename = "source")]
    _source: String,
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

static TABLE: LazyLock<Table> =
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

    /// `facts` are those of the resource, whose names can contain any word.
    pub fn meaning(&self, error: &str, facts: &Facts) -> Meaning {
        let error = tidy(error);
        let fits = |patterns: &[Pattern]| {
            patterns
                .iter()
                .any(|each| each.is_match_in_any_case(&error))
        };
        if fits(&self.own.look_alike) {
            return Meaning::Other;
        }
        if fits(&self.own.conflict) {
            return Meaning::Conflict;
        }
        if fits(&self.own.throttled) {
            return Meaning::Throttled;
        }
        let first = TABLE.signs.iter().find(|sign| sign.fits(&error, facts));
        first.and_then(|sign| sign.means).unwrap_or(Meaning::Other)
    }

    /// Whether a create's error came while polling, or from a step after the first request.
    pub fn is_from_later_step(error: &str) -> bool {
        let error = tidy(error);
        let no_names = Facts::new("", &[], |_| false);
        TABLE
            .later_step
            .iter()
            .any(|sign| sign.fits(&error, &no_names))
    }

    pub fn creates_by_name(type_name: &str) -> bool {
        TABLE
            .create_by_name
            .iter()
            .any(|start| type_name.starts_with(start))
    }
}

impl Sign {
    /// Whether an error has this sign. Words that stand in one of the resource's own values do not count.
    fn fits(&self, error: &str, facts: &Facts) -> bool {
        let has_code = |code: &String| stands_alone(code, error) && !facts.contains(code);
        let is_said = |phrase: &Phrase| {
            let mut matches = phrase.0.find_iter(error);
            matches.any(|found| !facts.contains(found.as_str()))
        };
        self.codes.iter().any(has_code) || self.says.iter().any(is_said)
    }
}

/// Whether the code is in the error, and is not a part of a longer name.
fn stands_alone(code: &str, error: &str) -> bool {
    let is_in_name = |c: char| c.is_alphanumeric() || "-_/".contains(c);
    error.match_indices(code).any(|(at, _)| {
        !error[..at].ends_with(is_in_name) && !error[at + code.len()..].starts_with(is_in_name)
    })
}

/// The start of an error, on one line.
fn tidy(error: &str) -> String {
    let start = &error[..error.floor_char_boundary(MOST_BYTES)];
    Vec::from_iter(start.split_whitespace()).join(" ")
}
