//! What can be wrong with a configuration, and the words for it.

use std::io;
use std::path::PathBuf;

use crate::backend::BackendError;
use crate::text::{ReadError, SyntaxError};

/// Why there is no configuration to go by.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("{}: {cause}", path.display().to_string().escape_debug())]
    File { path: PathBuf, cause: FileError },
    #[error("there is no rule for {0:?} to switch off")]
    NothingToSwitchOff(String),
    #[error(
        "KEYLATCH_URL is set but empty, as it is when a CI secret is missing; \
        give it the store's URL, or unset it"
    )]
    EmptyUrl,
    #[error(
        "this stack's project names a store in its keylatch.json, which is not found at {0:?}; \
        put that file beside the stack, set KEYLATCH_URL, or synthesize again"
    )]
    LostUrl(PathBuf),
    #[error("cannot use {0:?}, which leads from the stack to its project: {1}")]
    Link(PathBuf, io::Error),
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error("cannot look for keylatch.json in the working folder: {0}")]
    NoWorkingFolder(io::Error),
}

/// What is wrong with the text of one file.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("it is empty; write [] for the built-in rules alone")]
    Empty,
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error(r#"rules must be a list, such as [{{"type": "aws_route", "key": "route_table_id"}}]"#)]
    NotAList,
    #[error("unknown field {name:?}; use {known}")]
    UnknownField { name: String, known: String },
    #[error("{name} must be {expected}")]
    BadSetting {
        name: &'static str,
        expected: &'static str,
    },
    #[error("signs: {0}")]
    BadSigns(serde_json::Error),
    #[error("rule {number}: {cause}")]
    Rule { number: usize, cause: RuleError },
}

/// What is wrong with one rule as it is written.
#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("a rule must be an object")]
    NotAnObject,
    #[error("unordered stands alone, with an address or a construct path")]
    BadUnordered,
    #[error("unknown field {name:?}; use {known}")]
    UnknownField { name: String, known: String },
    #[error("type must be a resource type")]
    NoType,
    #[error("type can have * only at its end")]
    InnerWildcard,
    #[error("{0} must be true or false, without quotes")]
    NotAFlag(&'static str),
    #[error("limit must be a number, not the string {0:?}; remove the quotes")]
    QuotedLimit(String),
    #[error("limit must be a whole number, 1 or more")]
    BadLimit,
    #[error("key must be an attribute path, or a list of them")]
    BadKey,
    #[error("match must be a regular expression, and needs a key to apply to")]
    BadMatch,
    #[error("match needs a group, in parentheses, around the part that is the key")]
    MatchWithoutGroup,
    #[error("as must be the text of the key, such as \"vnet/{{1}}/{{2}}\"")]
    BadTemplate,
    #[error(
        "as has {{{gap}}}, but the number of values is {value_count}; they count from {{1}}, and are the \
        groups of match or else the paths of key"
    )]
    NoSuchValue { gap: usize, value_count: usize },
    #[error("where must be an object of attribute paths and regular expressions")]
    BadWhere,
    #[error(transparent)]
    BadPattern(#[from] serde_json::Error),
}
