//! One `keylatch.json`: a list of rules, or an object with `rules` and settings.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::error::{Error, FileError};
use crate::pattern::Pattern;
use crate::rules::{RuleList, unknown_field};
use crate::text::{BOM, parse_with_comments, read_text};

const FIELDS: [&str; 8] = [
    "rules",
    "url",
    "root",
    "raise_parallelism",
    "learn",
    "resend_for",
    "signs",
    "$schema",
];

// What a setting must be, for messages.
const A_FLAG: &str = "true or false, without quotes";
const A_URL: &str = "a string that is not empty";
const SECONDS: &str = "a number of seconds, 0 or more";

/// The content of one file. A setting that it leaves out is `None`.
#[derive(Debug, Clone, Default)]
pub struct File {
    /// Empty for text that came from no file.
    pub path: PathBuf,
    pub rules: RuleList,
    /// The store to lock in.
    pub url: Option<String>,
    /// Whether the search for files ends here.
    pub is_root: bool,
    pub raise_parallelism: Option<bool>,
    pub learn: Option<bool>,
    pub resend_for: Option<Duration>,
    pub signs: Signs,
}

/// The user's own signs: regular expressions that tell what a provider's error means.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Signs {
    pub conflict: Vec<Pattern>,
    pub throttled: Vec<Pattern>,
    /// Errors that show that the change made nothing.
    pub refused: Vec<Pattern>,
    /// Errors to pass on at once, whatever else they look like.
    pub look_alike: Vec<Pattern>,
}

impl File {
    pub fn read(path: &Path) -> Result<Self, Error> {
        match Self::parse(&read_text(path)?) {
            Ok(file) => Ok(Self {
                path: path.into(),
                ..file
            }),
            Err(cause) => Err(Error::File {
                path: path.into(),
                cause,
            }),
        }
    }

    pub fn parse(text: &str) -> Result<Self, FileError> {
        match parse_with_comments(text.trim_start_matches(BOM))? {
            None => Err(FileError::Empty),
            // An object with a type is one rule that lacks its list.
            Some(Value::Object(fields)) if !fields.contains_key("type") => {
                Self::from_fields(&fields)
            }
            Some(list) => Ok(Self {
                rules: RuleList::from_json(&list)?,
                ..Self::default()
            }),
        }
    }

    fn from_fields(fields: &Map<String, Value>) -> Result<Self, FileError> {
        if let Some(name) = unknown_field(fields, &FIELDS) {
            return Err(FileError::UnknownField {
                name,
                known: FIELDS.join(", "),
            });
        }
        let flag = |name| setting(fields, name, A_FLAG, Value::as_bool);
        let mut file = Self {
            url: setting(fields, "url", A_URL, as_url)?,
            is_root: flag("root")?.unwrap_or(false),
            raise_parallelism: flag("raise_parallelism")?,
            learn: flag("learn")?,
            resend_for: setting(fields, "resend_for", SECONDS, as_seconds)?,
            ..Self::default()
        };
        if let Some(list) = fields.get("rules") {
            file.rules = RuleList::from_json(list)?;
        }
        if let Some(signs) = fields.get("signs") {
            file.signs = Signs::deserialize(signs).map_err(FileError::BadSigns)?;
        }
        Ok(file)
    }
}

/// Reads one setting, if the file has it. `read` gives `None` for a value that is not `expected`.
fn setting<T>(
    fields: &Map<String, Value>,
    name: &'static str,
    expected: &'static str,
    read: impl Fn(&Value) -> Option<T>,
) -> Result<Option<T>, FileError> {
    let Some(value) = fields.get(name) else {
        return Ok(None);
    };
    match read(value) {
        Some(setting) => Ok(Some(setting)),
        None => Err(FileError::BadSetting { name, expected }),
    }
}

fn as_url(value: &Value) -> Option<String> {
    value
        .as_str()
        .filter(|url| !url.trim().is_empty())
        .map(String::from)
}

fn as_seconds(value: &Value) -> Option<Duration> {
    Duration::try_from_secs_f64(value.as_f64()?).ok()
}
