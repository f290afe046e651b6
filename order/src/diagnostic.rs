//! Errors and warnings.

use serde::Serialize;

/// Something that the user should know, and where it applies.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Diagnostic {
    /// A construct path, an address or a line. Empty if it is about the whole stack.
    pub place: String,
    pub message: String,
}

impl Diagnostic {
    pub fn new(place: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            place: place.into(),
            message: message.into(),
        }
    }

    /// The error for an input that has a cycle already, through these resources.
    pub(crate) fn cycle<'a>(place: String, names: impl Iterator<Item = &'a str>) -> Self {
        let names: Vec<String> = names.map(|name| name.escape_debug().to_string()).collect();
        let message = format!(
            "the input already has a cycle, {}; remove one of these references",
            names.join(" -> ")
        );
        Self::new(place, message)
    }

    /// A diagnostic about the whole stack.
    pub(crate) fn everywhere(message: impl std::fmt::Display) -> Self {
        Self::new("", message.to_string())
    }
}

impl From<Diagnostic> for Vec<Diagnostic> {
    fn from(only: Diagnostic) -> Self {
        vec![only]
    }
}

impl std::fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if !self.place.is_empty() {
            write!(f, "{}: ", self.place)?;
        }
        f.write_str(&self.message)
    }
}
