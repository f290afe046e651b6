//! Reading a user's file, and saying what is wrong with JSON that a person typed.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::string::FromUtf8Error;

use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use serde_json::Value;

/// The byte-order mark, which some editors put at the start of a file.
pub const BOM: char = '\u{feff}';

const MOST_BYTES: u64 = 256 << 20;

/// JSON, with comments and trailing commas as its only extensions.
const WITH_COMMENTS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// Why a file has no text to give.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {0:?}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("{0:?} is over {most} MiB; split it", most = MOST_BYTES >> 20)]
    TooBig(PathBuf),
    #[error("{0:?} is not UTF-8 ({1}); save it as UTF-8")]
    NotUtf8(PathBuf, FromUtf8Error),
}

/// A file's text, with any byte-order mark still on it.
pub fn read_text(path: &Path) -> Result<String, ReadError> {
    let unreadable = |error| ReadError::Unreadable(path.into(), error);
    let file = File::open(path).map_err(unreadable)?;
    if file.metadata().is_ok_and(|found| found.len() > MOST_BYTES) {
        return Err(ReadError::TooBig(path.into()));
    }
    read_stream(file, path)
}

/// The text of a pipe or an open file. `path` is what to call it in a message.
pub fn read_stream(stream: impl Read, path: &Path) -> Result<String, ReadError> {
    let mut bytes = Vec::new();
    let read = stream.take(MOST_BYTES + 1).read_to_end(&mut bytes);
    read.map_err(|error| ReadError::Unreadable(path.into(), error))?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(ReadError::TooBig(path.into()));
    }
    String::from_utf8(bytes).map_err(|error| ReadError::NotUtf8(path.into(), error))
}

/// A place at which text stops being JSON.
#[derive(Debug, thiserror::Error)]
#[error("line {line}, column {column}: not valid JSON: {why}")]
pub struct SyntaxError {
    line: usize,
    column: usize,
    why: String,
}

/// Parses JSON that may have comments and trailing commas. `None` if it has no value at all.
pub(crate) fn parse_with_comments(text: &str) -> Result<Option<Value>, SyntaxError> {
    match parse_to_ast(text, &CollectOptions::default(), &WITH_COMMENTS) {
        Ok(parsed) => Ok(parsed.value.map(Value::from)),
        Err(error) => {
            let rest = text.get(error.range().start..).unwrap_or_default();
            let why = match rest.chars().next() {
                Some('#') => Some("a comment starts with //, not #".into()),
                Some(found) => explain_character(found),
                None => None,
            };
            Err(SyntaxError {
                line: error.line_display(),
                column: error.column_display(),
                why: why.unwrap_or_else(|| error.kind().to_string()),
            })
        }
    }
}

/// What to say of a character at which a JSON parser stopped, if people often type or paste it.
pub fn explain_character(found: char) -> Option<String> {
    match found {
        '\u{a0}' => Some("this is a non-breaking space; replace it with an ordinary one".into()),
        '\'' | '\u{2018}'..='\u{201f}' => Some("JSON needs straight double quotes here".into()),
        _ if found.is_ascii() => None,
        _ => Some(format!("U+{:04X} cannot stand here", u32::from(found))),
    }
}
