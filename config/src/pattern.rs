//! Regular expressions in a rules file, and the one kind of value whose case never matters.

use regex_lite::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

/// A regular expression. It ignores case in an Azure ID, as Azure does.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    exact: Regex,
    any_case: Regex,
}

/// Text that is not a regular expression.
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not a regular expression: {cause}")]
pub struct BadPattern {
    text: String,
    cause: regex_lite::Error,
}

impl TryFrom<String> for Pattern {
    type Error = BadPattern;

    fn try_from(text: String) -> Result<Self, BadPattern> {
        let exact = Regex::new(&text);
        let any_case = RegexBuilder::new(&text).case_insensitive(true).build();
        match (exact, any_case) {
            (Ok(exact), Ok(any_case)) => Ok(Self { exact, any_case }),
            (Err(cause), _) | (_, Err(cause)) => Err(BadPattern { text, cause }),
        }
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.as_str().to_owned()
    }
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        self.exact.as_str()
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex_for(text).is_match(text)
    }

    pub fn is_match_in_any_case(&self, text: &str) -> bool {
        self.any_case.is_match(text)
    }

    pub(crate) fn group_count(&self) -> usize {
        self.exact.captures_len() - 1
    }

    /// What each group matches, if `text` matches at all. A group may take no part in the match.
    pub(crate) fn groups<'a>(&self, text: &'a str) -> Option<Vec<Option<&'a str>>> {
        let captures = self.regex_for(text).captures(text)?;
        let groups = captures.iter().skip(1);
        Some(groups.map(|group| Some(group?.as_str())).collect())
    }

    fn regex_for(&self, text: &str) -> &Regex {
        if is_azure_id(text) {
            &self.any_case
        } else {
            &self.exact
        }
    }
}

fn is_azure_id(text: &str) -> bool {
    const START: &str = "/subscriptions/";
    text.get(..START.len())
        .is_some_and(|start| start.eq_ignore_ascii_case(START))
}

/// Puts an Azure ID in lower case, and leaves any other text as it is.
pub fn fold_azure_id(text: &mut str) {
    if is_azure_id(text) {
        text.make_ascii_lowercase();
    }
}
