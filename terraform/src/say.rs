//! Lines for the user, on standard error.

use std::fmt::Display;
use std::io::Write;
use std::sync::LazyLock;

use keylatch_config::variables;

/// Prints one message. It is written in one piece, since Terraform shares the stream.
pub fn note(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("keylatch: {message}\n").as_bytes());
}

/// Prints a decision, if `KEYLATCH_LOG=debug` asks for those.
pub(crate) fn debug(message: impl Display) {
    static IS_ON: LazyLock<bool> = LazyLock::new(|| {
        variables::LOG
            .text()
            .is_some_and(|level| level.eq_ignore_ascii_case("debug"))
    });
    if *IS_ON {
        note(format_args!("debug: {message}"));
    }
}

/// A number with its noun, as in "1 rule" and "2 rules".
pub fn count(number: usize, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{ending}")
}
